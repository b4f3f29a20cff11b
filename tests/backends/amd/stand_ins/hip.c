// A stand-in for libamdhip64. Work takes time on the real clock, after its call has returned: each stream is
// busy until some moment, and an event passes at the moment that its stream gets to it.
//
// A kernel runs for as many nanoseconds as its first argument says, and a copy moves a byte a nanosecond.
// Misuse that a real runtime might survive ends the process. Settings, from the environment:
//   HIP_DEVICES      how many there are (1)
//   HIP_STICKY       the last error outlives later calls, as from ROCm 7 on
//   HIP_INSTANT      kernels take no time
//   HIP_MOST_EVENTS  hipEventCreate fails past this many
//   HIP_RELEASE      its version, 100 * major + minor (604)
//   HIP_LAUNCH_BLOCKING, AMD_SERIALIZE_KERNEL, AMD_SERIALIZE_COPY  as in HIP, which reads them once
//   HIP_CAPTURED_EVENTS  events may be recorded into a capture
#include <hip/hip_runtime_api.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MOST_DEVICES = 4, MOST_STREAMS = 64, MOST_BLOCKS = 256, MOST_RUNS = 4096 };
enum { NO_SYSTEM_FENCE = 0x20000000 };  // newer than the packaged headers
typedef long long ns;

struct ihipStream_t {
    int alive, device, blocking;
    ns busy_until;
    hipStreamCaptureStatus capture;
    ns captured;
};
struct ihipEvent_t {
    int alive, device, captured, fences;
    ns passes;  // 0 until it is recorded
    hipStream_t stream;
};
struct ihipModuleSymbol_t {
    char name[200];
};
struct block {
    char *start;
    size_t size;
    int on_device, device;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ihipStream_t streams[MOST_STREAMS];  // the first few are the devices' null streams
static struct block blocks[MOST_BLOCKS];
static struct ihipModuleSymbol_t function_slots[8];
static int functions_made, started, devices, sticky, instant, version, kernels_block, copies_block;
static ns call_delay, record_delay, fault;
static __thread int current;
static __thread hipError_t last_error;
static __thread hipStream_t own_stream;

// What tests read.
ns stand_in_live_events, stand_in_synchronisations, stand_in_runs, stand_in_started, stand_in_cache_flushes;
ns stand_in_run_times[MOST_RUNS][2];
// These return late, as a call does whose thread must then wait for the GIL.
void stand_in_delay_next_launch(ns delay) { call_delay = delay; }  // or copy, or fill
void stand_in_delay_records(ns delay) { record_delay = delay; }
void stand_in_fault(void) { fault = 1; }

static ns now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}
static ns later(ns one, ns other) { return one > other ? one : other; }
static int setting(const char *name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }

static void require(int holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "HIP stand-in: %s\n", what);
        abort();
    }
}

static void enter(void) {
    pthread_mutex_lock(&lock);
    if (started) return;
    stand_in_started = started = 1;
    devices = setting("HIP_DEVICES", 1);
    sticky = setting("HIP_STICKY", 0);
    instant = setting("HIP_INSTANT", 0);
    version = setting("HIP_RELEASE", 604);
    kernels_block = (setting("AMD_SERIALIZE_KERNEL", 0) | (version >= 601) * setting("HIP_LAUNCH_BLOCKING", 0) << 1) & 2;
    copies_block = setting("AMD_SERIALIZE_COPY", 0) & 2;
    for (int device = 0; device < MOST_DEVICES; device++)
        streams[device] = (struct ihipStream_t){.alive = 1, .device = device};
}

static hipError_t leave(hipError_t status) {
    if (!sticky || (status != hipSuccess && status != hipErrorNotReady)) last_error = status;
    pthread_mutex_unlock(&lock);
    return status;
}

#define ENTER enter(); if (!devices) return leave(hipErrorNoDevice)
#define FIND(stream) if (!(stream = find(stream))) return leave(hipErrorContextIsDestroyed)

static hipError_t leave_at(ns moment) {
    leave(hipSuccess);
    struct timespec until = {moment / 1000000000, moment % 1000000000};
    while (now() < moment) clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
    return hipSuccess;
}

