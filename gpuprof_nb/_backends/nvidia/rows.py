"""Settled calls and their work, as rows of commands, waits and dependencies."""

from collections import defaultdict
from functools import cache

import numpy as np

from gpuprof_nb._backends.nvidia.allocations import Allocations
from gpuprof_nb._backends.nvidia.call_kinds import SYNCS, Role
from gpuprof_nb._backends.nvidia.collector import UNKNOWN
from gpuprof_nb._backends.nvidia.cupti import Cupti
from gpuprof_nb._backends.nvidia.matching import NO_CALL, Settled, first_records
from gpuprof_nb._backends.nvidia.sites import TO_DEVICE, TO_HOST, Sites, is_pageable
from gpuprof_nb._backends.nvidia.stalls import Stall, Stalls
from gpuprof_nb._capture.stream_order import Command, Run, StreamOrder
from gpuprof_nb._model.calls import SKEW_NS, SLOW_LAUNCH_NS, has_got_going
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._store.batch import Batch, Catalog

_ORDERING = (*SYNCS, Role.FREE, Role.GRAPH, Role.RECORD, Role.STREAM_WAIT)
LOADING = (4 << 16, 5 << 16)  # the overheads of a launch that first loads its module or function
Runs = defaultdict[int, list[Run]]


def _of_calls(values: np.ndarray, rows: np.ndarray, absent: int) -> np.ndarray:
    return np.asarray(np.append(values, absent)[rows])  # NO_CALL picks the last


