"""Level Zero's structures and constants, under the names of its headers, so that a test can compare them."""

from ctypes import Structure, c_char, c_double, c_int32, c_uint8, c_uint32, c_uint64, c_void_p
from enum import IntEnum
from typing import Any, ClassVar

ZE_INIT_FLAG_GPU_ONLY = 1
ZE_DEVICE_TYPE_GPU = 1
ZE_DEVICE_PROPERTY_FLAG_INTEGRATED = 1
ZET_METRIC_GROUP_SAMPLING_TYPE_FLAG_TIME_BASED = 2
ZET_METRIC_GROUP_CALCULATION_TYPE_METRIC_VALUES = 0
ZET_METRIC_TYPE_DURATION, ZET_METRIC_TYPE_EVENT, ZET_METRIC_TYPE_EVENT_WITH_RANGE = 0, 1, 2
ZET_METRIC_TYPE_THROUGHPUT, ZET_METRIC_TYPE_TIMESTAMP, ZET_METRIC_TYPE_RATIO = 3, 4, 6
ZET_VALUE_TYPE_UINT32, ZET_VALUE_TYPE_UINT64 = 0, 1
ZET_VALUE_TYPE_FLOAT32, ZET_VALUE_TYPE_FLOAT64, ZET_VALUE_TYPE_BOOL8 = 2, 3, 4
ZES_POWER_DOMAIN_UNKNOWN, ZES_POWER_DOMAIN_CARD = 0, 1
ZES_POWER_DOMAIN_PACKAGE, ZES_POWER_DOMAIN_STACK = 2, 3
ZES_FREQ_DOMAIN_GPU = 0
ZES_MEM_LOC_DEVICE = 1
ZES_TEMP_SENSORS_GLOBAL, ZES_TEMP_SENSORS_GPU = 0, 1


class Result(IntEnum):
    """Each after `ZE_RESULT_`."""

    SUCCESS = 0
    NOT_READY = 1
    ERROR_DEVICE_LOST = 0x70000001
    ERROR_OUT_OF_HOST_MEMORY = 0x70000002
    ERROR_OUT_OF_DEVICE_MEMORY = 0x70000003
    ERROR_INSUFFICIENT_PERMISSIONS = 0x70010000
    ERROR_NOT_AVAILABLE = 0x70010001
    ERROR_DEPENDENCY_UNAVAILABLE = 0x70020000
    WARNING_DROPPED_DATA = 0x70020001
    ERROR_UNINITIALIZED = 0x78000001
    ERROR_UNSUPPORTED_VERSION = 0x78000002
    ERROR_UNSUPPORTED_FEATURE = 0x78000003
    ERROR_INVALID_ARGUMENT = 0x78000004
    ERROR_HANDLE_OBJECT_IN_USE = 0x78000006
    ERROR_INVALID_SIZE = 0x78000008
    ERROR_UNKNOWN = 0x7FFFFFFE


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


_HEAD: list[tuple[str, Any]] = [("stype", c_int32), ("pNext", c_void_p)]
_PLACE: list[tuple[str, Any]] = [("onSubdevice", c_uint8), ("subdeviceId", c_uint32)]
_TEXT = c_char * 256


class Typed(Structure):
    """A structure that begins with its own type."""

    STYPE: ClassVar[tuple[str, int]]

    def __init__(self, **values: Any) -> None:
        super().__init__(stype=self.STYPE[1], **values)


class ze_driver_properties_t(Typed):
    STYPE = "ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES", 0x1
    _fields_ = (*_HEAD, ("uuid", c_uint8 * 16), ("driverVersion", c_uint32))


class ze_device_properties_t(Typed):
    STYPE = "ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2", 0x20006  # which has timerResolution in ticks a second
    _fields_ = (
        *_HEAD,
        ("type", c_int32),
        *_fields(c_uint32, "vendorId deviceId flags subdeviceId coreClockRate"),
        ("maxMemAllocSize", c_uint64),
        *_fields(c_uint32, "maxHardwareContexts maxCommandQueuePriority numThreadsPerEU physicalEUSimdWidth"),
        *_fields(c_uint32, "numEUsPerSubslice numSubslicesPerSlice numSlices"),
        ("timerResolution", c_uint64),
        *_fields(c_uint32, "timestampValidBits kernelTimestampValidBits"),
        ("uuid", c_uint8 * 16),
        ("name", _TEXT),
    )