// The lowest free slot, so that handles are used again as malloc's would be.
static hipStream_t new_stream(int blocking) {
    hipStream_t stream = streams + MOST_DEVICES;
    while (stream->alive) require(++stream < streams + MOST_STREAMS, "too many streams");
    *stream = (struct ihipStream_t){.alive = 1, .device = current, .blocking = blocking};
    return stream;
}

static hipStream_t find(hipStream_t stream) {
    if ((size_t)stream <= 1) return streams + current;
    if (stream == hipStreamPerThread) return own_stream ? own_stream : (own_stream = new_stream(1));
    return stream >= streams && stream < streams + MOST_STREAMS && stream->alive ? stream : NULL;
}

static int is_null(hipStream_t stream) { return stream < streams + MOST_DEVICES; }

// When the stream can begin something new. The null stream and the blocking ones take turns.
static ns free_at(hipStream_t stream) {
    ns moment = later(now(), stream->busy_until);
    if (stream->blocking) moment = later(moment, streams[stream->device].busy_until);
    for (hipStream_t other = streams; is_null(stream) && other < streams + MOST_STREAMS; other++)
        if (other->alive && other->blocking && other->device == stream->device)
            moment = later(moment, other->busy_until);
    return moment;
}

static ns device_free_at(int device) {
    ns moment = 0;
    for (hipStream_t stream = streams; stream < streams + MOST_STREAMS; stream++)
        if (stream->alive && stream->device == device) moment = later(moment, stream->busy_until);
    return moment;
}

static hipError_t run(hipStream_t stream, ns length, int blocks_host) {
    FIND(stream);
    if (stream->capture) {
        stream->captured += length;
        return leave(hipSuccess);
    }
    ns start = free_at(stream), *times = stand_in_run_times[stand_in_runs++ % MOST_RUNS];
    times[0] = start;
    times[1] = stream->busy_until = start + length;
    ns returns = (blocks_host ? times[1] : 0), delay = call_delay;
    call_delay = 0;
    if (delay) returns = later(returns, now()) + delay;
    return returns ? leave_at(returns) : leave(hipSuccess);
}

static int spoil_captures(void) {
    int spoiled = 0;
    for (hipStream_t stream = streams; stream < streams + MOST_STREAMS; stream++)
        if (stream->alive && stream->capture) spoiled = stream->capture = hipStreamCaptureStatusInvalidated;
    return spoiled;
}

// Devices

hipError_t hipRuntimeGetVersion(int *number) { ENTER; *number = version * 100000 + 43482; return leave(hipSuccess); }
hipError_t hipGetDeviceCount(int *count) { ENTER; *count = devices; return leave(hipSuccess); }
hipError_t hipGetDevice(int *device) { ENTER; *device = current; return leave(hipSuccess); }

hipError_t hipGetLastError(void) {
    hipError_t error = last_error;
    last_error = hipSuccess;
    return error;
}

hipError_t hipSetDevice(int device) {
    ENTER;
    if (device >= devices) return leave(hipErrorInvalidDevice);
    current = device;
    return leave(hipSuccess);
}

hipError_t hipDeviceGetName(char *name, int length, hipDevice_t device) {
    ENTER;
    snprintf(name, length, "Stand-in GPU %c", 'A' + device);
    return leave(hipSuccess);
}

// Falling, so that HIP's order is not the bus's.
hipError_t hipDeviceGetPCIBusId(char *address, int length, int device) {
    ENTER;
    snprintf(address, length, "0000:%02X:00.0", 0xC3 - 0x40 * device);
    return leave(hipSuccess);
}

hipError_t hipDeviceSynchronize(void) {
    ENTER;
    stand_in_synchronisations++;
    return spoil_captures() ? leave(hipErrorStreamCaptureUnsupported) : leave_at(device_free_at(current));
}

hipError_t hipDeviceReset(void) {
    ENTER;
    require(!stand_in_live_events, "events outlive the reset of their device");
    for (hipStream_t stream = streams + MOST_DEVICES; stream < streams + MOST_STREAMS; stream++)
        stream->alive &= stream->device != current;
    return leave(hipSuccess);
}