class RowWriter:
    """Python runs once for each call that synchronises; launches go through NumPy."""

    def __init__(self, sites: Sites, catalog: Catalog, stalls: Stalls, cupti: Cupti) -> None:
        self._allocations = Allocations(sites)
        self._function = cache(lambda number: catalog.points.code(cupti.function_name(number) or "call"))
        self._stalls = stalls
        self._sites = sites
        self._catalog = catalog
        self._order = StreamOrder()

    def write(self, settled: Settled, batch: Batch) -> None:
        calls, work, rows, *_ = settled
        is_wait = np.isin(calls["role"], (*SYNCS, Role.FREE))
        is_wait[rows[self._blocked(settled)]] = True
        stalls = {row: stall for row, stall in self._stalls.find(settled).items() if not is_wait[row]}
        is_wait[list(stalls)] = True
        ids, wait_ids = self._number(settled, is_wait)
        fallback_callers = self._sites.fallback_callers(calls["caller"])
        is_new = work["id"] == MISSING
        self._add_commands(calls, fallback_callers, work[is_new], rows[is_new], ids[is_new], batch)
        self._allocations.write(calls, fallback_callers, batch)

        self._stalls.number(ids)
        waited = self._follow(settled, ids, wait_ids, is_wait, stalls)
        is_slow = calls["end_ns"] - calls["start_ns"] >= SLOW_LAUNCH_NS
        is_slow[waited] = False
        slow, firsts = np.unique(rows, return_index=True)
        slow, firsts = (own[_of_calls(is_slow, slow, False)] for own in (slow, firsts))
        names = list(map(self._function, calls["function"][slow].tolist()))
        batch.slow_launches.extend(ids[firsts], names, calls["end_ns"][slow])
        waited = waited[(calls["id"][waited] == MISSING) | ~np.isin(calls["role"][waited], SYNCS)]
        spans = calls[["start_ns", "end_ns"]].copy()
        spans[list(stalls)] = [stall[:2] for stall in stalls.values()]
        loads, lazy = (
            np.flatnonzero(calls["role"] == Role.LOAD),
            np.isin(settled.overheads["overhead"], LOADING),
        )
        for table, chosen, first, times in (
            (batch.waits, waited, [wait_ids[waited]], spans[waited]),
            (batch.compilations, loads, [], spans[loads]),
            (batch.compilations, settled.call_of_overhead[lazy], [], settled.overheads[lazy]),
        ):
            places = self._sites.codes(calls["caller"][chosen], fallback_callers[chosen])
            table.extend(*first, places, times["start_ns"], times["end_ns"])
        batch.dependencies.extend(*np.array(self._order.take_pairs(), np.int64).reshape(-1, 2).T)

    def write_ahead(self, ahead: Settled, first: int, batch: Batch) -> None:
        """What `Matcher.overtake` gives. Its dependencies come once it has settled."""
        calls, work, rows, *_ = ahead
        fallback_callers = self._sites.fallback_callers(calls["caller"], comes_again=True)
        self._add_commands(calls, fallback_callers, work, rows, work["id"], batch)
        syncs = first + np.flatnonzero(np.isin(calls["role"][first:], SYNCS))
        places = self._sites.codes(calls["caller"][syncs], fallback_callers[syncs])
        batch.waits.extend(calls["id"][syncs] + 1, places, calls["start_ns"][syncs], calls["end_ns"][syncs])

    def _number(self, settled: Settled, is_wait: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For the work, and for each call as a wait. Ids follow the calls, and a wait its call's work."""
        calls, work, rows, *_ = settled
        ids, has_ids = work["id"].copy(), calls["id"] != MISSING
        if has_ids.any():
            firsts = first_records(work, rows, calls)
            ids[firsts] = calls["id"][rows[firsts]]
        rows, is_wait = rows[lacks := ids == MISSING], is_wait & ~has_ids
        waits_before: np.ndarray = np.cumsum(is_wait) - is_wait
        first_id = self._catalog.take_ids(len(rows) + int(is_wait.sum())).start
        ids[lacks] = first_id + np.arange(len(rows)) + _of_calls(waits_before, rows, 0)
        wait_ids = first_id + np.searchsorted(rows, np.arange(len(calls)), "right") + waits_before
        return ids, np.where(has_ids, calls["id"] + 1, wait_ids)

    def _add_commands(
        self,
        calls: np.ndarray,
        fallback_callers: np.ndarray,
        work: np.ndarray,
        rows: np.ndarray,
        ids: np.ndarray,
        batch: Batch,
    ) -> None:
        sites = self._sites.codes(
            _of_calls(calls["caller"], rows, 0), _of_calls(fallback_callers, rows, 0), work["shape"]
        )
        enqueued = _of_calls(calls["start_ns"], rows, MISSING)
        batch.commands.extend(ids, sites, enqueued, work["bytes"], np.full(len(ids), MISSING))
        batch.timings.extend(ids, work["start_ns"], work["end_ns"])

    def _blocked(self, settled: Settled) -> np.ndarray:
        """Which work is a copy that its call waited for, as even an asynchronous one of pageable memory."""
        calls, work, rows, *_ = settled
        roles, called, returned = (_of_calls(calls[name], rows, 0) for name in ("role", "start_ns", "end_ns"))
        numbers, of_work = np.unique(work["shape"], return_inverse=True)
        shapes = [self._sites.shape(number) for number in numbers.tolist()]
        facts = [(one.direction in TO_HOST, one.direction in TO_DEVICE, is_pageable(one)) for one in shapes]
        to_host, to_device, pageable = np.array(facts, bool).reshape(-1, 3)[of_work].T
        blocking, staged = roles == Role.COPY, (roles == Role.COPY_ASYNC) & pageable
        got_going = has_got_going(called, returned, work["start_ns"])
        return np.asarray(
            (blocking | staged) & (to_host | (to_device & got_going & (work["end_ns"] != MISSING)))
        )

    def _follow(
        self,
        settled: Settled,
        ids: np.ndarray,
        wait_ids: np.ndarray,
        is_wait: np.ndarray,
        stalls: dict[int, Stall],
    ) -> np.ndarray:
        """Finds the dependencies. Returns the calls that were waits."""
        calls, order = settled.calls, self._order
        is_step = is_wait | np.isin(calls["role"], _ORDERING)
        steps = np.flatnonzero(is_step)
        runs, waited = self._runs(settled, ids, is_step), []
        for number, (row, call, own_id) in enumerate(
            zip(steps.tolist(), calls[steps].tolist(), wait_ids[steps].tolist(), strict=True)
        ):
            role, start_ns, end_ns, _, caller, device, queue, event, *_ = call
            own = runs[2 * number + 1]
            for run in runs[2 * number] + ([] if role == Role.GRAPH else own):
                order.enqueue(*run)
            # A stream of another context than the caller's comes without its device.
            stream = order.find(device, queue) if device == UNKNOWN else (device, queue)
            awaited = None
            if role == Role.GRAPH:
                order.enqueue_graph(stream, own)
            elif role == Role.RECORD:
                if event:
                    order.record(event, stream)
            elif role == Role.STREAM_WAIT:
                order.wait_for_event(stream, event)
            elif role == Role.SYNC_STREAM:
                awaited = order.ahead_of(stream)
            elif role == Role.SYNC_EVENT:
                awaited = order.of_event(event)
            elif role == Role.SYNC_DEVICE:
                thread = self._sites.caller(caller).thread
                awaited = order.of_device(device, thread)
                order.drain(device, thread, own_id)
            elif role == Role.FREE:
                awaited = [one for one in order.of_device(device) if start_ns < one.end_ns <= end_ns] or None
            elif row not in stalls:
                awaited = [last for _, last in own]
            if row in stalls:
                awaited = [self._stalls.command(stalls[row])]
            if awaited is not None:
                waited.append(row)
                # Another thread may have launched more meanwhile, which the wait did not outlast.
                order.depend(own_id, (one for one in awaited if one.start_ns <= end_ns + SKEW_NS))
        for run in runs[2 * len(steps)]:
            order.enqueue(*run)
        return np.array(waited, np.int64)

    @staticmethod
    def _runs(settled: Settled, ids: np.ndarray, is_step: np.ndarray) -> Runs:
        """The first and last command of each stream: at 2n those before step n, at 2n + 1 its own."""
        _, work, rows, *_ = settled
        called = rows != NO_CALL
        work, ids, parts = work[called], ids[called], (2 * np.cumsum(is_step) - is_step)[rows[called]]
        order = np.lexsort((work["stream"], work["device"], parts))
        table = np.column_stack(
            [parts, work["device"], work["stream"], ids, work["start_ns"], work["end_ns"]]
        )[order]
        runs: Runs = defaultdict(list)
        if len(table):
            breaks = (np.diff(table[:, :3], axis=0) != 0).any(axis=1)
            for ends in zip(
                table[np.append(True, breaks)].tolist(), table[np.append(breaks, True)].tolist(), strict=True
            ):
                first, last = (
                    Command(own, (device, queue), start, end) for _, device, queue, own, start, end in ends
                )
                runs[ends[0][0]].append((first, last))
        return runs
