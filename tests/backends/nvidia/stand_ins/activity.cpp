// libcupti's callbacks and activity records, as its headers describe them.
//
// Settings: `drop` counts records instead of writing them, `lose` leaves them out unannounced, `untimed` gives
// them no times, `fatal` reports that error, and `late` writes a record only once its work has ended. The GPU's
// times are `early` microseconds too early; `wsl` takes that system's clock; `hides_clock` keeps a registered clock
// from cuptiGetTimestamp; `moved` puts a kernel's fields elsewhere. With `shuffle`, finished buffers come late and in
// any order. The faults of the release notes follow `version`.
#include <algorithm>
#include <list>
#include <random>
#include <set>
#include <thread>

#include "tool.h"

namespace {

struct Buffer {
    uint8_t *bytes;
    size_t size, used;
    std::vector<std::pair<uint64_t *, Work>> times;  // where each record's start and end go
    std::thread::id filler;                          // none once it is full
};

std::recursive_mutex lock;
CUpti_CallbackFunc callback;
std::set<std::pair<CUpti_CallbackDomain, CUpti_CallbackId>> callbacks;
std::set<CUpti_ActivityKind> kinds;
std::set<CUpti_ActivityUnifiedMemoryCounterKind> counters;
CUpti_BuffersCallbackRequestFunc request;
CUpti_BuffersCallbackCompleteFunc complete;
std::list<Buffer> buffers;
std::list<Work> unwritten;
std::set<std::string> names;
size_t dropped, subscriptions;
CUpti_TimestampCallbackFunc registered_clock;
bool has_graphs, has_other_profiler;
std::string history;
thread_local bool is_in_exit;
const auto HANDLE = reinterpret_cast<CUpti_SubscriberHandle>(&callback);

long version() { return setting("version", CUPTI_API_VERSION); }

uint64_t usual_clock() {
    timespec now;
    clock_gettime(setting("wsl") ? CLOCK_MONOTONIC_RAW : CLOCK_REALTIME, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

// From the driver's clock to that of the records, read once for each clock so that durations are exact.
uint64_t clock_offset() {
    static std::map<CUpti_TimestampCallbackFunc, uint64_t> offsets;
    if (!registered_clock && !setting("wsl")) return 0;
    if (!offsets.count(registered_clock)) offsets[registered_clock] = (registered_clock ? registered_clock : usual_clock)() - realtime_ns();
    return offsets[registered_clock];
}

uint64_t ticks() { return realtime_ns() / 2; }

bool loses_times() { return setting("untimed") || (registered_clock && version() >= 24 && version() < 130100); }

size_t size_of(CUpti_ActivityKind kind) {
    switch (kind) {
        case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL: return sizeof(CUpti_ActivityKernel10);
        case CUPTI_ACTIVITY_KIND_MEMCPY: return sizeof(CUpti_ActivityMemcpy6);
        case CUPTI_ACTIVITY_KIND_MEMCPY2: return sizeof(CUpti_ActivityMemcpyPtoP4);
        case CUPTI_ACTIVITY_KIND_MEMSET: return sizeof(CUpti_ActivityMemset4);
        case CUPTI_ACTIVITY_KIND_OVERHEAD: return sizeof(CUpti_ActivityOverhead3);
        case CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER: return sizeof(CUpti_ActivityUnifiedMemoryCounter3);
        default: return 0;
    }
}

void deliver(bool forced, bool only_full) {
    static std::minstd_rand random;
    bool shuffles = setting("shuffle");
    for (auto buffer = buffers.begin(); shuffles && buffer != buffers.end();)
        if (auto own = buffer++; random() % 2) buffers.splice(buffers.begin(), buffers, own);
    uint64_t now = realtime_ns();
    auto has_ended = [&](const auto &record) { return record.second.end <= now; };
    for (auto buffer = buffers.begin(); buffer != buffers.end();) {
        bool is_due = forced || ((!only_full || buffer->filler == std::thread::id()) && !(shuffles && random() % 8));
        if (!is_due || !(forced || std::all_of(buffer->times.begin(), buffer->times.end(), has_ended))) {
            ++buffer;
            continue;
        }
        for (const auto &record : buffer->times)
            if (bool is_work = !record.second.overhead; has_ended(record) && !(is_work && loses_times())) {
                uint64_t offset = clock_offset() - is_work * 1000 * setting("early");
                record.first[0] = record.second.start + offset;
                record.first[1] = record.second.end + offset;
            }
        complete(nullptr, 0, buffer->bytes, buffer->size, buffer->used);
        buffer = buffers.erase(buffer);
    }
}

template <typename Record>
Record &begin_record(const Work &work) {
    // From CUDA 13.0, each thread fills its own.
    static const std::thread::id anyone = std::this_thread::get_id();
    std::thread::id filler = version() >= 130000 ? std::this_thread::get_id() : anyone;
    auto own = std::find_if(buffers.begin(), buffers.end(), [&](const Buffer &one) { return one.filler == filler; });
    if (own == buffers.end() || own->used + sizeof(Record) > own->size) {
        if (own != buffers.end()) own->filler = {};
        Buffer buffer = {};
        buffer.filler = filler;
        size_t most_records;
        request(&buffer.bytes, &buffer.size, &most_records);
        if (!buffer.bytes || buffer.size < sizeof(Record) || uintptr_t(buffer.bytes) % 8) abort();
        memset(buffer.bytes, 0, buffer.size);
        own = buffers.insert(buffers.end(), buffer);
        deliver(false, true);
    }
    Buffer &buffer = *own;
    uint8_t *bytes = buffer.bytes + buffer.used;
    buffer.used += sizeof(Record);
    buffer.times.push_back({reinterpret_cast<uint64_t *>(bytes + offsetof(Record, start)), work});
    Record &record = *reinterpret_cast<Record *>(bytes);
    record.kind = work.kind;
    constexpr bool has_call = !std::is_same_v<Record, CUpti_ActivityUnifiedMemoryCounter3>;
    if constexpr (has_call) record.correlationId = work.correlation - (work.graph && subscriptions > 1 && version() < 130101);
    if constexpr (has_call && !std::is_same_v<Record, CUpti_ActivityOverhead3>) {
        record.deviceId = work.device;
        record.streamId = work.stream;
        record.graphId = work.graph;
        record.graphNodeId = work.node;
    }
    return record;
}

template <typename Record>
void write_copy(const Work &work) {
    auto &record = begin_record<Record>(work);
    uint8_t host = work.pageable ? CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE : CUPTI_ACTIVITY_MEMORY_KIND_PINNED;
    uint8_t device = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
    record.bytes = work.bytes;
    record.copyKind = work.direction;
    record.srcKind = work.direction == CUPTI_ACTIVITY_MEMCPY_KIND_HTOD ? host : device;
    record.dstKind = work.direction == CUPTI_ACTIVITY_MEMCPY_KIND_DTOH ? host : device;
}

void write_overhead(const Work &work) {
    auto &record = begin_record<CUpti_ActivityOverhead3>(work);
    record.overheadKind = work.overhead;
    record.objectKind = CUPTI_ACTIVITY_OBJECT_THREAD;
    record.objectId.pt = {uint32_t(getpid()), uint32_t(has_other_profiler ? gettid() : pthread_self())};
}

void write_migration(const Work &work) {
    if (!counters.count(work.counter)) return;
    auto &record = begin_record<CUpti_ActivityUnifiedMemoryCounter3>(work);
    record.counterKind = work.counter, record.value = work.bytes;
    record.srcId = record.dstId = record.streamId = UINT32_MAX;
    (work.counter == CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_DTOH ? record.srcId : record.dstId) = work.device;
}

void write(const Work &work) {
    if (work.overhead) return write_overhead(work);
    if (work.counter) return write_migration(work);
    if (work.kind == CUPTI_ACTIVITY_KIND_MEMCPY) return write_copy<CUpti_ActivityMemcpy6>(work);
    if (work.kind == CUPTI_ACTIVITY_KIND_MEMCPY2) return write_copy<CUpti_ActivityMemcpyPtoP4>(work);
    if (work.kind == CUPTI_ACTIVITY_KIND_MEMSET) return void(begin_record<CUpti_ActivityMemset4>(work).bytes = work.bytes);
    auto &record = begin_record<CUpti_ActivityKernel10>(work);
    record.name = names.insert(work.name).first->c_str();
    record.gridX = work.grid[0], record.gridY = work.grid[1], record.gridZ = work.grid[2];
    record.blockX = work.block[0], record.blockY = work.block[1], record.blockZ = work.block[2];
    record.registersPerThread = work.registers;
    record.dynamicSharedMemory = work.shared_bytes;
    if (setting("moved")) record.name = reinterpret_cast<const char *>(work.grid[0]);
}

void forget() {
    callback = nullptr;
    request = nullptr;
    callbacks.clear(), kinds.clear(), counters.clear(), names.clear(), buffers.clear(), unwritten.clear();
    stand_in_tool = nullptr;
}

void on_work(const Work &work) {
    std::lock_guard held(lock);
    has_graphs |= work.graph != 0;
    if (!kinds.count(work.kind)) return;
    if (work.overhead) return version() >= 22 ? write(work) : void();
    if (setting("lose")) return;
    if (long error = setting("fatal")) {
        CUpti_StateData state = {};
        state.notification.result = static_cast<CUptiResult>(error);
        if (callbacks.count({CUPTI_CB_DOMAIN_STATE, CUPTI_CBID_STATE_FATAL_ERROR}))
            callback(nullptr, CUPTI_CB_DOMAIN_STATE, CUPTI_CBID_STATE_FATAL_ERROR, &state);
        forget();
    } else if (setting("drop")) {
        dropped++;
    } else if (setting("late")) {
        unwritten.push_back(work);
    } else {
        write(work);
    }
}

void on_call(CUpti_CallbackId id, CUpti_CallbackData *data) {
    std::unique_lock held(lock);
    CUpti_CallbackFunc wanted = callbacks.count({CUPTI_CB_DOMAIN_DRIVER_API, id}) ? callback : nullptr;
    held.unlock();
    is_in_exit = data->callbackSite == CUPTI_API_EXIT;
    if (wanted) wanted(nullptr, CUPTI_CB_DOMAIN_DRIVER_API, id, data);
    is_in_exit = false;
}

const Tool TOOL = {on_call, on_work};

}  // namespace

extern "C" {

const char *stand_in_history() { return history.c_str(); }

void stand_in_end_all_work() {
    std::lock_guard held(lock);
    for (Buffer &buffer : buffers)
        for (auto &record : buffer.times) record.second.end = std::min(record.second.end, realtime_ns());
}

// As torch.profiler does, with no subscription.
void stand_in_leave_a_clock() { registered_clock = ticks, has_other_profiler = true; }

CUptiResult cuptiGetVersion(uint32_t *number) { return *number = version(), CUPTI_SUCCESS; }

CUptiResult cuptiGetGraphExecId(CUgraphExec graph, uint32_t *id) { return *id = stand_in_graph_id(graph), CUPTI_SUCCESS; }

CUptiResult cuptiGetResultString(CUptiResult, const char **) { return CUPTI_ERROR_INVALID_PARAMETER; }

// `slow_clock` is the microseconds that it takes to return.
CUptiResult cuptiGetTimestamp(uint64_t *now) {
    long delay = setting("slow_clock");
    *now = registered_clock && !setting("hides_clock") ? registered_clock() : usual_clock();
    if (delay) usleep(delay);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char **name) {
#define NAMED(function) {CUPTI_DRIVER_TRACE_CBID_##function, #function}
    static const std::map<uint32_t, const char *> known = {
        NAMED(cuCtxGetCurrent), NAMED(cuModuleLoadData), NAMED(cuMemFree_v2), NAMED(cuLaunchKernel),
        NAMED(cuMemcpyHtoD_v2), NAMED(cuMemcpyDtoH_v2), NAMED(cuMemcpyDtoHAsync_v2), NAMED(cuMemcpyDtoD_v2),
        NAMED(cuMemcpyPeer), NAMED(cuMemsetD8_v2), NAMED(cuCtxSynchronize), NAMED(cuStreamSynchronize),
        NAMED(cuEventRecord), NAMED(cuEventSynchronize), NAMED(cuStreamWaitEvent), NAMED(cuGraphLaunch),
        NAMED(cuStreamBeginCapture_v2), NAMED(cuStreamEndCapture), NAMED(cuMemAlloc_v2), NAMED(cuMemAllocPitch_v2),
        NAMED(cuMemAllocAsync), NAMED(cuMemFreeAsync), NAMED(cuMemAllocManaged)};
    if (domain != CUPTI_CB_DOMAIN_DRIVER_API || !known.count(id)) return CUPTI_ERROR_INVALID_PARAMETER;
    return *name = known.at(id), CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc function, void *) {
    MAY_FAIL(CUptiResult);
    std::lock_guard held(lock);
    if (callback) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    history += "subscribe ";
    subscriptions++;
    callback = function;
    stand_in_tool = &TOOL;
    return *handle = HANDLE, CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe_v2(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc function, void *data, CUpti_SubscriberParams *p) {
    if (p->structSize != CUpti_SubscriberParams_STRUCT_SIZE || p->oldSubscriberSize < CUPTI_OLD_SUBSCRIBER_NAME_MIN_LEN) abort();
    CUptiResult result = cuptiSubscribe(handle, function, data);
    if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED && setting("named")) strcpy(p->oldSubscriberName, "Nsight Systems");
    return result;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle) {
    std::lock_guard held(lock);
    if (handle != HANDLE || !callback) abort();
    history += kinds.empty() ? "unsubscribe " : "unsubscribe-while-enabled ";
    callback = nullptr;
    return callbacks.clear(), CUPTI_SUCCESS;
}

CUptiResult cuptiFinalize() {
    std::lock_guard held(lock);
    if (!buffers.empty()) abort();  // it must be flushed first
    if (has_graphs || has_other_profiler) abort();
    history += is_in_exit ? "finalize-in-exit " : "finalize ";
    return forget(), CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(uint32_t, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain, CUpti_CallbackId id) {
    std::lock_guard held(lock);
    if (handle != HANDLE || !callback) return CUPTI_ERROR_INVALID_PARAMETER;
    return callbacks.insert({domain, id}), CUPTI_SUCCESS;
}

CUptiResult cuptiGetDeviceId(CUcontext context, uint32_t *device) { return *device = context->device, CUPTI_SUCCESS; }

CUptiResult cuptiGetStreamIdEx(CUcontext context, CUstream stream, uint8_t, uint32_t *id) {
    if (context ? stream && stream->context != context : !stream) return CUPTI_ERROR_INVALID_STREAM;
    return *id = stand_in_stream(context, stream)->id, CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc clock) {
    std::lock_guard held(lock);
    history += "clock ";
    return registered_clock = clock, CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc ask, CUpti_BuffersCallbackCompleteFunc give) {
    std::lock_guard held(lock);
    return request = ask, complete = give, CUPTI_SUCCESS;
}

CUptiResult cuptiActivityConfigureUnifiedMemoryCounter(CUpti_ActivityUnifiedMemoryCounterConfig *wanted, uint32_t count) {
    MAY_FAIL(CUptiResult);
    if (int devices; cuDeviceGetCount(&devices)) return CUPTI_ERROR_NOT_INITIALIZED;
    std::lock_guard held(lock);
    history += "unified ";
    for (uint32_t at = 0; at < count; at++)
        if (wanted[at].enable) counters.insert(wanted[at].kind);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
    MAY_FAIL(CUptiResult);
    std::lock_guard held(lock);
    return request && size_of(kind) ? (kinds.insert(kind), CUPTI_SUCCESS) : CUPTI_ERROR_INVALID_KIND;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
    std::lock_guard held(lock);
    return kinds.erase(kind), CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flag) {
    std::lock_guard held(lock);
    if (!request) return CUPTI_ERROR_INVALID_OPERATION;
    bool forced = flag & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED;
    unwritten.remove_if([&](const Work &work) { return work.end <= realtime_ns() ? (write(work), true) : forced; });
    return deliver(forced, false), CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t *count) {
    std::lock_guard held(lock);
    return *count = dropped, dropped = 0, CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *bytes, size_t valid, CUpti_Activity **record) {
    uint8_t *next = *record ? reinterpret_cast<uint8_t *>(*record) + size_of((*record)->kind) : bytes;
    if (next >= bytes + valid) return CUPTI_ERROR_MAX_LIMIT_REACHED;
    return *record = reinterpret_cast<CUpti_Activity *>(next), CUPTI_SUCCESS;
}
}
