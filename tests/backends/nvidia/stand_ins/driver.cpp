// libcuda. Work takes no effort: it only moves its stream's clock on, and waits sleep until then.
// A kernel runs for as many nanoseconds as its first argument says.
//
// Settings: a launch blocks while its stream holds `depth` commands; with `lazy`, a function's first launch takes
// that many microseconds to load it, and with `slow` each takes so many for no known reason;
// from the `skip`-th launch on, a graph leaves its first node out once.
#include <algorithm>
#include <thread>
#include <utility>

#include "tool.h"

#undef cuEventElapsedTime

struct CUfunc_st {
    std::string name;
    bool is_loaded;
};
struct CUevent_st {
    uint64_t at;
};
struct CUgraph_st {
    std::vector<Work> nodes;
    uint32_t id;
};

std::atomic<const Tool *> stand_in_tool;

namespace {

constexpr uint64_t LATENCY_NS = 5000, BYTES_PER_NS = 20, DEVICE_BYTES_PER_NS = 1000;
constexpr int MOST_DEVICES = 16, MOST_STREAMS = 256;

std::recursive_mutex lock;
std::vector<Gpu> visible;
std::atomic<bool> initialised;
std::atomic<uint32_t> correlations;
CUctx_st contexts[MOST_DEVICES];
CUstream_st streams[MOST_STREAMS];  // each device's default stream, and then the others
int stream_count = MOST_DEVICES;
void *pinned;
thread_local CUcontext current;
thread_local uint32_t correlation;

template <typename Body>
CUresult traced(const char *name, CUpti_CallbackId id, const void *arguments, Body body) {
    if (!initialised) return CUDA_ERROR_NOT_INITIALIZED;
    CUresult result = CUDA_SUCCESS;
    uint64_t kept = 0;
    CUpti_CallbackData data = {};
    data.callbackSite = CUPTI_API_ENTER;
    data.functionName = name;
    data.functionParams = arguments;
    data.context = current;
    data.correlationData = &kept;
    data.correlationId = correlation = ++correlations;
    if (const Tool *tool = stand_in_tool) tool->on_call(id, &data);
    if (!(result = static_cast<CUresult>(setting(name)))) body();
    data.callbackSite = CUPTI_API_EXIT;
    data.functionReturnValue = &result;
    if (const Tool *tool = stand_in_tool) tool->on_call(id, &data);
    return result;
}

#define TRACED(name, ...)                  \
    name##_params arguments{__VA_ARGS__}; \
    return traced(#name, CUPTI_DRIVER_TRACE_CBID_##name, &arguments, [&]

void sleep_until(uint64_t time) {
    for (uint64_t now; (now = realtime_ns()) < time;) std::this_thread::sleep_for(std::chrono::nanoseconds(time - now));
}

void lose_time(CUpti_ActivityOverheadKind kind, uint64_t until) {
    Work lost = {};
    lost.kind = CUPTI_ACTIVITY_KIND_OVERHEAD;
    lost.overhead = kind;
    lost.correlation = correlation;
    lost.start = realtime_ns();
    if (until <= lost.start) return;
    sleep_until(until);
    lost.end = realtime_ns();
    if (const Tool *tool = stand_in_tool) tool->on_work(lost);
}

void make_room(CUstream handle, size_t depth) {
    std::unique_lock held(lock);
    std::deque<uint64_t> &ends = stand_in_stream(current, handle)->ends;
    if (ends.size() < depth) return;
    uint64_t oldest = ends.front();
    ends.pop_front();
    held.unlock();
    lose_time(CUPTI_ACTIVITY_OVERHEAD_COMMAND_BUFFER_FULL, oldest);
}

uint64_t enqueue(CUstream handle, Work work) {
    long depth = setting("depth");
    if (depth) make_room(handle, depth);
    {
        std::lock_guard held(lock);
        CUstream stream = stand_in_stream(current, handle);
        if (stream->capture) return stream->capture->nodes.push_back(work), 0;
        work.start = std::max(realtime_ns() + LATENCY_NS, stream->idle_at);
        work.end = stream->idle_at = work.start + work.nanoseconds;
        if (depth) stream->ends.push_back(work.end);
        work.device = stream->context->device;
        work.stream = stream->id;
    }
    work.correlation = correlation;
    if (const Tool *tool = stand_in_tool) tool->on_work(work);
    return work.end;
}

uint64_t copy(CUstream stream, CUpti_ActivityMemcpyKind direction, size_t bytes, const void *host) {
    Work work = {};
    work.kind = direction == CUPTI_ACTIVITY_MEMCPY_KIND_PTOP ? CUPTI_ACTIVITY_KIND_MEMCPY2 : CUPTI_ACTIVITY_KIND_MEMCPY;
    work.nanoseconds = 1000 + bytes / (host ? BYTES_PER_NS : DEVICE_BYTES_PER_NS);
    work.bytes = bytes;
    work.direction = direction;
    work.pageable = host && host != pinned;
    if (!host) shared().streamed += bytes;
    return bytes ? enqueue(stream, work) : 0;
}

uint64_t idle_at(CUstream stream) {
    std::lock_guard held(lock);
    return stand_in_stream(current, stream)->idle_at;
}

void await_device() {
    uint64_t latest = 0;
    {
        std::lock_guard held(lock);
        for (const CUstream_st &stream : streams)
            if (stream.context == current) latest = std::max(latest, stream.idle_at);
    }
    sleep_until(latest);
}

}  // namespace

CUstream stand_in_stream(CUcontext context, CUstream stream) { return stream ? stream : &streams[context->device]; }

extern "C" {

CUresult cuDriverGetVersion(int *version) { return *version = setting("driver", 13000), CUDA_SUCCESS; }

// Fastest first, which here is the reverse of NVML's order.
CUresult cuInit(unsigned int) {
    MAY_FAIL(CUresult);
    std::lock_guard held(lock);
    if (initialised) return CUDA_SUCCESS;
    std::vector<Gpu> all = machine_gpus();
    std::reverse(all.begin(), all.end());
    const char *chosen = getenv("CUDA_VISIBLE_DEVICES");
    if (!chosen) visible = all;
    for (; chosen && *chosen; chosen++)
        if (size_t(*chosen - '0') < all.size()) visible.push_back(all[*chosen - '0']);
    for (uint32_t device = 0; device < MOST_DEVICES; device++) {
        contexts[device] = {device};
        streams[device] = {&contexts[device], 7, 0, nullptr, {}};
    }
    initialised = !visible.empty();
    return initialised ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDeviceGetCount(int *count) {
    return initialised ? (*count = visible.size(), CUDA_SUCCESS) : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    return size_t(*device = ordinal) < visible.size() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
    return memset(uuid->bytes, visible.at(device).uuid_byte(), sizeof uuid->bytes), CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice) {
    MAY_FAIL(CUresult);
    if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) *value = setting("capability", 90) / 10;
    else if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) *value = setting("capability", 90) % 10;
    else if (attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) *value = setting("multiprocessors", 132);
    else return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}

static bool retained[MOST_DEVICES];

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    return retained[device] = true, *context = &contexts[device], CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
    return *flags = 0, *active = retained[device], CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice) { return shared().allocated = 0, CUDA_SUCCESS; }

