"""On the consumer: steps, modules and operators as rows of `spans`."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import cache
from itertools import islice

import numpy as np

from gpuprof_nb._capture.stacks import Stacks
from gpuprof_nb._frameworks.torch.calls import ModuleCall
from gpuprof_nb._frameworks.torch.loop import BACKWARD, FORWARD, Step
from gpuprof_nb._frameworks.torch.operators import ROW, Operators
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.spans import COLLECTIVE, MODULE, OPERATOR, PHASE, STEP, STEP_POINT
from gpuprof_nb._store.batch import Batch, Catalog

Window = tuple[int, int]


# A span before it has a parent. Of two with the same times, that of the lower level is around the other.
_FIELDS = ("id", "site", "thread", "start_ns", "end_ns", "level")
_SPAN = np.dtype([(name, np.int64) for name in _FIELDS])
_STEP, _PHASE, _MODULE, _OPERATOR = range(4)


def _spans(flat: list[int]) -> np.ndarray:
    return np.array(flat, np.int64).view(_SPAN)


def phases(step: Step) -> Iterator[tuple[str, int, int, int]]:
    """Name, stack, start and end. A forward pass lasts until its backward pass, and so includes the loss."""
    calls, first = step.calls, None
    last_backward = max((at for at, call in enumerate(calls) if call.phase == BACKWARD), default=-1)
    for at, call in enumerate(calls):
        end_ns = min(call.end_ns or step.end_ns, step.end_ns)
        if call.phase != FORWARD:
            yield call.phase, call.stack, call.start_ns, end_ns
        elif at < last_backward:
            first, following = first or call, calls[at + 1]
            if following.phase != FORWARD:
                # A model may take gradients itself, and go on. A compiled step goes on to its optimiser.
                goes_on = following.start_ns < end_ns < calls[last_backward].start_ns
                yield FORWARD, first.stack, first.start_ns, end_ns if goes_on else following.start_ns
                first = None
        elif call.owner is not None or step.name != "train":  # after the update, the rest are metrics
            yield FORWARD, call.stack, call.start_ns, end_ns


class Rows:
    def __init__(self, catalog: Catalog, operators: Operators | None) -> None:
        self._catalog, self._operators, self._ids = catalog, operators, catalog.span_ids
        self.stacks = Stacks(catalog.frames)
        self._site = cache(self._make_site)
        self._operator_site = cache(self._make_operator_site)
        self._logged: list[np.ndarray] = []
        self._modules: list[ModuleCall] = []
        self._outer: list[np.ndarray] = []  # steps and phases, for as long as spans within them may come

    def add_steps(self, batch: Batch, steps: list[Step], keep_since_ns: float) -> None:
        flat: list[int] = []
        ids, site = self._ids, self._site
        for step in steps:
            thread, first = step.thread, step.calls[0]
            flat += (
                next(ids),
                site(thread, first.stack, STEP, step.name),
                thread,
                first.start_ns,
                step.end_ns,
                _STEP,
            )
            for name, stack, start_ns, end_ns in phases(step):
                flat += next(ids), site(thread, stack, PHASE, name), thread, start_ns, end_ns, _PHASE
        if steps:
            spans, point = _spans(flat), self._catalog.points.code(STEP_POINT)
            ends = spans[spans["level"] == _STEP]
            batch.marks.extend(ends["end_ns"], [point] * len(steps), ends["thread"], [1] * len(steps))
            _write(batch, spans, _parents(spans), np.full((3, len(spans)), MISSING))
            if len(kept := spans[spans["end_ns"] > keep_since_ns]):
                self._outer.append(kept)

    def take(self, batch: Batch, modules: list[ModuleCall]) -> None:
        """Collectives are written at once. The rest waits for its steps."""
        self._modules += modules
        if self._operators is None or not len(rows := self._operators.take()):
            return
        is_collective = rows["is_collective"] != 0
        self._logged += [rows[~is_collective]] * (not is_collective.all())
        for thread, stack, key, start_ns, end_ns, *_ in rows[is_collective].tolist():
            site = self._site(thread, stack, COLLECTIVE, self._operators.described(key)[0])
            batch.spans.add(next(self._ids), site, MISSING, start_ns, end_ns, MISSING, MISSING, MISSING)

    def add_details(self, batch: Batch, window: Window, keep_since_ns: float) -> None:
        """Of a time whose steps have all been added."""
        logged, outer = (
            np.concatenate([np.empty(0, ROW), *self._logged]),
            np.concatenate([_spans([]), *self._outer]),
        )
        is_due = logged["start_ns"] <= window[1]
        self._logged, self._outer = [logged[~is_due]], [outer[outer["end_ns"] > keep_since_ns]]
        logged, modules = logged[is_due], self._module_spans(window[1])
        logged, modules = (rows[_in_whole_steps(rows, outer, window)] for rows in (logged, modules))
        operators, flops, moved, is_engine = self._operator_spans(logged)
        spans, count = np.concatenate([operators, modules, outer]), len(operators) + len(modules)
        parents, figures = _parents(spans), np.full((3, count), MISSING)
        forward = np.append(operators["id"], MISSING)[_forward_rows(logged)]
        # The engine's span around a node also sums that node's gradients.
        nodes = np.flatnonzero(forward != MISSING)
        nodes = nodes[np.isin(parents[nodes], np.flatnonzero(is_engine))]
        forward[parents[nodes]] = forward[nodes]
        figures[:, : len(operators)] = forward, flops, moved
        _write(batch, spans, parents, figures)

    def _module_spans(self, until_ns: int) -> np.ndarray:
        count, flat = bisect_right(self._modules, until_ns, key=lambda call: call.start_ns), []
        for call in self._modules[:count]:
            if end_ns := (call.outermost or call).end_ns:
                site = self._site(call.thread, call.stack, MODULE, call.known.name, call.known.type)
                flat += [next(self._ids), site, call.thread, call.start_ns, end_ns, _MODULE]
        del self._modules[:count]
        return _spans(flat)

    def _operator_spans(self, logged: np.ndarray) -> tuple[np.ndarray, ...]:
        """With their FLOPs, their bytes, and which are the engine's."""
        threads = np.unique(logged["thread"], return_inverse=True)[1]
        codes = (threads << 42) | (logged["stack"] << 21) | logged["key"]  # each is below `MOST_KEYS`
        _, firsts, inverse = np.unique(codes, return_index=True, return_inverse=True)
        distinct = [self._operator_site(*row[:3]) for row in logged[firsts].tolist()]
        site, *rest = np.array(distinct, np.int64).reshape(-1, 4)[inverse].T
        spans = np.empty(len(logged), _SPAN)
        spans["id"], spans["site"], spans["level"] = list(islice(self._ids, len(spans))), site, _OPERATOR
        for name in ("thread", "start_ns", "end_ns"):
            spans[name] = logged[name]
        return spans, *rest

    def _make_site(self, thread: int, stack: int, kind: str, name: str, type: str | None = None) -> int:
        return self._catalog.sites.code(self.stacks[stack].site(thread, name, kind, type=type))

    def _make_operator_site(self, thread: int, stack: int, key: int) -> tuple[int, int, int, bool]:
        assert self._operators is not None
        name, work = self._operators.described(key)
        site = self.stacks[stack].site(thread, name, OPERATOR, shapes=work.shapes, dtypes=work.dtypes)
        return self._catalog.sites.code(site), work.flops, work.bytes, name.startswith("autograd::engine::")


