"""CUPTI's calls for PM sampling. Each takes one struct, which begins with its own size."""

import ctypes
from ctypes import c_char_p, c_int, c_size_t, c_uint8, c_uint32, c_uint64, c_void_p
from functools import cache
from typing import Any

from gpuprof_nb._backends.nvidia.cupti import Cupti

PM_SAMPLING, TIME_TRIGGER, KEEP_LATEST, IMAGE_FULL = 1, 1, 1, 1

_HOST = {"pHostObject": c_void_p}
_SAMPLER = {"pPmSamplingObject": c_void_p}
_IMAGE = {"pCounterDataImage": c_void_p, "counterDataImageSize": c_size_t}
_NAMES = {"ppMetricNames": c_void_p, "numMetrics": c_size_t}

# By function: the name of its struct in NVIDIA's headers, and the fields after `structSize` and `pPriv`.
CALLS: dict[str, tuple[str, dict[str, Any]]] = {
    "cuptiProfilerInitialize": ("Profiler_Initialize", {}),
    "cuptiDeviceGetChipName": ("Device_GetChipName", {"deviceIndex": c_size_t, "pChipName": c_char_p}),
    "cuptiProfilerHostInitialize": (
        "Profiler_Host_Initialize",
        {"profilerType": c_int, "pChipName": c_char_p, "pCounterAvailabilityImage": c_void_p, **_HOST},
    ),
    "cuptiProfilerHostDeinitialize": ("Profiler_Host_Deinitialize", _HOST),
    "cuptiProfilerHostConfigAddMetrics": ("Profiler_Host_ConfigAddMetrics", _HOST | _NAMES),
    "cuptiProfilerHostGetConfigImageSize": (
        "Profiler_Host_GetConfigImageSize",
        _HOST | {"configImageSize": c_size_t},
    ),
    "cuptiProfilerHostGetConfigImage": (
        "Profiler_Host_GetConfigImage",
        _HOST | {"configImageSize": c_size_t, "pConfigImage": c_void_p},
    ),
    "cuptiProfilerHostGetNumOfPasses": (
        "Profiler_Host_GetNumOfPasses",
        {"configImageSize": c_size_t, "pConfigImage": c_void_p, "numOfPasses": c_size_t},
    ),
    "cuptiProfilerHostEvaluateToGpuValues": (
        "Profiler_Host_EvaluateToGpuValues",
        {**_HOST, **_IMAGE, "rangeIndex": c_size_t, **_NAMES, "pMetricValues": c_void_p},
    ),
    "cuptiPmSamplingGetCounterAvailability": (
        "PmSampling_GetCounterAvailability",
        {
            "deviceIndex": c_size_t,
            "counterAvailabilityImageSize": c_size_t,
            "pCounterAvailabilityImage": c_void_p,
        },
    ),
    "cuptiPmSamplingEnable": ("PmSampling_Enable", {"deviceIndex": c_size_t, **_SAMPLER}),
    "cuptiPmSamplingDisable": ("PmSampling_Disable", _SAMPLER),
    "cuptiPmSamplingStart": ("PmSampling_Start", _SAMPLER),
    "cuptiPmSamplingStop": ("PmSampling_Stop", _SAMPLER),
    "cuptiPmSamplingSetConfig": (
        "PmSampling_SetConfig",
        {
            **_SAMPLER,
            "configSize": c_size_t,
            "pConfig": c_void_p,
            "hardwareBufferSize": c_size_t,
            "samplingInterval": c_uint64,
            "triggerMode": c_int,
            "hwBufferAppendMode": c_int,
        },
    ),
    "cuptiPmSamplingGetCounterDataSize": (
        "PmSampling_GetCounterDataSize",
        {
            **_SAMPLER,
            "pMetricNames": c_void_p,
            "numMetrics": c_size_t,
            "maxSamples": c_uint32,
            "counterDataSize": c_size_t,
        },
    ),
    "cuptiPmSamplingCounterDataImageInitialize": (
        "PmSampling_CounterDataImage_Initialize",
        {**_SAMPLER, "counterDataSize": c_size_t, "pCounterData": c_void_p},
    ),
    "cuptiPmSamplingDecodeData": (
        "PmSampling_DecodeData",
        {**_SAMPLER, **_IMAGE, "decodeStopReason": c_int, "overflow": c_uint8},
    ),
    "cuptiPmSamplingGetCounterDataInfo": (
        "PmSampling_GetCounterDataInfo",
        {
            **_IMAGE,
            **dict.fromkeys(("numTotalSamples", "numPopulatedSamples", "numCompletedSamples"), c_size_t),
        },
    ),
    "cuptiPmSamplingCounterDataGetSampleInfo": (
        "PmSampling_CounterData_GetSampleInfo",
        {**_SAMPLER, **_IMAGE, "sampleIndex": c_size_t, "startTimestamp": c_uint64, "endTimestamp": c_uint64},
    ),
}


@cache
def struct_of(function: str) -> tuple[Any, int]:
    """Its type, and the size that CUPTI expects, which leaves out the padding at the end."""
    name, fields = CALLS[function]
    every = [("structSize", c_size_t), ("pPriv", c_void_p), *fields.items()]
    struct = type(f"CUpti_{name}_Params", (ctypes.Structure,), {"_fields_": every, "__slots__": ()})
    last = getattr(struct, every[-1][0])
    return struct, last.offset + last.size


def parameters(function: str, **values: Any) -> Any:
    """An array is passed by address, and must be kept alive by the caller."""
    struct, size = struct_of(function)
    plain = {name: ctypes.addressof(v) if isinstance(v, ctypes.Array) else v for name, v in values.items()}
    return struct(structSize=size, **plain)


def call(cupti: Cupti, function: str, **values: Any) -> Any:
    """The struct, as CUPTI has filled it in."""
    struct = parameters(function, **values)
    cupti.call(function, ctypes.byref(struct))
    return struct