// Streams and graphs

hipError_t hipStreamCreateWithFlags(hipStream_t *stream, unsigned flags) {
    ENTER;
    *stream = new_stream(!(flags & hipStreamNonBlocking));
    return leave(hipSuccess);
}

hipError_t hipStreamCreate(hipStream_t *stream) { return hipStreamCreateWithFlags(stream, hipStreamDefault); }
hipError_t hipStreamDestroy(hipStream_t stream) { ENTER; FIND(stream); stream->alive = 0; return leave(hipSuccess); }

hipError_t hipStreamGetFlags(hipStream_t stream, unsigned *flags) {
    ENTER;
    if (!stream) return leave(hipErrorInvalidValue);
    FIND(stream);
    *flags = stream->blocking ? hipStreamDefault : hipStreamNonBlocking;
    return leave(hipSuccess);
}

int hipGetStreamDeviceId(hipStream_t stream) {
    require((size_t)stream != 1, "the legacy stream's handle is taken for a pointer");
    return find(stream) ? find(stream)->device : -1;
}

hipError_t hipStreamSynchronize(hipStream_t stream) {
    ENTER;
    FIND(stream);
    stand_in_synchronisations++;
    return leave_at(is_null(stream) ? free_at(stream) : stream->busy_until);
}

hipError_t hipStreamQuery(hipStream_t stream) {
    ENTER;
    FIND(stream);
    return leave(now() < stream->busy_until ? hipErrorNotReady : hipSuccess);
}

hipError_t hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus *status) {
    ENTER;
    FIND(stream);
    for (hipStream_t other = streams; is_null(stream) && other < streams + MOST_STREAMS; other++)
        if (other->alive && other->blocking && other->capture) return leave(hipErrorStreamCaptureImplicit);
    *status = stream->capture;
    return leave(hipSuccess);
}

hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode) {
    (void)mode;
    ENTER;
    FIND(stream);
    stream->capture = hipStreamCaptureStatusActive;
    stream->captured = 0;
    return leave(hipSuccess);
}

// A graph is the length of its work.
hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t *graph) {
    ENTER;
    FIND(stream);
    int is_valid = stream->capture == hipStreamCaptureStatusActive;
    stream->capture = hipStreamCaptureStatusNone;
    *graph = (hipGraph_t)stream->captured;
    return leave(is_valid ? hipSuccess : hipErrorStreamCaptureInvalidated);
}

hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t *made, hipGraph_t graph, unsigned long long flags) {
    (void)flags;
    return *made = (hipGraphExec_t)graph, hipSuccess;
}

hipError_t hipGraphExecDestroy(hipGraphExec_t graph) { return graph ? hipSuccess : hipErrorInvalidValue; }
hipError_t hipGraphLaunch(hipGraphExec_t graph, hipStream_t stream) { ENTER; return run(stream, (ns)graph, 0); }

// Events. Their memory is never given back, so that a stale handle is always caught.

static void require_alive(hipEvent_t event) { require(event && event->alive, "an event is used after its end"); }

hipError_t hipEventCreateWithFlags(hipEvent_t *event, unsigned flags) {
    ENTER;
    require(version >= 506 || !(flags & NO_SYSTEM_FENCE), "an event is given a flag of a later release");
    if (stand_in_live_events == setting("HIP_MOST_EVENTS", -1)) return leave(hipErrorOutOfMemory);
    *event = malloc(sizeof **event);
    **event = (struct ihipEvent_t){.alive = 1, .device = current, .fences = !(flags & NO_SYSTEM_FENCE)};
    stand_in_live_events++;
    return leave(hipSuccess);
}

hipError_t hipEventCreate(hipEvent_t *event) { return hipEventCreateWithFlags(event, hipEventDefault); }

