"""The steps of a loop and their phases, from the annotations that torch makes and from its operators."""

import re

import numpy as np

from gpuprof_nb._analysis.intervals import Intervals, holding, union
from gpuprof_nb._importers.joining import take
from gpuprof_nb._importers.trace import Codes, Columns
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.spans import COLLECTIVE, MODULE, PHASE, STEP

_STEP, _DATA, _UPDATE, _CLEAR, _BACKWARD, _CHORE = range(1, 7)
ROLES = {
    _STEP: re.compile(r"ProfilerStep$"),
    _DATA: re.compile(r"enumerate\(DataLoader\)#"),
    _UPDATE: re.compile(r"Optimizer\.step#"),
    _CLEAR: re.compile(r"Optimizer\.zero_grad#"),
    _BACKWARD: re.compile(r"autograd::engine::|torch::autograd::AccumulateGrad"),
    # What stands before and after a forward pass: moving the input, and reading the result.
    _CHORE: re.compile(r"aten::(to|copy_|empty|zeros|pin_memory|detach_?|item|lift_fresh)$|detach_?$"),
}
_FIELDS = ("kind", "name", "thread", "start", "end")


def _count_in(spans: Intervals, times: np.ndarray) -> np.ndarray:
    times = np.sort(times)
    return np.asarray(np.searchsorted(times, spans[1]) - np.searchsorted(times, spans[0]))


def _inside(spans: Intervals, times: np.ndarray) -> np.ndarray:
    return np.asarray(holding(*spans, times) >= 0)


def _where(spans: Intervals, chosen: np.ndarray) -> Intervals:
    return spans[0][chosen], spans[1][chosen]


def find_steps(
    spans: Columns, regions: Columns, roles: np.ndarray, is_backward: np.ndarray, codes: Codes
) -> Columns:
    """New rows for `spans`. `roles` has a key of `ROLES`, or 0, for each code of a name."""
    role = roles[regions["name"]]
    marks = next((own for one in (_STEP, _UPDATE, _DATA) if (own := role == one).any()), None)
    if marks is None:
        return dict.fromkeys(_FIELDS, np.empty(0, np.int64))
    threads, counts = np.unique(regions["thread"][marks], return_counts=True)
    thread = threads[counts.argmax()]
    regions = take(regions | {"role": role}, np.argsort(regions["start"], kind="stable"))
    regions = take(regions, (regions["thread"] == thread) & (regions["end"] > regions["start"]))
    loop = _Loop(spans, regions, thread, roles[spans["name"]], is_backward, codes)
    steps = loop.steps()
    is_training = _count_in(steps, np.append(loop.backward[0], loop.marked(_UPDATE)[0])) > 0
    found = [(STEP, "train", _where(steps, is_training)), (STEP, STEP, _where(steps, ~is_training))]
    for name, (starts, ends) in loop.phases(steps, is_training).items():
        own = (step := holding(*steps, starts)) >= 0
        found.append((PHASE, name, (starts[own], np.minimum(ends[own], steps[1][step[own]]))))
    parts = [np.broadcast_arrays(codes[kind], codes[name], thread, *times) for kind, name, times in found]
    return dict(zip(_FIELDS, np.concatenate(parts, axis=1), strict=True))


