// Part of libcuda: tells CUPTI of calls and work that a real GPU once did. Times are on the host's steady clock.
#include <algorithm>

#include "tool.h"

extern "C" void stand_in_replay_call(uint32_t id, uint32_t is_exit, uint32_t correlation, uint32_t device,
                                     const void *arguments) {
    static std::map<uint32_t, uint64_t> kept;
    CUctx_st *context = nullptr;
    cuDevicePrimaryCtxRetain(&context, device);
    CUresult result = CUDA_SUCCESS;
    CUpti_CallbackData data = {};
    data.callbackSite = is_exit ? CUPTI_API_EXIT : CUPTI_API_ENTER;
    data.functionParams = arguments;
    data.functionReturnValue = &result;
    data.context = context;
    data.correlationData = &kept[data.correlationId = correlation];
    stand_in_tool.load()->on_call(id, &data);
}

extern "C" CUstream stand_in_replay_stream(uint32_t device, uint32_t id) {
    CUstream stream = new CUstream_st{nullptr, id, 0, nullptr, {}};
    cuDevicePrimaryCtxRetain(&stream->context, device);
    return stream;
}

struct Recorded {  // as `Work` in recordings.py
    int64_t kind, correlation, device, stream, start, end, bytes, direction, pageable, registers, shared_bytes, sizes[6];
};

extern "C" void stand_in_replay_work(const Recorded *recorded, const char *name) {
    timespec steady;
    clock_gettime(CLOCK_MONOTONIC, &steady);
    int64_t offset = realtime_ns() - (steady.tv_sec * 1000000000 + steady.tv_nsec);
    Work work = {};
    work.kind = CUpti_ActivityKind(recorded->kind), work.name = name, work.correlation = recorded->correlation;
    work.device = recorded->device, work.stream = recorded->stream;
    work.start = recorded->start + offset, work.end = recorded->end + offset;
    work.bytes = recorded->bytes, work.direction = CUpti_ActivityMemcpyKind(recorded->direction);
    work.pageable = recorded->pageable, work.registers = recorded->registers, work.shared_bytes = recorded->shared_bytes;
    std::copy(recorded->sizes, recorded->sizes + 3, work.grid);
    std::copy(recorded->sizes + 3, recorded->sizes + 6, work.block);
    stand_in_tool.load()->on_work(work);
}