class ze_context_desc_t(Typed):
    STYPE = "ZE_STRUCTURE_TYPE_CONTEXT_DESC", 0xD
    _fields_ = (*_HEAD, ("flags", c_uint32))


class zet_metric_group_properties_t(Typed):
    STYPE = "ZET_STRUCTURE_TYPE_METRIC_GROUP_PROPERTIES", 0x1
    _fields_ = (
        *_HEAD,
        *_fields(_TEXT, "name description"),
        *_fields(c_uint32, "samplingType domain metricCount"),
    )


class zet_metric_properties_t(Typed):
    STYPE = "ZET_STRUCTURE_TYPE_METRIC_PROPERTIES", 0x2
    _fields_ = (
        *_HEAD,
        *_fields(_TEXT, "name description component"),
        ("tierNumber", c_uint32),
        *_fields(c_int32, "metricType resultType"),
        ("resultUnits", _TEXT),
    )


class zet_metric_streamer_desc_t(Typed):
    STYPE = "ZET_STRUCTURE_TYPE_METRIC_STREAMER_DESC", 0x3
    _fields_ = (*_HEAD, *_fields(c_uint32, "notifyEveryNReports samplingPeriod"))


class zet_typed_value_t(Structure):
    _fields_ = (("type", c_int32), ("value", c_uint64))  # a union, whose members `decoding` tells apart


class zes_device_properties_t(Typed):
    STYPE = "ZES_STRUCTURE_TYPE_DEVICE_PROPERTIES", 0x1
    _fields_ = (
        *_HEAD,
        ("core", ze_device_properties_t),
        ("numSubdevices", c_uint32),
        *_fields(c_char * 64, "serialNumber boardNumber brandName modelName vendorName driverVersion"),
    )


class zes_power_properties_t(Typed):
    STYPE = "ZES_STRUCTURE_TYPE_POWER_PROPERTIES", 0xD
    _fields_ = (
        *_HEAD,
        *_PLACE,
        *_fields(c_uint8, "canControl isEnergyThresholdSupported"),
        *_fields(c_int32, "defaultLimit minLimit maxLimit"),
    )


class zes_power_ext_properties_t(Typed):
    STYPE = "ZES_STRUCTURE_TYPE_POWER_EXT_PROPERTIES", 0x28
    _fields_ = (*_HEAD, ("domain", c_int32), ("defaultLimit", c_void_p))


class zes_power_energy_counter_t(Structure):
    _fields_ = (("energy", c_uint64), ("timestamp", c_uint64))  # µJ and µs


class zes_freq_properties_t(Typed):
    STYPE = "ZES_STRUCTURE_TYPE_FREQ_PROPERTIES", 0x9
    _fields_ = (
        *_HEAD,
        ("type", c_int32),
        *_PLACE,
        *_fields(c_uint8, "canControl isThrottleEventSupported"),
        *_fields(c_double, "min max"),
    )


class zes_freq_state_t(Typed):
    STYPE = "ZES_STRUCTURE_TYPE_FREQ_STATE", 0x1B
    _fields_ = (
        *_HEAD,
        *_fields(c_double, "currentVoltage request tdp efficient actual"),
        ("throttleReasons", c_uint32),
    )


class zes_mem_properties_t(Typed):
    STYPE = "ZES_STRUCTURE_TYPE_MEM_PROPERTIES", 0xB
    _fields_ = (
        *_HEAD,
        ("type", c_int32),
        *_PLACE,
        ("location", c_int32),
        ("physicalSize", c_uint64),
        *_fields(c_int32, "busWidth numChannels"),
    )


class zes_mem_state_t(Typed):
    STYPE = "ZES_STRUCTURE_TYPE_MEM_STATE", 0x1E
    _fields_ = (*_HEAD, ("health", c_int32), *_fields(c_uint64, "free size"))


class zes_temp_properties_t(Typed):
    STYPE = "ZES_STRUCTURE_TYPE_TEMP_PROPERTIES", 0x14
    _fields_ = (
        *_HEAD,
        ("type", c_int32),
        *_PLACE,
        ("maxTemperature", c_double),
        *_fields(c_uint8, "isCriticalTempSupported isThreshold1Supported isThreshold2Supported"),
    )
