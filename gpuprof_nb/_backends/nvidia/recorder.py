"""On the consumer: from what the collector has gathered to a batch."""

import time

import numpy as np

from gpuprof_nb._backends.nvidia.call_kinds import MAKE_WORK, SYNCS, Role
from gpuprof_nb._backends.nvidia.collector import UNKNOWN
from gpuprof_nb._backends.nvidia.cupti import CUDA_12_4, CUDA_12_6, CUDA_13_1, CUDA_13_1_1, CuptiError
from gpuprof_nb._backends.nvidia.graphs import GraphPairing
from gpuprof_nb._backends.nvidia.matching import NO_CALL, Matcher, Settled
from gpuprof_nb._backends.nvidia.overheads import write_overheads
from gpuprof_nb._backends.nvidia.past import PAST
from gpuprof_nb._backends.nvidia.rows import RowWriter
from gpuprof_nb._backends.nvidia.sites import Sites
from gpuprof_nb._backends.nvidia.stalls import Stalls
from gpuprof_nb._backends.nvidia.subscription import Subscription
from gpuprof_nb._backends.nvidia.timing import Timing
from gpuprof_nb._model.records import MISSING, Site, Unfinished
from gpuprof_nb._model.units import format_count
from gpuprof_nb._store.batch import Batch, Catalog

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
_STAYS = "CUPTI stays attached, which can slow later CUDA calls"
_OTHER_CLOCK = (
    "The first CUDA commands have NA times: an earlier profiler had left CUPTI on a clock of its own."
)
_ZEROED = "Before CUDA 13.1, CUPTI can lose times once another profiler has run. Restart the kernel."
_SLIPPED = "A node of a CUDA graph did not run each time, so it may have the line of an earlier launch."
_FIXED = " CUDA 13.1 Update 1 fixes that."
_UNPAIRED = (
    "Some nodes of CUDA graphs have no line, region or enqueue time: CUPTI did not tie them to a launch."
)


def _any_work(calls: np.ndarray) -> bool:
    return bool(np.isin(calls["role"], (*MAKE_WORK, Role.BEGIN_CAPTURE)).any())


class Recorder:
    def __init__(self, subscription: Subscription, catalog: Catalog) -> None:
        self._subscription = subscription
        self._collector = subscription.collector
        self._sites = Sites(self._collector, catalog)
        self._matcher = Matcher()
        self._version = subscription.cupti.version
        self._catalog, stalls = catalog, Stalls(is_reported=self._version >= CUDA_12_4)
        self._writer = RowWriter(self._sites, catalog, stalls, subscription.cupti)
        self._timing = Timing(subscription)
        self._graphs = GraphPairing()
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
        work = self._collector.take_work()
        calls = self._collector.take_calls()  # after the work, so that a record seldom lacks its call
        self._timing.convert(work)
        PAST.has_graphs |= bool(np.isin(calls["role"], (Role.GRAPH, Role.BEGIN_CAPTURE)).any())
        if PAST.has_graphs and self._has_wrong_graph_ids():
            work = self._graphs.paired(calls, work, forced)
        PAST.has_unified_memory |= bool(
            np.isin(calls["role"], (Role.ALLOCATE_MANAGED, Role.USE_MANAGED)).any()
        )
        self._matcher.add(calls, write_overheads(work, self._sites, self._catalog, batch))
        missing_before = self._matcher.launches_without_record
        settled = self._matcher.settle(complete_before_ns, everything=forced)
        if len(settled.calls) or len(settled.work):
            self._timing.align(settled)
            self._writer.write(settled, batch)
            self._describe_devices(settled, batch)
        ahead, first = self._matcher.overtake(time.perf_counter_ns(), self._catalog.take_ids)
        if len(ahead.work) or first < len(ahead.calls):
            self._timing.align(ahead)
            self._writer.write_ahead(ahead, first, batch)
            self._describe_devices(ahead, batch)
        if not forced:
            self._subscription.migrations.start_if_wanted(is_late=True)
        untimed = bool((settled.work["end_ns"] == MISSING).any())
        in_doubt = untimed or self._matcher.launches_without_record > missing_before
        self._was_busy = (
            in_doubt or bool(self._matcher.captures) if forced else self._was_busy or _any_work(calls)
        )
        batch.unfinished = self._unfinished()
        self._count_losses(batch, forced)
        self._add_notes(batch, calls, settled, forced)
        return batch

    def _describe_devices(self, settled: Settled, batch: Batch) -> None:
        for device in np.unique(settled.work["device"]).tolist():
            label, name = self._sites.device(device)
            batch.device_names[label] = name
            batch.clock_uncertainty_ns[label] = self._timing.uncertainty_ns(device)

    def _has_wrong_graph_ids(self) -> bool:
        """CUPTI's release notes say so of each profile after a process's first."""
        return self._version < CUDA_13_1_1 and (PAST.subscriptions > 1 or PAST.has_other_profiler)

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
        dropped = self._dropped_by_cupti + usage["overwritten_records"] + usage["senseless_records"]
        # A launch whose record was dropped is missing too. Until the end, a missing one may yet come.
        lost = max(dropped, self._matcher.launches_without_record if final else 0, self._reported_lost)
        unlogged = usage["unlogged_calls"]  # their work is kept, but which of them were waits is not known
        batch.lost = {"commands": lost - self._reported_lost, "waits": unlogged - self._reported_unlogged}
        if batch.lost["commands"] and lost > dropped:
            batch.notes.append(f"CUPTI gave no record of {format_count(lost - dropped, 'kernel')} launched.")
        elif any(batch.lost.values()) and not usage["senseless_records"]:
            batch.notes.append(_OVERFLOW)
        self._reported_lost, self._reported_unlogged = lost, unlogged
        if status := usage["fatal_error"]:
            batch.unseen.append(
                f"CUPTI failed and stopped tracing ({self._subscription.cupti.status_name(status)})."
            )
        if usage["senseless_records"]:
            batch.unseen.append(
                f"Records of CUPTI {self._version} made no sense, and were left out. Update gpuprof_nb."
            )
        if usage["unreadable_buffers"]:
            batch.unseen.append("CUPTI could not read some of its own records.")

    def _add_notes(self, batch: Batch, calls: np.ndarray, settled: Settled, final: bool) -> None:
        if failed := calls["result"][np.isin(calls["role"], SYNCS) & (calls["result"] != 0)].tolist():
            batch.notes.append(f"A wait for a CUDA device failed with error {failed[0]}.")
        if (settled.work["end_ns"] == MISSING).any():
            batch.notes.append(_OTHER_CLOCK if self._timing.met_other_clock else _UNTIMED)
            if PAST.has_our_clock and CUDA_12_6 <= self._version < CUDA_13_1:
                batch.notes.append(_ZEROED)
        if settled.work["graph"][settled.call_of_work == NO_CALL].any():
            batch.notes.append(_UNPAIRED + _FIXED * self._has_wrong_graph_ids())
        if final and self._graphs.may_have_slipped():
            batch.notes.append(_SLIPPED + _FIXED)
        if batch.commands and self._subscription.cupti.is_unknown:
            batch.notes.append(
                f"CUPTI {self._version} is newer than we know. Its records were checked for sense."
            )
        if batch.commands and self._sites.has_inferred:
            batch.notes.append(_INFERRED)
        if batch.commands:
            batch.notes += self._collector.notes
        batch.notes += self._subscription.migrations.notes(final)
        if final and (reason := PAST.why_not_finalise(self._version)):
            batch.notes.append(f"{_STAYS}: {reason}.")
        elif final and self._was_busy:
            batch.notes.append(f"{_STAYS}: the device was not idle at the end.")
