"""In the worker: loading rocprofiler-sdk, and one counting service for each of its GPU agents."""

import ctypes
from collections.abc import Collection, Iterable
from ctypes import byref, c_size_t, c_uint32, c_uint64
from pathlib import Path
from typing import Any, NamedTuple

from gpuprof_nb._backends.amd.counting import abi
from gpuprof_nb._backends.amd.counting.locking import PERMISSION_CURE
from gpuprof_nb._backends.protocols import UnavailableError

_CURES = {
    "PERMISSION_DENIED": PERMISSION_CURE,
    "CONFIGURATION_LOCKED": "Another profiler, such as rocprofv3, is loaded into every process here.",
    "AGENT_ARCH_NOT_SUPPORTED": "This release has no counters for the chip; a newer ROCm may.",
    "HSA_NOT_LOADED": "The ROCm runtime did not register with it; see that both are of one release.",
}
_RUNTIME = "libhsa-runtime64.so.1"
_BUFFER_BYTES = 2**20


class SdkError(UnavailableError):
    def __init__(self, call: str, status: str) -> None:
        super().__init__(f"rocprofiler-sdk's {call} gave {status}. {_CURES.get(status, '')}".strip())
        self.status = status


class Counter(NamedTuple):
    id: int
    block: str  # the part of the chip that counts it
    expression: str  # of other counters, where it is derived


def _load(candidates: list[str]) -> tuple[ctypes.CDLL, str]:
    faults = []
    for candidate in candidates:
        try:
            # Globally, since the runtime looks for the SDK by symbol.
            return ctypes.CDLL(candidate, ctypes.RTLD_GLOBAL), candidate
        except OSError as error:
            if Path(candidate).is_absolute():
                faults.append(error)
    if faults:
        raise UnavailableError(f"rocprofiler-sdk could not be loaded ({faults[0]}).")
    raise UnavailableError("rocprofiler-sdk was not found. Install it from ROCm, and set ROCM_PATH.")


class Sdk:
    def __init__(self, candidates: list[str]) -> None:
        self._library, self._path = _load(candidates)
        self._calls = {name: self._find(name) for name in abi.CALLS}
        for name, function in self._calls.items():
            function.argtypes = abi.CALLS[name]
        self._status_name = self._find("get_status_name")
        self._status_name.restype = ctypes.c_char_p
        major, minor, patch = c_uint32(), c_uint32(), c_uint32()
        self.call("get_version", byref(major), byref(minor), byref(patch))
        self.version = (major.value, minor.value)
        self.returns_records = self.version >= abi.RETURNS_RECORDS_FROM

    def _find(self, name: str) -> Any:
        for known in (name, abi.OLDER_NAMES.get(name)):
            if function := getattr(self._library, f"rocprofiler_{known}", None):
                return function
        raise UnavailableError(f"{self._path} lacks rocprofiler_{name}.")

    def call(self, name: str, *arguments: Any) -> None:
        # Statuses go by name, since 0.5 renumbered them.
        if status := self._calls[name](*arguments):
            text = (self._status_name(status) or b"status %d" % status).decode()
            raise SdkError(name, text.removeprefix("ROCPROFILER_STATUS_").removeprefix("ERROR_"))

    def open_services(self, render_minors: Collection[int]) -> "dict[int, Service | UnavailableError]":
        """Once in a process. Services can be made only while the SDK initialises, and before the runtime."""
        services: dict[int, Service | UnavailableError] = {}
        faults: list[Exception] = []

        def initialize(*_: object) -> int:
            try:
                for agent in self._gpus():
                    if agent.drm_render_minor in render_minors:
                        try:
                            services[agent.drm_render_minor] = Service(self, agent)
                        except SdkError as error:
                            services[agent.drm_render_minor] = error
            except Exception as error:  # ctypes would only print it
                faults.append(error)
            return 0

        self._tool = abi.ConfigureResult(ctypes.sizeof(abi.ConfigureResult), abi.Initialize(initialize))
        self._configure = abi.Configure(lambda *_: ctypes.addressof(self._tool))
        self.call("force_configure", self._configure)
        if faults:
            raise faults[0]
        self._start_runtime()
        return services

    def _gpus(self) -> list[abi.Agent]:
        agents: list[abi.Agent] = []

        def keep(_version: int, found: Any, count: int, _data: object) -> int:
            agents.extend(abi.Agent.from_buffer_copy(agent.contents) for agent in found[:count])
            return 0

        size = ctypes.sizeof(abi.Agent)
        self.call("query_available_agents", abi.AGENT_INFO_VERSION_0, abi.OnAgents(keep), size, None)
        return [agent for agent in agents if agent.type == abi.AGENT_TYPE_GPU]

    def _start_runtime(self) -> None:
        beside = Path(self._path).with_name(_RUNTIME)
        try:
            runtime = ctypes.CDLL(str(beside) if beside.exists() else _RUNTIME, ctypes.RTLD_GLOBAL)
        except OSError as error:
            raise UnavailableError(f"the ROCm runtime could not be loaded ({error}).") from None
        if status := runtime.hsa_init():
            raise UnavailableError(
                f"the ROCm runtime did not start (hsa_init gave {status:#x}). It must be allowed to open "
                "/dev/kfd and /dev/dri: join the `render` group, or give Docker `--device` for each."
            )


