// libnvidia-ml. Readings are constants that differ by board, so that a mixed-up device or unit shows.
//
// Settings: `reasons` is the mask of what holds the clock down, and `old` makes a board from before Hopper.
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>

#include "machine.h"

struct nvmlDevice_st : Gpu {};

struct nvmlGpmSample_st {
    uint64_t taken_ns;
};

namespace {

nvmlDevice_t handle_of(Gpu gpu) {
    static nvmlDevice_st handles[16][16];
    static std::mutex lock;
    std::lock_guard held(lock);
    return &(handles[gpu.board][gpu.instance + 1] = {gpu});
}

bool has(int board, int instance) {
    for (Gpu gpu : machine_gpus())
        if (gpu.board == board && gpu.instance == instance) return true;
    return false;
}

std::string uuid_of(Gpu gpu) {
    std::string text = gpu.instance < 0 ? "GPU" : "MIG";
    char digits[3];
    snprintf(digits, sizeof digits, "%02x", gpu.uuid_byte());
    for (int bytes : {4, 2, 2, 2, 6})
        for (text += "-"; bytes--;) text += digits;
    return text;
}

}  // namespace

#define CALL(function, parameters, ...)            \
    extern "C" nvmlReturn_t function parameters {  \
        MAY_FAIL(nvmlReturn_t);                    \
        __VA_ARGS__;                               \
        return NVML_SUCCESS;                       \
    }
#define UNSUPPORTED_IF(condition) \
    if (condition) return NVML_ERROR_NOT_SUPPORTED
#define OF_BOARD(function, parameters, ...) CALL(function, parameters, UNSUPPORTED_IF(gpu->instance >= 0); __VA_ARGS__)

CALL(nvmlInitWithFlags, (unsigned int), )
CALL(nvmlDeviceGetCount_v2, (unsigned int *count), *count = setting("boards", 1))
CALL(nvmlDeviceGetHandleByIndex_v2, (unsigned int index, nvmlDevice_t *gpu), *gpu = handle_of({int(index), -1}))
CALL(nvmlDeviceGetName, (nvmlDevice_t gpu, char *name, unsigned int size), snprintf(name, size, "Stand-in %d", gpu->board))
CALL(nvmlDeviceGetUUID, (nvmlDevice_t gpu, char *uuid, unsigned int size), snprintf(uuid, size, "%s", uuid_of(*gpu).c_str()))

CALL(nvmlDeviceGetHandleByUUID, (const char *uuid, nvmlDevice_t *found), {
    for (Gpu gpu : machine_gpus())
        if (uuid_of(gpu) == uuid) return *found = handle_of(gpu), NVML_SUCCESS;
    return NVML_ERROR_NOT_FOUND;
})

CALL(nvmlDeviceGetMigMode, (nvmlDevice_t gpu, unsigned int *now, unsigned int *pending),
     UNSUPPORTED_IF(!has(gpu->board, 0)); *now = *pending = NVML_DEVICE_MIG_ENABLE)
CALL(nvmlDeviceGetMaxMigDeviceCount, (nvmlDevice_t, unsigned int *count), *count = 7)
CALL(nvmlDeviceGetDeviceHandleFromMigDeviceHandle, (nvmlDevice_t gpu, nvmlDevice_t *board), *board = handle_of({gpu->board, -1}))
CALL(nvmlDeviceGetGpuInstanceId, (nvmlDevice_t gpu, unsigned int *id), *id = 10 + gpu->instance)

CALL(nvmlDeviceGetMigDeviceHandleByIndex, (nvmlDevice_t gpu, unsigned int slot, nvmlDevice_t *instance), {
    if (!has(gpu->board, slot)) return NVML_ERROR_NOT_FOUND;
    *instance = handle_of({gpu->board, int(slot)});
})

CALL(nvmlDeviceGetMemoryInfo_v2, (nvmlDevice_t gpu, nvmlMemory_v2_t *memory), {
    if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    memory->used = gpu->uuid_byte() + shared().allocated;
})

