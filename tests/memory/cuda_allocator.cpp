// Stands in for PyTorch's libc10_cuda: it reports blocks as that does, through the real libc10.
#include <c10/core/Allocator.h>

#include <thread>

extern "C" void report(long address, long bytes, long allocated, long reserved, int is_autograds) {
    auto call = [=] {
        c10::reportMemoryUsageToProfiler((void *)address, bytes, allocated, reserved, c10::Device(c10::kCUDA, 1));
    };
    is_autograds ? std::thread(call).join() : call();
}