class Service:
    def __init__(self, sdk: Sdk, agent: abi.Agent) -> None:
        self.agent = agent
        self.sdk = sdk
        self._context, self._buffer, self._config = c_uint64(), c_uint64(), 0
        self._refusal = 0
        self._array = (abi.Record * 256)()
        self._flushed: dict[int, float] = {}
        # The SDK keeps these two, so they must live as long as it does.
        self._on_start, self._on_records = abi.OnStart(self._set_config), abi.OnRecords(self._keep)
        sdk.call("create_context", byref(self._context))
        if not sdk.returns_records:
            sizes = (_BUFFER_BYTES, _BUFFER_BYTES // 2, abi.BUFFER_POLICY_LOSSLESS)
            sdk.call("create_buffer", self._context, *sizes, self._on_records, None, byref(self._buffer))
        sdk.call(
            "configure_device_counting_service", self._context, self._buffer, agent.id, self._on_start, None
        )

    def counters(self) -> dict[str, Counter]:
        ids: list[int] = []

        def keep(_agent: int, found: Any, count: int, _data: object) -> int:
            ids.extend(found[:count])
            return 0

        self.sdk.call("iterate_agent_supported_counters", self.agent.id, abi.OnCounters(keep), None)
        return dict(map(self._describe, ids))

    def _describe(self, counter_id: int) -> tuple[str, Counter]:
        info = abi.CounterInfo()
        self.sdk.call("query_counter_info", counter_id, abi.COUNTER_INFO_VERSION_0, byref(info))
        name, block, expression = (
            (text or b"").decode() for text in (info.name, info.block, info.expression)
        )
        return name, Counter(counter_id, block, expression)

    def counter_of(self, record_id: int) -> str:
        counter_id = c_uint64()
        self.sdk.call("query_record_counter_id", record_id, byref(counter_id))
        return self._describe(counter_id.value)[0]

    def choose(self, counters: Iterable[Counter]) -> None:
        """What `start` will count. A refusal leaves the last choice standing."""
        ids = [counter.id for counter in counters]
        config = c_uint64()  # any but zero would be extended
        array = (c_uint64 * len(ids))(*ids)
        self.sdk.call("create_counter_config", self.agent.id, array, len(ids), byref(config))
        self._config = config.value

    def _set_config(self, context: int, _agent: int, set_config: Any, _data: object) -> None:
        self._refusal = set_config(context, self._config)

    def start(self) -> None:
        self.sdk.call("start_context", self._context)
        if self._refusal:
            raise UnavailableError(f"rocprofiler-sdk refused the chosen counters (status {self._refusal}).")

    def stop(self) -> None:
        self.sdk.call("stop_context", self._context)

    def sample(self) -> dict[int, float]:
        """By record id: what each instance of each counter has counted since the start."""
        sample = ("sample_device_counting_service", self._context, 0, abi.COUNTER_FLAG_NONE)
        if not self.sdk.returns_records:
            self._flushed = {}
            self.sdk.call(*sample, None, None)
            self.sdk.call("flush_buffer", self._buffer)
            return self._flushed
        count = c_size_t(len(self._array))
        try:
            self.sdk.call(*sample, self._array, byref(count))
        except SdkError as error:
            if error.status != "OUT_OF_RESOURCES" or count.value <= len(self._array):
                raise
            self._array = (abi.Record * count.value)()
            self.sdk.call(*sample, self._array, byref(count))
        return {record.id: record.counter_value for record in self._array[: count.value]}

    def _keep(self, _context: int, _buffer: int, headers: Any, count: int, *_: object) -> None:
        for header in (pointer.contents for pointer in headers[:count]):
            if (header.category, header.kind) == (abi.BUFFER_CATEGORY_COUNTERS, abi.COUNTER_RECORD_VALUE):
                record = header.payload.contents
                self._flushed[record.id] = record.counter_value
