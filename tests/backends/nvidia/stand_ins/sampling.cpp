// libcupti's PM sampling. A percentage reads as its place in the list; DRAM rates follow the driver's copies.
//
// Settings: `chip` is 1 for a GA100; `no_tensor` takes that counter away; `room` is how many counters fit in a
// pass; `overflow` loses that many samples once, and with `overflow_fails` that is an error; the
// `junk`-th sample has a wild stamp, and the `stale`-th an old one; `skew` adds seconds to the samples' clock.
#include <cupti_pmsampling.h>
#include <cupti_profiler_host.h>
#include <cupti_profiler_target.h>
#include <cupti_target.h>

#include <algorithm>

#include "machine.h"

struct CUpti_Profiler_Host_Object {
    size_t count;
};

struct CUpti_PmSampling_Object {
    uint64_t period, decoded_until, stopped_at, streamed;
    long samples;
    bool is_enabled, has_first, has_overflowed;
};

namespace {

struct Sample {
    uint64_t start, end, streamed;
};

struct Image {
    size_t count;
    Sample samples[1];
};

CUpti_PmSampling_Object samplers[16];
bool is_initialised;

const Image &image_of(const uint8_t *bytes) { return *reinterpret_cast<const Image *>(bytes); }

const Sample &sample_of(const uint8_t *bytes, size_t index) {
    if (index >= image_of(bytes).count) abort();
    return *(image_of(bytes).samples + index);
}

}  // namespace

