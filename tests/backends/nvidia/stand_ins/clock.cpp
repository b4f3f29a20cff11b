// Preloaded, it lets a replay set the time, so that every call has exactly the times of its recording.
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <ctime>

static std::atomic<int64_t> set_ns;

extern "C" void stand_in_set_time(int64_t nanoseconds) { set_ns = nanoseconds; }

extern "C" int clock_gettime(clockid_t clock, timespec *now) {
    int64_t time = set_ns;
    if (!time || (clock != CLOCK_MONOTONIC && clock != CLOCK_REALTIME)) return syscall(SYS_clock_gettime, clock, now);
    *now = {time / 1000000000 + (clock == CLOCK_REALTIME ? 1700000000 : 0), time % 1000000000};
    return 0;
}
