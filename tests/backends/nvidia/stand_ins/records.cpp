// Fills one of the collector's buffers by hand, with the newest record types of whichever headers are used.
#include <cupti_activity.h>

#include <cstring>

template <typename Record>
static Record &add(uint8_t *&next, CUpti_ActivityKind kind, uint32_t number) {
    Record &record = *reinterpret_cast<Record *>(next);
    next += sizeof record;
    record.kind = kind;
    record.start = 100 * number;
    record.end = record.start + 10;
    record.correlationId = number;
    record.deviceId = 3;
    record.streamId = 7;
    return record;
}

extern "C" void fill(CUpti_BuffersCallbackRequestFunc request, CUpti_BuffersCallbackCompleteFunc complete) {
    uint8_t *bytes;
    size_t size, most_records;
    request(&bytes, &size, &most_records);
    uint8_t *next = static_cast<uint8_t *>(memset(bytes, 0, size));

    auto &kernel = add<KERNEL>(next, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, 1);
    kernel.name = "saxpy";
    kernel.registersPerThread = 40, kernel.staticSharedMemory = 1024, kernel.dynamicSharedMemory = 2048;
    kernel.gridX = 4, kernel.gridY = 5, kernel.gridZ = 6, kernel.blockX = 32, kernel.blockY = 2, kernel.blockZ = 1;

    reinterpret_cast<CUpti_ActivityAPI *>(next)->kind = CUPTI_ACTIVITY_KIND_DRIVER;  // which is not ours
    next += sizeof(CUpti_ActivityAPI);

    auto &copy = add<MEMCPY>(next, CUPTI_ACTIVITY_KIND_MEMCPY, 2);
    copy.bytes = 5000000000;
    copy.copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_DTOH;
    copy.srcKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
    copy.dstKind = CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE;

    auto &filled = add<MEMSET>(next, CUPTI_ACTIVITY_KIND_MEMSET, 3);
    filled.bytes = 64;
    filled.value = 0x01010101;

    auto &peer = add<MEMCPYPTOP>(next, CUPTI_ACTIVITY_KIND_MEMCPY2, 4);
    peer.bytes = 128;
    peer.copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_PTOP;
    peer.srcDeviceId = 9;

    complete(nullptr, 0, bytes, size, next - bytes);
}