OF_BOARD(nvmlDeviceGetUtilizationRates, (nvmlDevice_t gpu, nvmlUtilization_t *rates), rates->gpu = 50 + gpu->board)
OF_BOARD(nvmlDeviceGetPowerUsage, (nvmlDevice_t gpu, unsigned int *milliwatts), *milliwatts = 250000)

OF_BOARD(nvmlDeviceGetSamples, (nvmlDevice_t gpu, nvmlSamplingType_t, unsigned long long, nvmlValueType_t *type,
                                unsigned int *count, nvmlSample_t *samples), {
    *type = NVML_VALUE_TYPE_UNSIGNED_INT;
    for (unsigned int at = 0; samples && at < *count; at++) samples[at].timeStamp = 1000000 + 200000 * at;
    *count = 5;
})

OF_BOARD(nvmlDeviceGetFieldValues, (nvmlDevice_t gpu, int, nvmlFieldValue_t *field), {
    bool is_known = field->fieldId == NVML_FI_DEV_POWER_INSTANT && !setting("old");
    field->nvmlReturn = is_known ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
    field->value.uiVal = 300500 + 1000 * gpu->board;
})

OF_BOARD(nvmlDeviceGetTotalEnergyConsumption, (nvmlDevice_t gpu, unsigned long long *millijoules),
         static std::atomic<unsigned long long> total{1000000000}; *millijoules = total += 2000)
OF_BOARD(nvmlDeviceGetTemperature, (nvmlDevice_t gpu, nvmlTemperatureSensors_t, unsigned int *degrees),
         *degrees = 60 + gpu->board)
OF_BOARD(nvmlDeviceGetClockInfo, (nvmlDevice_t gpu, nvmlClockType_t type, unsigned int *megahertz),
         *megahertz = type == NVML_CLOCK_SM ? setting("megahertz", 1980) : 1)
OF_BOARD(nvmlDeviceGetCurrentClocksEventReasons, (nvmlDevice_t gpu, unsigned long long *reasons),
         *reasons = setting("reasons", nvmlClocksEventReasonGpuIdle))
OF_BOARD(nvmlDeviceGetPcieThroughput, (nvmlDevice_t gpu, nvmlPcieUtilCounter_t counter, unsigned int *kilobytes),
         *kilobytes = counter == NVML_PCIE_UTIL_RX_BYTES ? 3 : 4)

OF_BOARD(nvmlGpmQueryDeviceSupport, (nvmlDevice_t gpu, nvmlGpmSupport_t *support), support->isSupportedDevice = !setting("old"))
CALL(nvmlGpmSampleAlloc, (nvmlGpmSample_t *sample), *sample = new nvmlGpmSample_st{})
CALL(nvmlGpmSampleFree, (nvmlGpmSample_t sample), delete sample)
OF_BOARD(nvmlGpmSampleGet, (nvmlDevice_t gpu, nvmlGpmSample_t sample), UNSUPPORTED_IF(has(gpu->board, 0));
         sample->taken_ns = realtime_ns())
OF_BOARD(nvmlGpmMigSampleGet, (nvmlDevice_t gpu, unsigned int id, nvmlGpmSample_t sample),
         UNSUPPORTED_IF(!has(gpu->board, id - 10)); sample->taken_ns = realtime_ns())

// Each reads as its own id.
CALL(nvmlGpmMetricsGet, (nvmlGpmMetricsGet_t *query), {
    bool are_apart = query->sample2->taken_ns > query->sample1->taken_ns + 100000000;
    if (query->version != NVML_GPM_METRICS_GET_VERSION || !are_apart) return NVML_ERROR_INVALID_ARGUMENT;
    for (unsigned int at = 0; at < query->numMetrics; at++) {
        nvmlGpmMetric_t &metric = query->metrics[at];
        metric.value = metric.metricId;
        metric.nvmlReturn = long(metric.metricId) == setting("gpm_lacks") ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
    }
})
