"""Adding another profiler's trace of a session to that session's store."""

import re
import time
from bisect import bisect_left
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.duplicates import Seen, duplicates
from gpuprof_nb._backends.protocols import Trace
from gpuprof_nb._importers.build import build_with_nodes
from gpuprof_nb._importers.files import read_files
from gpuprof_nb._importers.notes import NO_KERNEL, OVERFLOWED
from gpuprof_nb._model.occupancy import Resources
from gpuprof_nb._model.records import MISSING, Site
from gpuprof_nb._model.tables import plain, rows_of
from gpuprof_nb._store.batch import Batch, Catalog, take
from gpuprof_nb._store.store import Store

_CLOCK_SLACK_NS = 60 * 10**9  # the other profiler starts first, and can be slow to
_KD = re.compile(r"( \[clone )?\.kd\]?$")  # a kernel's symbol may be that of its descriptor
_GRAPH = re.compile(r"graph [0-9]+")  # what the HIP tracer calls one that it timed as a whole
_SHAPE = ["name", "kind", "backend", "device", "queue", "global_size", "local_size", *Resources._fields]


def _unseen(
    store: Store, table: str, clock: str, times: np.ndarray, codes: np.ndarray, are_nodes: np.ndarray
) -> np.ndarray:
    """The other profiler sees a whole interface, of which a tracer may see one library's calls."""
    snapshot = store.snapshot()

    def seen(times: np.ndarray, codes: np.ndarray) -> list[Seen]:
        sites = (snapshot.sites[code] for code in codes.tolist())
        keys = ((s.thread, s.device, s.kind, s.kind == "kernel" and _KD.sub("", s.name or "")) for s in sites)
        return list(zip(times.tolist(), keys, strict=True))

    own = snapshot.tables[table]
    if not own.size:
        return np.ones(len(times), bool)
    ours, theirs = seen(own[clock] + store.origin_ns, own["site"]), seen(times, codes)
    is_twice = np.empty(len(times), bool)
    is_twice[~are_nodes] = duplicates(ours, list(compress(theirs, ~are_nodes)))
    is_twice[are_nodes] = _in_our_graphs(ours, list(compress(theirs, are_nodes)))
    return ~is_twice


def _in_our_graphs(ours: list[Any], nodes: list[Any]) -> np.ndarray:
    """They have a command for each node of a graph, all from one call on one thread and device."""
    graphs = [(time_ns, key[:2]) for time_ns, key in ours if key[3] and _GRAPH.fullmatch(key[3])]
    calls = [(time_ns, key[:2]) for time_ns, key in nodes]
    launches: list[Seen] = list(dict.fromkeys(calls))
    twice = set(compress(launches, duplicates(graphs, launches)))
    return np.array([call in twice for call in calls], bool)


class _SampledCallers:
    """The other profiler records no lines, so each call gets those of the nearest sample of its thread."""

    def __init__(self, store: Store, catalog: Catalog, main: int) -> None:
        self._frames, self._main, self._reach_ns = (
            catalog.frames.values,
            main,
            4 * (store.host_period_ns or 0),
        )
        rows = dict(store.snapshot().tables["host_samples"])
        self._samples: dict[int, tuple[list[int], list[int]]] = {}
        self._aliases = dict(catalog.threads)
        for thread in np.unique(rows["thread"]).tolist():
            own = take(rows, rows["thread"] == thread)
            self._samples[thread] = (own["time_ns"] + store.origin_ns).tolist(), own["stack"].tolist()
        # Kineto gives the system's id of a thread, or else the low half of Python's, perhaps signed.
        for thread in (*self._samples, *catalog.threads.values()):
            low = thread & 0xFFFFFFFF
            self._aliases |= dict.fromkeys((low, low - 2**32, 2**32 - low), thread)

    def at(self, recorded_thread: int, time_ns: int) -> Site:
        """A library's own thread gets the line that the session's thread was on."""
        thread = self._aliases.get(recorded_thread, recorded_thread)
        for lender in (thread, self._main):
            times, stacks = self._samples.get(lender, ([], []))
            after = bisect_left(times, time_ns)
            near = [
                (abs(times[row] - time_ns), stacks[row])
                for row in (after - 1, after)
                if 0 <= row < len(times)
            ]
            code = min(near)[1] if near and min(near)[0] <= self._reach_ns else None
            # A library's frames change too fast for a sample to speak for them.
            while code is not None and not (frame := self._frames[code]).is_users:
                code = frame.parent
            if code is not None:
                return Site(thread, frame.file, frame.line, regions_of=lender, stack=code)
        return Site(thread, None, None, regions_of=thread)


