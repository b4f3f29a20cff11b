"""On the consumer: from what the collector has gathered to a batch."""

import time

import numpy as np

from gpuprof_nb._backends.nvidia.call_kinds import MAKE_WORK, SYNCS, Role
from gpuprof_nb._backends.nvidia.collector import UNKNOWN
from gpuprof_nb._backends.nvidia.cupti import CuptiError
from gpuprof_nb._backends.nvidia.matching import Matcher
from gpuprof_nb._backends.nvidia.rows import RowWriter
from gpuprof_nb._backends.nvidia.sites import Sites
from gpuprof_nb._backends.nvidia.subscription import Subscription
from gpuprof_nb._capture.clock import ClockFit
from gpuprof_nb._model.records import MISSING, Site, Unfinished
from gpuprof_nb._model.units import format_count
from gpuprof_nb._store.batch import Batch, Catalog

_CLOCK_SLACK_NS = 10**9
_LONG_CALL_NS = 1_000_000

_INFERRED = (
    "Some CUDA commands came from a library's own threads, as PyTorch's backward pass does. Their line and "
    "region are inferred: those of the latest CUDA call from your code."
)
_UNTIMED = (
    "Some CUDA commands have NA times: they had not finished by the end, the device failed, or CUPTI had no "
    "device memory to time them in."
)
_OVERFLOW = "CUDA records were dropped while the process was too busy to read them."
_STAYS = "CUPTI stays attached, which can slow CUDA calls until a later profile ends or the kernel restarts"


def _any_work(calls: np.ndarray) -> bool:
    return bool(np.isin(calls["role"], (*MAKE_WORK, Role.BEGIN_CAPTURE)).any())


class Recorder:
    def __init__(self, subscription: Subscription, catalog: Catalog) -> None:
        self._subscription = subscription
        self._collector = subscription.collector
        self._began_ns = time.perf_counter_ns()
        self._sites = Sites(self._collector, catalog)
        self._matcher = Matcher()
        self._writer = RowWriter(self._sites, catalog)
        self._clock = ClockFit()
        self._dropped_by_cupti = self._reported_lost = self._reported_unlogged = 0
        self._was_busy = True

    def unreported(self, before_ns: int) -> int:
        return int((self._matcher.open_work()["start_ns"] < before_ns).sum())

    def is_quiet(self) -> bool:
        """Whether the device was idle at the last forced read, and no thread has given it work since."""
        return not (self._was_busy or _any_work(self._collector.take_calls()) or len(self._collector.waits()))

    def read(self, forced: bool) -> Batch:
        """`forced` takes unfinished work too, which then never gets its times."""
        batch = Batch(late=True)
        try:
            complete_before_ns = self._subscription.flush(forced)
        except CuptiError as error:
            complete_before_ns = time.perf_counter_ns()
            batch.unseen.append(f"CUDA records could not be collected: {error}")
        work = self._on_host_clock(self._collector.take_work())
        calls = self._collector.take_calls()  # after the work, so that a record seldom lacks its call
        self._matcher.add(calls, work)
        missing_before = self._matcher.launches_without_record
        settled = self._matcher.settle(complete_before_ns, everything=forced)
        if len(settled.calls) or len(settled.work):
            self._writer.write(settled, batch)
            batch.device_names = dict(map(self._sites.device, np.unique(settled.work["device"]).tolist()))
        untimed = bool((settled.work["end_ns"] == MISSING).any())
        in_doubt = untimed or self._matcher.launches_without_record > missing_before
        self._was_busy = (
            in_doubt or bool(self._matcher.captures) if forced else self._was_busy or _any_work(calls)
        )
        batch.unfinished = self._unfinished()
        self._count_losses(batch, forced)
        self._add_notes(batch, calls, untimed, forced)
        return batch

    def _on_host_clock(self, work: np.ndarray) -> np.ndarray:
        if len(work):
            reads = np.array(
                [(time.perf_counter_ns(), time.time_ns(), time.perf_counter_ns()) for _ in range(3)]
            )
            now_ns = int(reads[-1, 2])
            self._clock.observe(reads[:, 0], reads[:, 1], reads[:, 2], now_ns)
            start, end = work["start_ns"] + self._clock.offset_ns, work["end_ns"] + self._clock.offset_ns
            # Zeros stand for no time. So does anything else that cannot be.
            known = (
                (self._began_ns - _CLOCK_SLACK_NS < start) & (start <= end) & (end < now_ns + _CLOCK_SLACK_NS)
            )
            work["start_ns"], work["end_ns"] = np.where(known, start, MISSING), np.where(known, end, MISSING)
        return work

    def _unfinished(self) -> list[Unfinished]:
        calls = self._matcher.open_work()
        devices, firsts = np.unique(calls["device"], return_index=True)
        # A command's name and stream come only with its record.
        unfinished = [
            Unfinished(Site(None, None, None, device=self._sites.device(device)[0]), since_ns)
            for device, since_ns in zip(devices.tolist(), calls["start_ns"][firsts].tolist(), strict=True)
            if device != UNKNOWN
        ]
        waits = self._collector.waits()
        for wait in waits[waits["start_ns"] < time.perf_counter_ns() - _LONG_CALL_NS]:
            unfinished.append(Unfinished(self._sites.caller(int(wait["caller"])), int(wait["start_ns"])))
        return unfinished

    def _count_losses(self, batch: Batch, final: bool) -> None:
        usage = self._collector.usage()
        self._dropped_by_cupti += self._subscription.take_dropped()
        dropped = self._dropped_by_cupti + usage["overwritten_records"]
        # A launch whose record was dropped is missing too. Until the end, a missing one may yet come.
        lost = max(dropped, self._matcher.launches_without_record if final else 0, self._reported_lost)
        unlogged = usage["unlogged_calls"]  # their work is kept, but which of them were waits is not known
        batch.lost = {"commands": lost - self._reported_lost, "waits": unlogged - self._reported_unlogged}
        if batch.lost["commands"] and lost > dropped:
            batch.notes.append(f"CUPTI gave no record of {format_count(lost - dropped, 'kernel')} launched.")
        elif any(batch.lost.values()):
            batch.notes.append(_OVERFLOW)
        self._reported_lost, self._reported_unlogged = lost, unlogged
        if status := usage["fatal_error"]:
            batch.unseen.append(
                f"CUPTI failed and stopped tracing ({self._subscription.cupti.status_name(status)})."
            )
        if usage["unreadable_buffers"]:
            batch.unseen.append("CUPTI could not read some of its own records.")

    def _add_notes(self, batch: Batch, calls: np.ndarray, untimed: bool, final: bool) -> None:
        if failed := calls["result"][np.isin(calls["role"], SYNCS) & (calls["result"] != 0)].tolist():
            batch.notes.append(f"A wait for a CUDA device failed with error {failed[0]}.")
        if untimed:
            batch.notes.append(_UNTIMED)
        if batch.commands and self._sites.has_inferred:
            batch.notes.append(_INFERRED)
        if batch.commands:
            batch.notes += self._collector.notes
        if final and not self._subscription.can_detach:
            batch.notes.append(
                "CUPTI before CUDA 12.6 cannot be detached safely, so CUDA calls may stay slower."
            )
        elif final and self._was_busy:
            batch.notes.append(f"{_STAYS}: the device was not idle at the end.")