hipError_t hipEventDestroy(hipEvent_t event) {
    ENTER;
    require_alive(event);
    event->alive = 0;
    stand_in_live_events--;
    return leave(hipSuccess);
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
    ENTER;
    require_alive(event);
    FIND(stream);
    if (event->device != stream->device) return leave(hipErrorInvalidHandle);
    event->stream = stream;
    if ((event->captured = stream->capture))
        require(setting("HIP_CAPTURED_EVENTS", 0), "an event is recorded into a capture");
    else
        event->passes = stream->busy_until = free_at(stream);
    stand_in_cache_flushes += event->fences;
    return record_delay ? leave_at(now() + record_delay) : leave(hipSuccess);
}

hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags) {
    (void)flags;
    ENTER;
    require_alive(event);
    FIND(stream);
    if (event->captured)
        stream->capture = hipStreamCaptureStatusActive;
    else
        stream->busy_until = later(stream->busy_until, event->passes);
    return leave(hipSuccess);
}

hipError_t hipEventQuery(hipEvent_t event) {
    ENTER;
    require_alive(event);
    require(!event->stream || event->stream->alive, "a query reads a stream that is gone");
    if (spoil_captures()) return leave(hipErrorStreamCaptureUnsupported);
    return leave(now() < event->passes ? hipErrorNotReady : hipSuccess);
}

hipError_t hipEventSynchronize(hipEvent_t event) {
    ENTER;
    require_alive(event);
    stand_in_synchronisations++;
    return spoil_captures() ? leave(hipErrorStreamCaptureUnsupported) : leave_at(event->passes);
}

hipError_t hipEventElapsedTime(float *milliseconds, hipEvent_t start, hipEvent_t stop) {
    ENTER;
    require_alive(start);
    require_alive(stop);
    if (fault) return leave(hipErrorIllegalAddress);
    if (!start->passes || !stop->passes || start->device != stop->device) return leave(hipErrorInvalidHandle);
    if (now() < later(start->passes, stop->passes)) return leave(hipErrorNotReady);
    *milliseconds = (float)(stop->passes - start->passes) / 1e6f;
    return leave(hipSuccess);
}

// Kernels

hipError_t hipModuleLoadData(hipModule_t *module, const void *image) {
    ENTER;
    *module = (hipModule_t)image;
    return leave_at(now() + 1000000);
}

hipError_t hipModuleUnload(hipModule_t module) {
    functions_made = 0;
    return module ? hipSuccess : hipErrorInvalidValue;
}

hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name) {
    (void)module;
    *function = function_slots + functions_made++ % 8;
    snprintf((*function)->name, sizeof(*function)->name, "%s", name);
    return hipSuccess;
}

static int is_function(const void *function) {
    return function >= (void *)function_slots && function < (void *)(function_slots + 8);
}

const char *hipKernelNameRef(const hipFunction_t function) {
    require(is_function(function), "the name of no function is asked for");
    return function->name;
}

// A host function is its own name here. An empty one is not registered.
const char *hipKernelNameRefByPtr(const void *function, hipStream_t stream) {
    (void)stream;
    return *(const char *)function ? function : NULL;
}

static hipError_t launch(int is_valid, hipStream_t stream, void **arguments, void **extra) {
    ENTER;
    if (!is_valid) return leave(hipErrorInvalidValue);
    if (instant) arguments = extra = NULL;
    return run(stream, arguments ? *(ns *)arguments[0] : extra ? *(ns *)extra[1] : 0, kernels_block);
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                 unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                                 hipStream_t stream, void **arguments, void **extra) {
    int fits = grid_x && grid_y && grid_z && block_x * block_y * block_z <= 1024 && shared <= 65536;
    return launch(is_function(function) && fits, stream, arguments, extra);
}

hipError_t hipModuleLaunchCooperativeKernel(hipFunction_t function, unsigned grid_x, unsigned grid_y,
                                            unsigned grid_z, unsigned block_x, unsigned block_y,
                                            unsigned block_z, unsigned shared, hipStream_t stream,
                                            void **arguments) {
    return hipModuleLaunchKernel(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream,
                                 arguments, NULL);
}

hipError_t hipLaunchKernel(const void *function, dim3 grid, dim3 block, void **arguments, size_t shared,
                           hipStream_t stream) {
    return launch(function && grid.x && block.x && !shared, stream, arguments, NULL);
}