def merge(backend: str, trace: Trace, store: Store, catalog: Catalog) -> None:
    recording, are_nodes = build_with_nodes(read_files([[trace.path]]))
    commands, waits = recording.commands, recording.waits
    if commands.empty:
        return
    now_ns = time.perf_counter_ns()
    shift_ns = recording.about["origin_ns"] - time.time_ns() + now_ns
    if not store.origin_ns - _CLOCK_SLACK_NS < shift_ns < now_ns + _CLOCK_SLACK_NS:
        raise ValueError("its times are not on this machine's clock")

    def times(column: "pd.Series[int]") -> np.ndarray:
        return np.where(column.isna(), MISSING, plain(column) + shift_ns)

    def sites(rows: pd.DataFrame, moments: np.ndarray, shapes: list[tuple[Any, ...]]) -> list[int]:
        codes = []
        for thread, moment, shape in zip(
            plain(rows["thread"]).tolist(), moments.tolist(), shapes, strict=True
        ):
            caller = Site(None, None, None) if MISSING in (thread, moment) else callers.at(thread, moment)
            codes.append(catalog.sites.code(caller._replace(**dict(zip(_SHAPE, shape, strict=True)))))
        return codes

    batch, callers = Batch(), _SampledCallers(store, catalog, trace.thread)
    named = {
        device: trace.name_device(device) or (device, recording.device_names.get(device, device))
        for device in commands["device"].cat.categories
    }
    batch.device_names = dict(named.values())
    shapes = commands[_SHAPE].assign(
        device=commands["device"].cat.rename_categories(list(batch.device_names))
    )
    ids, enqueued = plain(commands["id"]), times(commands["enqueued_ns"])
    began = times(waits["start_ns"])
    command_sites = np.array(sites(commands, enqueued, rows_of(shapes)))
    wait_sites = np.array(sites(waits, began, [(None,) * len(_SHAPE)] * len(waits)), np.int64)
    new = _unseen(store, "commands", "enqueued_ns", enqueued, command_sites, are_nodes)
    columns = (ids, command_sites, enqueued, plain(commands["bytes"]), np.full(len(ids), MISSING))
    batch.commands.extend(*(column[new] for column in columns))
    batch.timings.extend(ids[new], times(commands["start_ns"])[new], times(commands["end_ns"])[new])
    kept, new = ids[new], _unseen(store, "waits", "start_ns", began, wait_sites, np.zeros(len(waits), bool))
    wait_ids = plain(waits["id"])
    batch.waits.extend(*(column[new] for column in (wait_ids, wait_sites, began, times(waits["end_ns"]))))
    pairs = np.array([plain(recording.dependencies[column]) for column in ("id", "after")])
    batch.dependencies.extend(*pairs[:, np.isin(pairs, np.append(kept, wait_ids[new])).all(axis=0)])
    batch.lost = {"commands": recording.dropped["commands"]}
    # Lines do not come from the file here, so its advice on them does not hold.
    source = f"Of {recording.about['recorder']}'s trace"
    batch.notes = [f"{source}: {note}" for note in recording.notes if "line" not in note]
    # The device was waited for, so a launch without a kernel is not one that ran after the end.
    batch.unseen = [note for note in batch.notes if NO_KERNEL in note or OVERFLOWED in note]
    store.add_finished(backend, batch)
