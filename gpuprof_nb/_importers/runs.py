"""Telling by their times whether files that share a clock are of one run."""

from pathlib import Path

import numpy as np

from gpuprof_nb._importers.trace import Trace
from gpuprof_nb._model.units import format_duration

# One process may begin its markers long before its kernels. A new run takes over a second to start.
_FILES_APART_NS, _PROCESSES_APART_NS = 3600 * 10**9, 10**9


class Runs:
    def __init__(self, trace: Trace) -> None:
        self._tables = trace.work, trace.counted, trace.calls, trace.regions
        self._files: list[tuple[int, Path, list[int]]] = []

    def add(self, process: int, path: Path) -> None:
        """Once the file has been read."""
        self._files.append((process, path, [len(table) for table in self._tables]))

    def refuse_several(self) -> None:
        if len(self._files) < 2:
            return
        tables, firsts = [table.columns() for table in self._tables], [0] * len(self._tables)
        files, processes = [], dict[int, tuple[int, int, Path]]()
        for process, path, lasts in self._files:
            start, end = (
                np.concatenate([one[side][a:b] for one, a, b in zip(tables, firsts, lasts, strict=True)])
                for side in ("start", "end")
            )
            firsts, timed = lasts, (start > 0) & (end >= start)
            if timed.any():
                files.append((int(start[timed].min()), int(end[timed].max()), path))
                since, until, _ = processes.get(process, files[-1])
                processes[process] = min(since, files[-1][0]), max(until, files[-1][1]), path
        _refuse_gaps(files, _FILES_APART_NS)
        _refuse_gaps(list(processes.values()), _PROCESSES_APART_NS)


def _refuse_gaps(spans: list[tuple[int, int, Path]], most_ns: int) -> None:
    latest = None
    for start, end, path in sorted(spans):
        if latest and start - latest[0] > most_ns:
            raise ValueError(
                f"cannot load {path.parent}: it holds several runs, as {path.name} begins "
                f"{format_duration(start - latest[0])} after {latest[1].name} ends; load one file, or "
                "give each run a folder of its own"
            )
        latest = max(latest or (end, path), (end, path))
