"""On the consumer: steps, modules and operators as rows of `spans`."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from gpuprof_nb._capture.stacks import Stacks
from gpuprof_nb._frameworks.torch.calls import ModuleCall
from gpuprof_nb._frameworks.torch.loop import BACKWARD, FORWARD, Step
from gpuprof_nb._frameworks.torch.operators import ROW, Operators
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.spans import COLLECTIVE, MODULE, OPERATOR, PHASE, STEP, STEP_POINT
from gpuprof_nb._store.batch import Batch, Catalog

Window = tuple[int, int]


class _Span(NamedTuple):
    """They sort so that each comes before those within it."""

    thread: int
    start_ns: int
    negative_end_ns: int
    level: int  # tells a phase from a module that fills it
    id: int
    site: int
    forward: int = MISSING
    flops: int = MISSING
    bytes: int = MISSING


_STEP, _PHASE, _MODULE, _OPERATOR = range(4)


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
        self._outer: list[_Span] = []  # steps and phases, for as long as spans within them may come

    def add_steps(self, batch: Batch, steps: list[Step], keep_since_ns: float) -> None:
        spans = []
        for step in steps:
            thread, first = step.thread, step.calls[0]
            site = self._site(thread, first.stack, STEP, step.name)
            spans.append(_Span(thread, first.start_ns, -step.end_ns, _STEP, next(self._ids), site))
            for name, stack, start_ns, end_ns in phases(step):
                site = self._site(thread, stack, PHASE, name)
                spans.append(_Span(thread, start_ns, -end_ns, _PHASE, next(self._ids), site))
            batch.marks.add(step.end_ns, self._catalog.points.code(STEP_POINT), thread, 1)
        _write(batch, spans, _STEP)
        self._outer += [span for span in spans if -span.negative_end_ns > keep_since_ns]

    def take(self, batch: Batch, modules: list[ModuleCall]) -> None:
        """Collectives are written at once. The rest waits for its steps."""
        self._modules += modules
        if self._operators is None or not len(rows := self._operators.take()):
            return
        described = self._operators.described
        keys = [key for key in np.unique(rows["key"]).tolist() if _is_collective(described(key)[0])]
        is_collective = np.isin(rows["key"], keys)
        self._logged.append(rows[~is_collective])
        for thread, stack, key, start_ns, end_ns, *_ in rows[is_collective].tolist():
            site = self._site(thread, stack, COLLECTIVE, described(key)[0])
            batch.spans.add(next(self._ids), site, MISSING, start_ns, end_ns, MISSING, MISSING, MISSING)

    def add_details(self, batch: Batch, window: Window, keep_since_ns: float) -> None:
        """Of a time whose steps have all been added. A step that it covers only in part gets none."""
        spans = [*self._module_spans(window[1]), *self._operator_spans(window[1])]
        spans = [span for span in spans if span.start_ns >= window[0]]
        steps = [span for span in self._outer if span.level == _STEP]
        looping = {step.thread for step in steps}
        for thread, start_ns, negative_end_ns, *_ in steps:
            if any(start_ns < edge_ns < -negative_end_ns for edge_ns in window):
                others, time = looping - {thread}, range(start_ns, -negative_end_ns)
                spans = [span for span in spans if span.start_ns not in time or span.thread in others]
        _write(batch, spans + self._outer, _MODULE)
        self._outer = [span for span in self._outer if -span.negative_end_ns > keep_since_ns]

    def _module_spans(self, until_ns: int) -> Iterator[_Span]:
        count = bisect_right(self._modules, until_ns, key=lambda call: call.start_ns)
        taken, self._modules = self._modules[:count], self._modules[count:]
        for call in taken:
            if end_ns := (call.outermost or call).end_ns:
                site = self._site(call.thread, call.stack, MODULE, call.known.name, call.known.type)
                yield _Span(call.thread, call.start_ns, -end_ns, _MODULE, next(self._ids), site)

    def _operator_spans(self, until_ns: int) -> list[_Span]:
        """Of the operators that saw one number of autograd's sequence, the last made the node."""
        rows = np.concatenate([np.empty(0, ROW), *self._logged])
        is_due = rows["start_ns"] <= until_ns
        self._logged, rows = [rows[~is_due]], rows[is_due]
        spans: list[_Span] = []
        made_by: dict[tuple[int, int], int] = {}
        evaluating: dict[
            int, int
        ] = {}  # by thread: the engine's span around a node, which also sums gradients
        for row in rows[np.argsort(rows["start_ns"], kind="stable")].tolist():
            thread, stack, key, start_ns, end_ns, sequence, own_thread, forward_thread = row
            site, flops, moved, is_engine = self._operator_site(thread, stack, key)
            own, forward = next(self._ids), MISSING
            if is_engine:
                evaluating[thread] = len(spans)
            elif forward_thread:
                forward = made_by.get((forward_thread, sequence), MISSING)
                if (at := evaluating.pop(thread, None)) is not None:
                    spans[at] = spans[at]._replace(forward=forward)
            elif sequence >= 0:
                made_by[own_thread, sequence] = own
            spans.append(_Span(thread, start_ns, -end_ns, _OPERATOR, own, site, forward, flops, moved))
        return spans

    def _make_site(self, thread: int, stack: int, kind: str, name: str, type: str | None = None) -> int:
        return self._catalog.sites.code(self.stacks[stack].site(thread, name, kind, type=type))

    def _make_operator_site(self, thread: int, stack: int, key: int) -> tuple[int, int, int, bool]:
        assert self._operators is not None
        name, work = self._operators.described(key)
        site = self.stacks[stack].site(thread, name, OPERATOR, shapes=work.shapes, dtypes=work.dtypes)
        return self._catalog.sites.code(site), work.flops, work.bytes, name.startswith("autograd::engine::")


def _is_collective(name: str) -> bool:
    return name.startswith(("gloo:", "mpi:"))


def _write(batch: Batch, spans: list[_Span], first_level: int) -> None:
    """Those above that level are there only to be parents."""
    rows: list[int] = []
    around: list[tuple[int, int, int]] = []
    for thread, start_ns, negative_end_ns, level, own, site, forward, flops, moved in sorted(spans):
        while around and (around[-1][0] != thread or around[-1][1] > negative_end_ns):
            around.pop()
        if level >= first_level:
            parent = around[-1][2] if around else MISSING
            rows += (own, site, parent, start_ns, -negative_end_ns, forward, flops, moved)
        around.append((thread, negative_end_ns, own))
    if rows:
        batch.spans.extend(*np.array(rows, np.int64).reshape(-1, 8).T)