class _Loop:
    """`regions` are those of the loop's thread, in order."""

    def __init__(
        self,
        spans: Columns,
        regions: Columns,
        thread: int,
        role: np.ndarray,
        is_backward: np.ndarray,
        codes: Codes,
    ) -> None:
        self._regions, self._all_starts = regions, spans["start"]
        times, is_ours = (spans["start"], spans["end"]), spans["thread"] == thread
        is_backward = is_backward | (role == _BACKWARD)
        # On a GPU, autograd has threads of its own, and the loop's thread waits for them.
        is_backward |= ~is_ours & np.isin(spans["thread"], spans["thread"][role == _BACKWARD])
        self.backward = union(*_where(times, is_backward))
        self._data, self._optimizer = union(*self.marked(_DATA)), union(*self.marked(_UPDATE, _CLEAR))
        others = np.concatenate([self.backward[0], self._data[0], self._optimizer[0], self.marked(_STEP)[0]])
        # What the loop's thread does otherwise, but not what encloses another phase.
        rows = np.flatnonzero(is_ours & ~is_backward & (spans["kind"] != codes[COLLECTIVE]))
        rows = rows[~_inside(self.backward, times[0][rows]) & ~_inside(self._data, times[0][rows])]
        rows = rows[_count_in((times[0][rows] + 1, times[1][rows]), others) <= 0]
        self._calls = union(*_where(times, rows))
        is_model = spans["kind"] == codes[MODULE]
        is_model[spans["forward"][spans["forward"] != MISSING]] = True
        self._is_model = _count_in(self._calls, times[0][rows[is_model[rows]]]) > 0
        self._is_chore = np.isin(self._calls[0], times[0][role == _CHORE])

    def marked(self, *roles: int) -> Intervals:
        return _where((self._regions["start"], self._regions["end"]), np.isin(self._regions["role"], roles))

    def steps(self) -> Intervals:
        given, ends = self.marked(_STEP), union(*self.marked(_UPDATE))[1]
        if len(self.backward[0]):  # optimisers that follow one backward pass end one step
            ends = ends[np.diff(np.searchsorted(self.backward[0], ends), append=-1) != 0]
        # A loop that never calls `profiler.step()` lies in one such step.
        if len(given[0]) > 1 or (len(given[0]) and len(ends) <= 1):
            starts, ends = given[0], np.minimum(given[1], np.append(given[0][1:], given[1][-1]))
        elif len(ends):
            signs = self._data[0], self._optimizer[0], self.backward[0], self._calls[0][self._is_model]
            starts = np.append(np.concatenate(signs).min(), ends[:-1])
        else:
            starts = self._data[0]
            ends = np.append(starts[1:], np.append(self._calls[1], self.backward[1]).max(initial=0))[
                : len(starts)
            ]
        # The last one only waits for the profiler to stop, or finds that the data has run out.
        work = self._all_starts[~_inside(self._data, self._all_starts)]
        count = len(starts) - (len(starts) > 1 and len(work) > 0 and not (work >= starts[-1]).any())
        return _where((starts[:count], ends[:count]), (ends > starts)[:count])

    def phases(self, steps: Intervals, is_training: np.ndarray) -> dict[str, Intervals]:
        """A closure, such as Lightning's, puts both passes within the optimiser's phase."""
        calls, step = self._calls, holding(*steps, self._calls[0])
        # With no module and no link from a backward pass to go by, a step's other operators are its pass.
        has_model = np.append(_count_in(steps, calls[0][self._is_model]) > 0, True)[step]
        is_late = np.append(is_training, False)[step] & (calls[0] > self._last_backward(steps)[step])
        is_plain = ~has_model & ~self._is_chore & ~is_late & ~_inside(self._optimizer, calls[0])
        forward = _where(calls, self._is_model | is_plain)
        edges = np.concatenate([*steps, *self.marked(_DATA, _UPDATE, _CLEAR)])
        return {
            "data": self._data,
            "optimizer": self._optimizer,
            "forward": _joined(forward, np.append(edges, self.backward[0])),
            "backward": _joined(self.backward, np.append(edges, forward[0])),
        }

    def _last_backward(self, steps: Intervals) -> np.ndarray:
        """When it began, for each step and last for none."""
        before = np.searchsorted(self.backward[0], steps[1])
        return np.append(np.append(MISSING, self.backward[0])[before], MISSING)


def _joined(pieces: Intervals, edges: np.ndarray) -> Intervals:
    """Pieces with no edge between them become one."""
    stretch = np.searchsorted(np.sort(edges), pieces[0], "right")
    return pieces[0][np.diff(stretch, prepend=-1) != 0], pieces[1][np.diff(stretch, append=-1) != 0]
