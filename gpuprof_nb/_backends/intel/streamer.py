"""One open metric streamer, from the activation of its group to the release of its context."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from ctypes import byref, c_size_t, c_uint32, c_void_p
from typing import NamedTuple

import numpy as np

from gpuprof_nb._backends.intel import abi
from gpuprof_nb._backends.intel.abi import Result
from gpuprof_nb._backends.intel.clock import ReportClock
from gpuprof_nb._backends.intel.decoding import TYPED_VALUE, Decoder
from gpuprof_nb._backends.intel.groups import Group
from gpuprof_nb._backends.intel.loader import CallError, CoreDevice, LevelZero
from gpuprof_nb._backends.protocols import UnavailableError

PERIOD_NS = 100_000
# The driver makes its buffer twice this many reports, and may refuse too many.
_BUFFERED_REPORTS = (32_768, 8192, 2048)
_REPORTS_A_READ = 4096
_MOST_READS = 32  # at a time, so that a reader that has fallen behind can still be stopped
_SLACK_NS = 20_000_000


class Piece(NamedTuple):
    """The outcome of one read, on the host's clock."""

    times: np.ndarray
    values: np.ndarray
    gaps: np.ndarray  # the start and end of each time that has no row
    warned_at_ns: int | None  # if the driver said that it dropped data


class Streamer:
    def __init__(self, level_zero: LevelZero, device: CoreDevice, group: Group) -> None:
        self._level_zero, self._device, self.group = level_zero, device, group
        self._clock = ReportClock(level_zero, self._device)
        self._opened_ns = self._clock.now_ns
        with ExitStack() as self._held:
            self._open()
            self._clock.synchronise()
            self._held = self._held.pop_all()
        first_ns = self._clock.now_ns + 2 * self.period_ns  # values need two reports
        self._decoder = Decoder(self.group, self.period_ns, first_ns)
        self.newest_ns = int(self._clock.on_host(np.array(self._opened_ns)))

    def _open(self) -> None:
        call, device = self._level_zero.call, self._device.handle
        context, self._handle = c_void_p(), c_void_p()
        call("zeContextCreate", self._device.driver, byref(abi.ze_context_desc_t()), byref(context))
        self._held.callback(call, "zeContextDestroy", context)
        call("zetContextActivateMetricGroups", context, device, 1, byref(self.group.handle))
        self._held.callback(call, "zetContextActivateMetricGroups", context, device, 0, None)
        for reports in _BUFFERED_REPORTS:
            asked = abi.zet_metric_streamer_desc_t(notifyEveryNReports=reports, samplingPeriod=PERIOD_NS)
            owners = context, device, self.group.handle
            try:
                call("zetMetricStreamerOpen", *owners, byref(asked), None, byref(self._handle))
                break
            except CallError:
                if reports == _BUFFERED_REPORTS[-1]:
                    raise
        self._held.callback(call, "zetMetricStreamerClose", self._handle)
        self.period_ns: int = asked.samplingPeriod
        size = c_size_t()
        call("zetMetricStreamerReadData", self._handle, _REPORTS_A_READ, byref(size), None)
        self._raw = np.empty(size.value, np.uint8)
        if not self.period_ns or not size.value:
            raise UnavailableError("the driver granted no period, or no buffer.")

    def read(self) -> Iterator[Piece]:
        """All that the driver holds."""
        raw = c_void_p(self._raw.ctypes.data)
        for _ in range(_MOST_READS):
            size = c_size_t(len(self._raw))
            status = self._level_zero.call(
                "zetMetricStreamerReadData", self._handle, _REPORTS_A_READ, byref(size), raw
            )
            self._clock.synchronise()
            typed, calculated = self._calculate(raw, size)
            yield self._piece(typed, Result.WARNING_DROPPED_DATA in (status, calculated))
            if size.value < len(self._raw):
                return

    def _calculate(self, raw: c_void_p, size: c_size_t) -> tuple[np.ndarray, int]:
        count, status, width = c_uint32(), 0, self.group.width
        question = self.group.handle, abi.ZET_METRIC_GROUP_CALCULATION_TYPE_METRIC_VALUES, size, raw
        if size.value:
            self._level_zero.call("zetMetricGroupCalculateMetricValues", *question, byref(count), None)
        typed = np.empty(count.value, TYPED_VALUE)
        if count.value:  # which comes back smaller for a stream's first report
            answer = byref(count), c_void_p(typed.ctypes.data)
            status = self._level_zero.call("zetMetricGroupCalculateMetricValues", *question, *answer)
        if count.value % width:
            raise UnavailableError(f"the driver gave {count.value} values for reports of {width}.")
        return typed[: count.value].reshape(-1, width), status

    def _piece(self, typed: np.ndarray, is_warned: bool) -> Piece:
        clock = self._clock
        warned_at_ns = int(clock.on_host(np.array(clock.now_ns))) if is_warned else None
        if not len(typed):
            nothing = np.empty((0, 2), np.int64)
            return Piece(nothing[:, 0], np.empty((0, len(self.group.metrics))), nothing, warned_at_ns)
        ends_ns = clock.unwrap(typed["u8"][:, self.group.time])
        if ends_ns.min() < self._opened_ns - _SLACK_NS or ends_ns.max() > clock.now_ns + _SLACK_NS:
            raise UnavailableError("the reports' times are not on the device's timer.")
        rows = self._decoder.decode(typed, ends_ns)
        # When the fit moves the clock back, rows must still follow each other.
        steps = np.arange(1, len(rows.ends_ns) + 1)
        times, gaps = (
            np.maximum(clock.on_host(rows.ends_ns), self.newest_ns + steps),
            clock.on_host(rows.gaps_ns),
        )
        self.newest_ns = int(max(times.max(initial=self.newest_ns), gaps.max(initial=0)))
        return Piece(times, rows.values, gaps, warned_at_ns)

    def close(self) -> None:
        with suppress(CallError):  # as when the device is lost, which the last read has reported
            self._held.close()