#define CALL(function, Params, ...)                                                                   \
    extern "C" CUptiResult function(CUpti_##Params##_Params *p) {                                     \
        if (p->structSize != CUpti_##Params##_Params_STRUCT_SIZE || p->pPriv) abort();                \
        MAY_FAIL(CUptiResult);                                                                        \
        __VA_ARGS__;                                                                                  \
        return CUPTI_SUCCESS;                                                                         \
    }

CALL(cuptiProfilerInitialize, Profiler_Initialize, is_initialised = true)

CALL(cuptiDeviceGetChipName, Device_GetChipName, {
    if (!is_initialised) return CUPTI_ERROR_NOT_INITIALIZED;
    p->pChipName = setting("chip") ? "GA100" : "GH100";
})

CALL(cuptiPmSamplingGetCounterAvailability, PmSampling_GetCounterAvailability, {
    if (p->pCounterAvailabilityImage) memset(p->pCounterAvailabilityImage, 1, p->counterAvailabilityImageSize);
    p->counterAvailabilityImageSize = 64;
})

CALL(cuptiProfilerHostInitialize, Profiler_Host_Initialize, {
    if (p->profilerType != CUPTI_PROFILER_TYPE_PM_SAMPLING || p->pCounterAvailabilityImage[63] != 1) abort();
    p->pHostObject = new CUpti_Profiler_Host_Object{};
})

CALL(cuptiProfilerHostDeinitialize, Profiler_Host_Deinitialize, delete p->pHostObject)

CALL(cuptiProfilerHostConfigAddMetrics, Profiler_Host_ConfigAddMetrics, {
    for (size_t at = 0; at < p->numMetrics; at++)
        if (strstr(p->ppMetricNames[at], "tensor") && setting("no_tensor")) return CUPTI_ERROR_INVALID_METRIC_NAME;
    p->pHostObject->count += p->numMetrics;
})

CALL(cuptiProfilerHostGetConfigImageSize, Profiler_Host_GetConfigImageSize, p->configImageSize = 1)

CALL(cuptiProfilerHostGetConfigImage, Profiler_Host_GetConfigImage, p->pConfigImage[0] = p->pHostObject->count)

CALL(cuptiProfilerHostGetNumOfPasses, Profiler_Host_GetNumOfPasses,
     p->numOfPasses = 1 + (p->pConfigImage[0] > setting("room", 100)))

CALL(cuptiPmSamplingEnable, PmSampling_Enable, {
    p->pPmSamplingObject = &samplers[p->deviceIndex];
    if (p->pPmSamplingObject->is_enabled) return CUPTI_ERROR_INVALID_OPERATION;
    *p->pPmSamplingObject = {};
    p->pPmSamplingObject->is_enabled = true;
})

CALL(cuptiPmSamplingDisable, PmSampling_Disable, p->pPmSamplingObject->is_enabled = false)

CALL(cuptiPmSamplingSetConfig, PmSampling_SetConfig, {
    if (p->triggerMode != CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_TIME_INTERVAL || !p->pConfig[0]) abort();
    if (p->hwBufferAppendMode != CUPTI_PM_SAMPLING_HARDWARE_BUFFER_APPEND_MODE_KEEP_LATEST) abort();
    p->pPmSamplingObject->period = p->samplingInterval;
})

// Less room than was asked for, so that most reads take several images.
CALL(cuptiPmSamplingGetCounterDataSize, PmSampling_GetCounterDataSize,
     p->counterDataSize = sizeof(Image) + sizeof(Sample) * p->maxSamples / 16)

CALL(cuptiPmSamplingCounterDataImageInitialize, PmSampling_CounterDataImage_Initialize,
     memset(p->pCounterData, 0, p->counterDataSize))

CALL(cuptiPmSamplingStart, PmSampling_Start, {
    p->pPmSamplingObject->decoded_until = realtime_ns();
    p->pPmSamplingObject->streamed = shared().streamed;
})

CALL(cuptiPmSamplingStop, PmSampling_Stop, p->pPmSamplingObject->stopped_at = realtime_ns())

CALL(cuptiPmSamplingDecodeData, PmSampling_DecodeData, {
    CUpti_PmSampling_Object &sampler = *p->pPmSamplingObject;
    Image &image = *reinterpret_cast<Image *>(p->pCounterDataImage);
    size_t room = (p->counterDataImageSize - sizeof(Image)) / sizeof(Sample);
    uint64_t until = sampler.stopped_at ? sampler.stopped_at : realtime_ns(), skew = setting("skew") * 1000000000;
    if (sampler.has_first && !sampler.has_overflowed && setting("overflow")) {
        sampler.decoded_until += setting("overflow") * sampler.period;
        p->overflow = sampler.has_overflowed = true;
        if (setting("overflow_fails")) return CUPTI_ERROR_OUT_OF_MEMORY;
    }
    for (; image.count < room && sampler.decoded_until + sampler.period <= until; sampler.has_first = true) {
        uint64_t start = sampler.decoded_until, streamed = shared().streamed;
        sampler.decoded_until += sampler.period;
        *(image.samples + image.count++) = {sampler.has_first ? start + skew : 0, sampler.decoded_until + skew,
                                            streamed - sampler.streamed};
        sampler.streamed = streamed;
        if (++sampler.samples == setting("junk")) (image.samples + image.count - 1)->end = UINT64_MAX / 2;
        if (sampler.samples == setting("stale")) (image.samples + image.count - 1)->end -= 10 * sampler.period;
    }
    p->decodeStopReason = image.count == room ? CUPTI_PM_SAMPLING_DECODE_STOP_REASON_COUNTER_DATA_FULL
                                              : CUPTI_PM_SAMPLING_DECODE_STOP_REASON_END_OF_RECORDS;
})

CALL(cuptiPmSamplingGetCounterDataInfo, PmSampling_GetCounterDataInfo,
     p->numCompletedSamples = image_of(p->pCounterDataImage).count)

CALL(cuptiPmSamplingCounterDataGetSampleInfo, PmSampling_CounterData_GetSampleInfo, {
    p->startTimestamp = sample_of(p->pCounterDataImage, p->sampleIndex).start;
    p->endTimestamp = sample_of(p->pCounterDataImage, p->sampleIndex).end;
})

CALL(cuptiProfilerHostEvaluateToGpuValues, Profiler_Host_EvaluateToGpuValues, {
    const Sample &sample = sample_of(p->pCounterDataImage, p->rangeIndex);
    for (size_t at = 0; at < p->numMetrics; at++)
        p->pMetricValues[at] = strstr(p->ppMetricNames[at], "dram") ? 1e9 * sample.streamed / (sample.end - sample.start) : at;
})