CUresult cuCtxSetCurrent(CUcontext context) { return current = context, CUDA_SUCCESS; }

CUresult cuCtxGetCurrent(CUcontext *context) { TRACED(cuCtxGetCurrent, context) { *context = current; }); }

CUresult cuModuleLoadData(CUmodule *module, const void *image) { TRACED(cuModuleLoadData, module, image) { *module = nullptr; }); }

CUresult cuModuleGetFunction(CUfunction *function, CUmodule, const char *name) {
    static std::map<std::string, CUfunc_st> functions;
    std::lock_guard held(lock);
    return *function = &(functions[name] = {name, false}), CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned int) {
    std::lock_guard held(lock);
    *stream = &streams[stream_count];
    **stream = {current, uint32_t(stream_count++), 0, nullptr, {}};
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned int) {
    static CUevent_st events[4096];
    static std::atomic<size_t> count;
    return *event = &events[count++], CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr *pointer, size_t bytes) {
    TRACED(cuMemAlloc_v2, pointer, bytes) { *pointer = 1 + (shared().allocated += bytes); });
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *pointer, size_t *pitch, size_t width, size_t height, unsigned int item) {
    TRACED(cuMemAllocPitch_v2, pointer, pitch, width, height, item) {
        *pitch = (width + 511) / 512 * 512;
        *pointer = 1 + (shared().allocated += *pitch * height);
    });
}

