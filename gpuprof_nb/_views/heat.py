"""A heat map: how busy each of many workers was, over time."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Sequence
from io import BytesIO
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpuprof_nb._analysis.cluster.busy import Busy, BusyIntervals, task_rows
from gpuprof_nb._model.workers import NOTEBOOK, titled
from gpuprof_nb._views.labels import DEVICE_COLOUR
from gpuprof_nb._views.worker_lanes import short_name

if TYPE_CHECKING:
    from gpuprof_nb._model.tables import Recording

COLUMNS = 256
UNKNOWN = 255
OF_COMMANDS, OF_REGIONS = "device busy", "in a task or region"
_FIRST_STEP_NS = 2**23
_PICTURE_ROWS, _PICTURE_SHADES = 256, 8


class Heat(NamedTuple):
    names: Sequence[str]
    what: str
    start_ns: int
    end_ns: int
    cells: np.ndarray  # percentages or UNKNOWN, with a row for each of `names`

    def message(self) -> dict[str, Any]:
        return {
            "workers": [(short_name(name), titled(name)) for name in self.names],
            "what": self.what,
            "start": self.start_ns,
            "end": self.end_ns,
            "colour": DEVICE_COLOUR,
            "cells": b64encode(self.cells.tobytes()).decode(),
        }

    def as_png(self) -> bytes:
        """In few shades, so that it is small. Past so many workers, a row shows the busiest of its own."""
        from PIL import Image

        shades = np.where(self.cells == UNKNOWN, 0, 1 + self.cells.astype(int) * (_PICTURE_SHADES - 2) // 100)
        rows = np.arange(0, len(shades), -(-len(shades) // _PICTURE_ROWS))
        image = Image.fromarray(np.maximum.reduceat(shades, rows).astype(np.uint8))
        image.putpalette(bytes.fromhex(DEVICE_COLOUR[1:]) * _PICTURE_SHADES)
        alphas = bytes([0, *np.linspace(24, 255, _PICTURE_SHADES - 1).astype(int).tolist()])
        image.save(file := BytesIO(), "PNG", transparency=alphas, bits=4)
        return file.getvalue()


def _heat(names: Sequence[str], what: str, edges: np.ndarray, busy_ns: np.ndarray, known: np.ndarray) -> Heat:
    """`known` has the edges again for each worker, cut to the time for which its work is known."""
    known_ns = np.diff(known)
    cells = np.where(known_ns > 0, np.minimum(100, 100 * busy_ns / np.maximum(known_ns, 1)).round(), UNKNOWN)
    first = int(NOTEBOOK in names[:1])
    return Heat(names[first:], what, int(edges[0]), int(edges[-1]), cells[first:].astype(np.uint8))


class RecordedHeat:
    def __init__(self, recording: Recording) -> None:
        from gpuprof_nb._model.tables import plain  # the live view must not wait for pandas

        workers, commands, regions = recording.workers, recording.commands, recording.regions
        self._names: list[str] = workers["worker"].tolist()
        self._since, self._until = (plain(workers[edge])[:, None] for edge in ("start_ns", "end_ns"))
        self._what, rows = OF_COMMANDS, commands
        if not (commands["end_ns"].notna() & (commands["worker"] != NOTEBOOK)).any():
            self._what, rows = OF_REGIONS, task_rows(recording) if len(recording.tasks) else regions
            ends = self._until[rows["worker"].cat.codes.to_numpy(), 0]
            rows = rows.assign(end_ns=np.where(rows["end_ns"].isna(), ends, plain(rows["end_ns"])))
        self._busy = Busy(BusyIntervals.of(rows))

    def telling(self) -> list[int]:
        """The workers that keep their lanes: the notebook, the two busiest and the least busy."""
        first = int(NOTEBOOK in self._names[:1])
        ranked = (first + np.argsort(self._busy.totals(len(self._names))[first:], kind="stable")).tolist()
        return [*range(first), ranked[0], *ranked[-2:]]

    def between(self, start_ns: int, end_ns: int) -> Heat:
        edges = np.linspace(start_ns, max(end_ns, start_ns + COLUMNS), COLUMNS + 1).round().astype(np.int64)
        known = np.clip(edges, self._since, np.maximum(self._since, self._until))
        return _heat(self._names, self._what, edges, self._busy.between(known), known)


class LiveHeat:
    """Its columns double in width whenever the run outgrows them, so its size and cost stay flat."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._step_ns = _FIRST_STEP_NS
        self._busy_ns = np.zeros((0, COLUMNS), np.int64)
        self._done_ns = np.zeros(0, np.int64)
        self._pending = BusyIntervals.none()

    def add(self, ended: BusyIntervals) -> None:
        self._pending = self._pending.joined(ended)

    def advance(
        self, names: Sequence[str], since: np.ndarray, until: np.ndarray, going: BusyIntervals
    ) -> Heat:
        """Each worker's work is known from `since` to `until`. What is `going` has not ended yet."""
        joined = len(names) - len(self._done_ns)
        self._busy_ns = np.pad(self._busy_ns, ((0, joined), (0, 0)))
        done = np.maximum(np.pad(self._done_ns, (0, joined)), since)
        until = self._done_ns = np.maximum(done, until)
        while until.max() > COLUMNS * self._step_ns:
            halved = self._busy_ns[:, ::2] + self._busy_ns[:, 1::2]
            self._busy_ns, self._step_ns = np.pad(halved, ((0, 0), (0, COLUMNS // 2))), 2 * self._step_ns
        last = max(1, -(-int(until.max()) // self._step_ns))
        first = min(last - 1, int(done[until > done].min(initial=until.max())) // self._step_ns)
        edges = np.arange(last + 1) * self._step_ns
        busy = Busy(self._pending.joined(going._replace(end=np.maximum(going.start, until[going.worker]))))
        self._busy_ns[:, first:last] += busy.between(np.clip(edges[first:], done[:, None], until[:, None]))
        self._pending = self._pending.take(self._pending.end > until[self._pending.worker])
        known = np.clip(edges, since[:, None], until[:, None])
        return _heat(names, self._what, edges, self._busy_ns[:, :last], known)
