"""What PyTorch itself was doing: operators, modules, annotations and Python's frames."""

import re

import msgspec
import numpy as np
import pandas as pd

from gpuprof_nb._analysis.nesting import enclosing
from gpuprof_nb._importers.frames import Stack, read_frame
from gpuprof_nb._importers.joining import pick, rows_of, take
from gpuprof_nb._importers.torch.events import Events
from gpuprof_nb._importers.torch.steps import ROLES, find_steps
from gpuprof_nb._importers.trace import NOTHING, Codes, Columns, Memo, Rows, Trace
from gpuprof_nb._model.operator_work import operator_work
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.spans import COLLECTIVE, MODULE, OPERATOR

# Before torch 1.13, annotations had the category of operators. These are torch's own.
_ANNOTATIONS = ("ProfilerStep#", "Optimizer.", "enumerate(Data", "gloo:", "nccl:", "DistributedDataParallel.")
_MODULE = "nn.Module: "
_STEP_NUMBER = re.compile(r"(?<=^ProfilerStep)#\d+$")
_NO_LINES = (
    "torch records where a function begins, not the line that launches: `line` is the first line of your "
    "innermost function or, for one that was already running, the line it was on when profiling began."
)


def _work(name: str, *texts: bytes) -> tuple[str | None, str | None, int, int]:
    try:
        kinds = list | None, list[str] | None, list | None
        return operator_work(
            name, *(msgspec.json.decode(t, type=k) for t, k in zip(texts, kinds, strict=True))
        )
    except (msgspec.DecodeError, RecursionError):
        return None, None, MISSING, MISSING


def _call_stack(text: str) -> Stack | None:
    frames = tuple(filter(None, map(read_frame, reversed(text.split(";")))))
    return Stack(frames) if frames else None