CUresult cuMemAllocAsync(CUdeviceptr *pointer, size_t bytes, CUstream stream) {
    TRACED(cuMemAllocAsync, pointer, bytes, stream) { *pointer = 1 + (shared().allocated += bytes); });
}

CUresult cuMemFreeAsync(CUdeviceptr pointer, CUstream stream) { TRACED(cuMemFreeAsync, pointer, stream){}); }

CUresult cuMemAllocManaged(CUdeviceptr *pointer, size_t bytes, unsigned int flags) {
    TRACED(cuMemAllocManaged, pointer, bytes, flags) { *pointer = 1 + (shared().allocated += bytes); });
}

// As a page fault does, with no call.
CUresult stand_in_migrate(CUpti_ActivityUnifiedMemoryCounterKind counter, size_t bytes) {
    Work work = {};
    work.kind = CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER;
    work.counter = counter, work.bytes = bytes, work.device = current->device;
    work.start = realtime_ns();
    sleep_until(work.end = work.start + bytes / BYTES_PER_NS);
    if (const Tool *tool = stand_in_tool) tool->on_work(work);
    return CUDA_SUCCESS;
}

CUresult stand_in_lose_time(CUpti_ActivityOverheadKind kind, unsigned int microseconds) {
    return lose_time(kind, realtime_ns() + 1000ull * microseconds), CUDA_SUCCESS;
}

CUresult cuMemAllocHost_v2(void **pointer, size_t) { return *pointer = pinned = &pinned, CUDA_SUCCESS; }

CUresult cuMemFree_v2(CUdeviceptr pointer) { TRACED(cuMemFree_v2, pointer) { await_device(); }); }

CUresult cuLaunchKernel(CUfunction function, unsigned int gx, unsigned int gy, unsigned int gz, unsigned int bx,
                        unsigned int by, unsigned int bz, unsigned int memory, CUstream stream, void **values,
                        void **extra) {
    TRACED(cuLaunchKernel, function, gx, gy, gz, bx, by, bz, memory, stream, values, extra) {
        Work work = {};
        work.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
        work.name = function->name;
        work.registers = setting("registers", 32), work.shared_bytes = memory;
        if (long us = setting("lazy"); us && !std::exchange(function->is_loaded, true))
            lose_time(CUPTI_ACTIVITY_OVERHEAD_LAZY_FUNCTION_LOADING, realtime_ns() + 1000 * us);
        if (long us = setting("slow")) usleep(us);
        work.nanoseconds = *static_cast<uint64_t *>(values[0]);
        unsigned int sizes[] = {gx, gy, gz, bx, by, bz};
        std::copy(sizes, sizes + 3, work.grid);
        std::copy(sizes + 3, sizes + 6, work.block);
        enqueue(stream, work);
    });
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t bytes) {
    TRACED(cuMemcpyHtoD_v2, to, from, bytes) { sleep_until(copy(nullptr, CUPTI_ACTIVITY_MEMCPY_KIND_HTOD, bytes, from)); });
}

CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t bytes) {
    TRACED(cuMemcpyDtoH_v2, to, from, bytes) { sleep_until(copy(nullptr, CUPTI_ACTIVITY_MEMCPY_KIND_DTOH, bytes, to)); });
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    TRACED(cuMemcpyDtoHAsync_v2, to, from, bytes, stream) {
        uint64_t end = copy(stream, CUPTI_ACTIVITY_MEMCPY_KIND_DTOH, bytes, to);
        if (to != pinned) sleep_until(end);
    });
}

CUresult cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
    TRACED(cuMemcpyDtoD_v2, to, from, bytes) { copy(nullptr, CUPTI_ACTIVITY_MEMCPY_KIND_DTOD, bytes, nullptr); });
}

CUresult cuMemcpyPeer(CUdeviceptr to, CUcontext there, CUdeviceptr from, CUcontext here, size_t bytes) {
    TRACED(cuMemcpyPeer, to, there, from, here, bytes) { copy(nullptr, CUPTI_ACTIVITY_MEMCPY_KIND_PTOP, bytes, nullptr); });
}

CUresult cuMemsetD8_v2(CUdeviceptr to, unsigned char value, size_t bytes) {
    TRACED(cuMemsetD8_v2, to, value, bytes) {
        Work work = {};
        work.kind = CUPTI_ACTIVITY_KIND_MEMSET;
        work.nanoseconds = 1000;
        work.bytes = bytes;
        enqueue(nullptr, work);
    });
}

CUresult cuCtxSynchronize() { return traced(__func__, CUPTI_DRIVER_TRACE_CBID_cuCtxSynchronize, nullptr, await_device); }

CUresult cuStreamSynchronize(CUstream stream) { TRACED(cuStreamSynchronize, stream) { sleep_until(idle_at(stream)); }); }

CUresult cuEventRecord(CUevent event, CUstream stream) {
    TRACED(cuEventRecord, event, stream) { event->at = std::max(realtime_ns(), idle_at(stream)); });
}

CUresult cuEventSynchronize(CUevent event) { TRACED(cuEventSynchronize, event) { sleep_until(event->at); }); }

CUresult cuEventElapsedTime(float *milliseconds, CUevent began, CUevent ended) {
    return *milliseconds = (ended->at - began->at) / 1e6 * setting("event_percent", 100) / 100, CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned int flags) {
    TRACED(cuStreamWaitEvent, stream, event, flags) {
        std::lock_guard held(lock);
        stand_in_stream(current, stream)->idle_at = std::max(idle_at(stream), event->at);
    });
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode) {
    TRACED(cuStreamBeginCapture_v2, stream, mode) { stream->capture = new CUgraph_st{{}, correlation}; });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    TRACED(cuStreamEndCapture, stream, graph) { *graph = std::exchange(stream->capture, nullptr); });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *runnable, CUgraph graph, unsigned long long) {
    return *runnable = reinterpret_cast<CUgraphExec>(graph), CUDA_SUCCESS;
}

uint32_t stand_in_graph_id(CUgraphExec graph) { return reinterpret_cast<CUgraph>(graph)->id; }

CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
    TRACED(cuGraphLaunch, graph, stream) {
        static bool has_skipped;
        const CUgraph_st &whole = *reinterpret_cast<CUgraph>(graph);
        for (size_t at = setting("skip") && !std::exchange(has_skipped, true); at < whole.nodes.size(); at++) {
            Work node = whole.nodes[at];
            node.graph = whole.id;
            node.node = uint64_t(whole.id) << 32 | at;
            enqueue(stream, node);
        }
    });
}

// As PyTorch's backward pass does, from a thread that Python has never seen.
CUresult stand_in_launch_from_a_thread(CUfunction function, uint64_t nanoseconds) {
    CUresult result;
    std::thread([&, context = current] {
        void *values[] = {&nanoseconds};
        current = context;
        result = cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, nullptr, values, nullptr);
    }).join();
    return result;
}
}