def _in_whole_steps(rows: np.ndarray, outer: np.ndarray, window: Window) -> np.ndarray:
    """A step that the window covers only in part gets none. A thread with no steps may work for any."""
    steps, starts = outer[outer["level"] == _STEP], rows["start_ns"]
    kept = starts >= window[0]
    for edge_ns in window:
        for step in steps[(steps["start_ns"] < edge_ns) & (edge_ns < steps["end_ns"])]:
            is_its = (rows["thread"] == step["thread"]) | ~np.isin(rows["thread"], steps["thread"])
            kept &= ~(is_its & (step["start_ns"] <= starts) & (starts < step["end_ns"]))
    return np.asarray(kept)


def _forward_rows(logged: np.ndarray) -> np.ndarray:
    """For each of autograd's nodes, the operator that made it: the last that saw its number. Otherwise -1."""
    is_node, sequence = logged["forward_thread"] != 0, logged["sequence"]
    numbers = (np.where(is_node, logged["forward_thread"], logged["own_thread"]) << 44) | sequence
    makers = np.flatnonzero(~is_node & (sequence >= 0))
    makers = makers[np.lexsort((logged["start_ns"][makers], numbers[makers]))]
    found = np.append(makers, -1)[np.searchsorted(numbers[makers], numbers, "right") - 1]
    return np.where(is_node & (numbers[found] == numbers), found, -1)


def _parents(spans: np.ndarray) -> np.ndarray:
    """The row of the innermost span around each, or -1."""
    order = np.lexsort((spans["level"], -spans["end_ns"], spans["start_ns"], spans["thread"]))
    threads, ends = spans["thread"][order], spans["end_ns"][order]
    above, open_rows = np.arange(-1, len(order) - 1), np.arange(len(order))
    above[threads != np.roll(threads, 1)] = -1
    while len(open_rows := open_rows[(above[open_rows] >= 0) & (ends[above[open_rows]] < ends[open_rows])]):
        above[open_rows] = above[above[open_rows]]
    found = np.empty_like(order)
    found[order] = np.append(order, -1)[above]
    return found


def _write(batch: Batch, spans: np.ndarray, parents: np.ndarray, figures: np.ndarray) -> None:
    """`figures` has forward, FLOPs and bytes for the first spans. The rest are there only to be parents."""
    own = spans[: figures.shape[1]]
    parent_ids = np.append(spans["id"], MISSING)[parents[: len(own)]]
    if len(own):
        batch.spans.extend(own["id"], own["site"], parent_ids, own["start_ns"], own["end_ns"], *figures)