class HostReader:
    def __init__(self, trace: Trace) -> None:
        self._trace, self._codes = trace, trace.codes
        self._frames = Memo(lambda name: trace.codes[read_frame(name)])
        self._stacks = Memo(lambda text: trace.codes[_call_stack(text)])
        self._works: list[tuple[int, ...]] = []
        self._work_rows = Memo(self._add_work)
        self.numbered = Rows("row sequence is_backward")  # operators that autograd knows
        self._flows = Rows("flow is_start thread start")
        self._flow_ids = Codes()

    def operators(self, events: Events) -> None:
        if marked := {name for name in set(events.names) if name.startswith(_ANNOTATIONS)}:
            self.annotations(events.where([name in marked for name in events.names]))
            events = events.where([name not in marked for name in events.names])
        codes, names, arguments, threads = self._codes, events.names, events.arguments, events.lanes()
        # Only a convolution's work depends on its values, which for others differ from call to call.
        values = [
            text if "conv" in name else b"null"
            for name, text in zip(names, events.texts("values"), strict=True)
        ]
        calls, distinct = pd.factorize(
            self._work_rows.of(
                zip(names, events.texts("shapes"), events.texts("dtypes"), values, strict=True)
            )
        )
        cells = np.array([self._works[row] for row in distinct.tolist()], np.int64).reshape(-1, 5)[calls]
        described = dict(zip(("name", "shapes", "dtypes", "flops", "bytes"), cells.T, strict=True))
        rows = self._trace.spans.extend(kind=codes[OPERATOR], thread=threads, **events.span, **described)
        known = (sequences := events.numbers("sequence")) >= 0
        is_backward = events.numbers("forward_thread")[known] > 0
        self.numbered.extend(row=rows[known], sequence=sequences[known], is_backward=is_backward)
        if any(stacks := [one.call_stack for one in arguments]):  # in torch 1.8 to 1.10
            frames = self._stacks.of(text if type(text) is str else "" for text in stacks)
            columns = {"frame": frames, "thread": threads, **events.span}
            self._trace.frames.extend(**take(columns, frames != NOTHING))

    def _add_work(self, call: tuple[str, bytes, bytes, bytes]) -> int:
        shapes, dtypes, *amounts = _work(*call)
        self._works.append((*(self._codes[text] for text in (call[0], shapes, dtypes)), *amounts))
        return len(self._works) - 1

    def annotations(self, events: Events) -> None:
        columns = {"thread": events.lanes(), **events.span}
        columns["name"] = self._codes.of(_STEP_NUMBER.sub("", name) for name in events.names)
        is_collective = np.array([name.startswith("gloo:") for name in events.names], bool)
        self._trace.regions.extend(**take(columns, ~is_collective))
        self._trace.spans.extend(kind=self._codes[COLLECTIVE], **take(columns, is_collective))

    def frames(self, events: Events) -> None:
        codes = self._codes
        # The names of built-in functions hold an address, so they seldom repeat.
        events = events.where([not name.startswith("<built-in") for name in events.names])
        frames = self._frames.of(events.names)
        columns = {"frame": frames, "thread": events.lanes(), **events.span}
        self._trace.frames.extend(**take(columns, frames != NOTHING))
        if (frames != NOTHING).any() and _NO_LINES not in self._trace.notes:
            self._trace.notes.append(_NO_LINES)
        others = events.where(frames == NOTHING)
        modules = others.where([name.startswith(_MODULE) for name in others.names])
        names = [name.removeprefix(_MODULE) for name in modules.names]  # the class and a count, as `Linear_3`
        self._trace.spans.extend(
            kind=codes[MODULE],
            name=codes.of(names),
            type=codes.of(name.rpartition("_")[0] or name for name in names),
            thread=modules.lanes(),
            **modules.span,
        )

    def backward_flows(self, is_start: bool, events: Events) -> None:
        flows = self._flow_ids.of(str(event.id) for event in events.events)
        self._flows.extend(flow=flows, is_start=is_start, thread=events.lanes(), start=events.times())

    def finish(self, with_steps: bool = True) -> None:
        self._link(self._trace.spans.columns(), self.numbered.columns())
        if with_steps:
            self._trace.spans.extend(**self._steps())

    def _steps(self) -> Columns:
        spans, numbered, codes = self._trace.spans.columns(), self.numbered.columns(), self._codes
        roles = np.zeros(len(codes), np.int64)
        for name in np.union1d(pd.unique(spans["name"]), self._trace.regions.columns()["name"]).tolist():
            roles[name] = -1
        for name, code in codes.items():
            if roles[code]:
                roles[code] = next((role for role, words in ROLES.items() if words.match(str(name))), 0)
        is_backward = spans["forward"] != MISSING
        is_backward[numbered["row"][numbered["is_backward"] == 1]] = True
        return find_steps(spans, self._trace.regions.columns(), roles, is_backward, codes)

    def _link(self, spans: Columns, numbered: Columns) -> None:
        """A backward node has the number of the operator that made it: the last to begin with that number."""
        numbered = take(numbered, np.argsort(spans["start"][numbered["row"]], kind="stable")[::-1])
        forward, backward = (take(numbered, numbered["is_backward"] == side) for side in (0, 1))
        # Each thread counts for itself, so only a flow can tell apart a number that two threads used.
        threads = spans["thread"][forward["row"]]
        is_shared = threads != threads[rows_of(forward["sequence"], forward["sequence"])]
        forward = take(forward, ~np.isin(forward["sequence"], forward["sequence"][is_shared]))
        links = spans["forward"]
        links[backward["row"]] = pick(forward["row"], rows_of(forward["sequence"], backward["sequence"]))
        if len(self._flows):
            flows, rows = self._flows.columns(), numbered["row"][::-1]
            own = spans["thread"][rows], spans["start"][rows], spans["end"][rows]
            parents, found = enclosing(own, flows["thread"], flows["start"])
            starts, ends = flows["is_start"] == 1, (flows["is_start"] == 0) & (found != MISSING)
            sources = pick(rows, pick(found[starts], rows_of(flows["flow"][starts], flows["flow"][ends])))
            nodes, sources = found[ends][sources != MISSING], sources[sources != MISSING]
            links[rows[nodes]] = sources
            # The engine's own event around a node has the same number.
            sequences = numbered["sequence"][::-1]
            is_wrapped = pick(sequences, parents[nodes]) == sequences[nodes]
            links[rows[parents[nodes[is_wrapped]]]] = sources[is_wrapped]