hipError_t hipLaunchCooperativeKernel(const void *function, dim3 grid, dim3 block, void **arguments,
                                      unsigned shared, hipStream_t stream) {
    return hipLaunchKernel(function, grid, block, arguments, shared, stream);
}

hipError_t hipExtLaunchKernel(const void *function, dim3 grid, dim3 block, void **arguments, size_t shared,
                              hipStream_t stream, hipEvent_t start, hipEvent_t stop, int flags) {
    (void)start, (void)flags;
    hipError_t status = hipLaunchKernel(function, grid, block, arguments, shared, stream);
    return stop && !status ? hipEventRecord(stop, stream) : status;
}

hipError_t hipLaunchByPtr(const void *function) { return launch(function != NULL, NULL, NULL, NULL); }

// Memory

static hipError_t allocate(void **pointer, size_t size, int on_device) {
    ENTER;
    if (size > 1UL << 36) return leave(hipErrorOutOfMemory);
    struct block *block = blocks;
    while (block->start) require(++block < blocks + MOST_BLOCKS, "too many allocations");
    *block = (struct block){*pointer = calloc(size, 1), size, on_device, current};
    return leave(hipSuccess);
}

static struct block *block_of(const void *pointer) {
    for (struct block *block = blocks; block < blocks + MOST_BLOCKS; block++)
        if ((char *)pointer >= block->start && (char *)pointer < block->start + block->size) return block;
    return NULL;
}

static hipError_t release(void *pointer, int waits) {
    ENTER;
    struct block *block = block_of(pointer);
    if (!block) return leave(pointer ? hipErrorInvalidValue : hipSuccess);
    free(block->start);
    int owner = block->device;
    *block = (struct block){0};
    return leave_at(waits ? device_free_at(owner) : 0);
}

hipError_t hipMalloc(void **pointer, size_t size) { return allocate(pointer, size, 1); }
hipError_t hipHostMalloc(void **pointer, size_t size, unsigned flags) { return (void)flags, allocate(pointer, size, 0); }
hipError_t hipMallocAsync(void **pointer, size_t size, hipStream_t stream) { return (void)stream, hipMalloc(pointer, size); }
hipError_t hipFree(void *pointer) { return release(pointer, 1); }
hipError_t hipFreeAsync(void *pointer, hipStream_t stream) { return (void)stream, release(pointer, 0); }

hipError_t hipMallocPitch(void **pointer, size_t *pitch, size_t width, size_t height) {
    *pitch = (width + 255) / 256 * 256;
    return hipMalloc(pointer, *pitch * height);
}

// As in HIP, a copy of pageable memory blocks whatever the call, and one within the device never does.
static hipError_t copy(void *target, const void *source, size_t size, hipStream_t stream, int is_async) {
    ENTER;
    if (!target || !source) return leave(hipErrorInvalidValue);
    memmove(target, source, size);
    struct block *to = block_of(target), *from = block_of(source);
    return run(stream, size, copies_block || !to || !from || (!is_async && !(to->on_device && from->on_device)));
}

hipError_t hipMemcpy(void *target, const void *source, size_t size, hipMemcpyKind kind) {
    return (void)kind, copy(target, source, size, NULL, 0);
}

hipError_t hipMemcpyAsync(void *target, const void *source, size_t size, hipMemcpyKind kind, hipStream_t stream) {
    return (void)kind, copy(target, source, size, stream, 1);
}

hipError_t hipMemcpyDtoH(void *target, hipDeviceptr_t source, size_t size) { return copy(target, source, size, NULL, 0); }

hipError_t hipMemsetAsync(void *target, int value, size_t size, hipStream_t stream) {
    ENTER;
    memset(target, value, size);
    return run(stream, size, copies_block);
}

hipError_t hipMemset(void *target, int value, size_t size) { return hipMemsetAsync(target, value, size, NULL); }

hipError_t hipMemsetAsync_spt(void *target, int value, size_t size, hipStream_t stream) {
    return hipMemsetAsync(target, value, size, stream ? stream : hipStreamPerThread);
}
