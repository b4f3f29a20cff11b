"""rocprofiler-sdk's types and calls, from 0.4 (ROCm 6.2) on. Each of its ids is a struct of one uint64."""

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_char_p,
    c_double,
    c_int,
    c_size_t,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
)
from typing import Any

AGENT_INFO_VERSION_0 = 1
AGENT_TYPE_GPU = 2
COUNTER_INFO_VERSION_0 = 1
COUNTER_FLAG_NONE = 0
BUFFER_POLICY_LOSSLESS = 2
BUFFER_CATEGORY_COUNTERS = 3
COUNTER_RECORD_VALUE = 2


def _words(names: str) -> list[tuple[str, Any]]:
    return [(name, c_uint32) for name in names.split()]


class Agent(Structure):
    """The start of rocprofiler_agent_v0_t, which grows at its end."""

    _fields_ = (
        ("size", c_uint64),
        ("id", c_uint64),
        *_words("type cpu_cores_count simd_count mem_banks_count caches_count io_links_count"),
        *_words("cpu_core_id_base simd_id_base max_waves_per_simd lds_size_in_kb gds_size_in_kb num_gws"),
        *_words("wave_front_size num_xcc cu_count array_count num_shader_banks simd_arrays_per_engine"),
        *_words("cu_per_simd_array simd_per_cu max_slots_scratch_cu gfx_target_version"),
        ("vendor_id", c_uint16),
        ("device_id", c_uint16),
        *_words("location_id domain drm_render_minor"),
    )


class CounterInfo(Structure):
    _fields_ = (
        ("id", c_uint64),
        *((name, c_char_p) for name in ("name", "description", "block", "expression")),
        ("flags", c_uint8),
    )


class Record(Structure):
    """One instance of one counter. 0.4 lacks the last field, but its records are not read as an array."""

    _fields_ = (
        ("id", c_uint64),
        ("counter_value", c_double),
        *((name, c_uint64) for name in ("dispatch_id", "user_data", "agent_id")),
    )


class RecordHeader(Structure):
    _fields_ = (("category", c_uint32), ("kind", c_uint32), ("payload", POINTER(Record)))


# The client's id is left alone: its layout changed in 1.0, and its name is optional.
Configure = CFUNCTYPE(c_void_p, c_uint32, c_char_p, c_uint32, c_void_p)
Initialize = CFUNCTYPE(c_int, c_void_p, c_void_p)
OnAgents = CFUNCTYPE(c_int, c_int, POINTER(POINTER(Agent)), c_size_t, c_void_p)
OnCounters = CFUNCTYPE(c_int, c_uint64, POINTER(c_uint64), c_size_t, c_void_p)
SetConfig = CFUNCTYPE(c_int, c_uint64, c_uint64)
OnStart = CFUNCTYPE(None, c_uint64, c_uint64, SetConfig, c_void_p)
OnRecords = CFUNCTYPE(None, c_uint64, c_uint64, POINTER(POINTER(RecordHeader)), c_size_t, c_void_p, c_uint64)


class ConfigureResult(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("initialize", Initialize),
        ("finalize", c_void_p),
        ("tool_data", c_void_p),
    )


_ID = POINTER(c_uint64)
# By the newest name, after `rocprofiler_`. Each returns a status.
CALLS: dict[str, tuple[Any, ...]] = {
    "get_version": (POINTER(c_uint32),) * 3,
    "force_configure": (Configure,),
    "query_available_agents": (c_int, OnAgents, c_size_t, c_void_p),
    "create_context": (_ID,),
    "start_context": (c_uint64,),
    "stop_context": (c_uint64,),
    "create_buffer": (c_uint64, c_size_t, c_size_t, c_int, OnRecords, c_void_p, _ID),
    "flush_buffer": (c_uint64,),
    "iterate_agent_supported_counters": (c_uint64, OnCounters, c_void_p),
    "query_counter_info": (c_uint64, c_int, c_void_p),
    "query_record_counter_id": (c_uint64, _ID),
    "create_counter_config": (c_uint64, _ID, c_size_t, _ID),
    "configure_device_counting_service": (c_uint64, c_uint64, c_uint64, OnStart, c_void_p),
    "sample_device_counting_service": (c_uint64, c_uint64, c_int, POINTER(Record), POINTER(c_size_t)),
}
OLDER_NAMES = {
    "create_counter_config": "create_profile_config",
    "configure_device_counting_service": "configure_agent_profile_counting_service",
    "sample_device_counting_service": "sample_agent_profile_counting_service",
}
# Before this release the records come through a buffer. Sampling is still given its last two arguments, as
# nulls: some builds of 0.5 have them, and the others never look.
RETURNS_RECORDS_FROM = (0, 6)
