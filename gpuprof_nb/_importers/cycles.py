"""Joining the files that one process wrote in turn, as a torch.profiler schedule that repeats does."""

from collections import defaultdict
from dataclasses import fields
from itertools import pairwise
from pathlib import Path

import numpy as np

from gpuprof_nb._importers.trace import CODED, Rows, Trace
from gpuprof_nb._model.records import MISSING

_IDS = ("correlation", "record")


def _extent(trace: Trace) -> tuple[int, int]:
    tables = (one.columns() for one in (trace.work, trace.calls, trace.regions, trace.spans))
    times = np.concatenate([one[side][one["end"] > 0] for one in tables for side in ("start", "end")])
    times = times[times > 0]
    return (int(times.min()), int(times.max())) if len(times) else (0, 0)


def join_cycles(traces: dict[Path, Trace]) -> dict[Path, Trace]:
    """Each process's trace, under the path of its first file."""
    processes = defaultdict(list)
    for path, one in traces.items():
        key = path if one.pid == MISSING else (one.pid, one.base_ns, *one.process.items())
        processes[key].append((*_extent(one), path))
    joined: dict[Path, Trace] = {}
    for files in processes.values():
        files.sort()
        pauses = [(before[1], after[0]) for before, after in pairwise(files)]
        if any(not 0 < since <= until for since, until in pauses):  # they are not one process's after all
            joined |= {path: traces[path] for *_, path in files}
            continue
        for (*_, path), (since, _) in zip(files, pauses, strict=False):
            _release(traces[path].allocations, since)
        whole = joined[files[0][2]] = traces[files[0][2]]
        for number, (*_, path) in enumerate(files[1:], 1):
            _append(whole, traces.pop(path), number)
        whole.pauses = pauses
        if pauses:
            whole.notes.append(
                f"These are {len(files):,} cycles of one process. The time between them was not recorded, "
                "and counts as neither busy nor idle."
            )
    return dict(sorted(joined.items()))


def _release(allocations: Rows, when: int) -> None:
    """The next cycle begins with its own count of what is alive."""
    made = {name: column.copy() for name, column in allocations.columns().items()}
    allocations.extend(**made | {"start": np.maximum(made["start"], when), "bytes": -made["bytes"]})


def _append(whole: Trace, cycle: Trace, number: int) -> None:
    values, moved = cycle.codes.settle()
    codes = whole.codes.of(values)[moved]
    offsets = {"forward": len(whole.spans), "counted": len(whole.counted)}
    offsets |= dict.fromkeys(_IDS, number << 40)  # a cycle may count from 1 again
    for name in (one.name for one in fields(Trace) if isinstance(getattr(whole, one.name), Rows)):
        columns = getattr(cycle, name).columns()
        for key, column in columns.items():
            if key in CODED or (key == "kind" and name in ("spans", "allocations")):
                columns[key] = codes[column]
            elif key in offsets:
                columns[key] = np.where(column == MISSING, MISSING, column + offsets[key])
        getattr(whole, name).extend(**columns)
    whole.values += cycle.values
    whole.overflowed |= cycle.overflowed
    whole.device_names |= cycle.device_names
    whole.notes += cycle.notes
