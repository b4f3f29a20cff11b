"""Where the time went, split in the way that says most about this kind of profile."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.breakdown import breakdown, coarse_breakdown, command_kinds
from gpuprof_nb._analysis.cluster.busy import Busy, BusyIntervals, task_rows
from gpuprof_nb._analysis.cluster.labelling import positions
from gpuprof_nb._analysis.collectives.members import are_collectives
from gpuprof_nb._analysis.framework.steps import loop_of
from gpuprof_nb._analysis.grouping import compact, has_only_durations
from gpuprof_nb._analysis.host import period_of
from gpuprof_nb._analysis.idle import idle_gaps, knows_idle_time, profiled_ns, unwatched, users_time, watched
from gpuprof_nb._analysis.intervals import covered
from gpuprof_nb._analysis.names import kernel_label
from gpuprof_nb._model.collectives import COMMUNICATION
from gpuprof_nb._model.holders import Holder
from gpuprof_nb._model.missing import KERNELS_ALONE
from gpuprof_nb._model.names import cut
from gpuprof_nb._model.spans import PHASE, PHASES
from gpuprof_nb._model.tables import Recording, rows_of
from gpuprof_nb._model.units import format_duration, format_value
from gpuprof_nb._model.workers import NOTEBOOK, titled
from gpuprof_nb._views import labels, step_split

_UNKNOWN, _IDLE, _IN_TASKS = "unknown", "idle", "task"
# By the kinds of `breakdown()`, and two more. Work on a device is blue or green, and its lack is warm.
_LOOKS = {
    "kernel": ("kernels", "#6aa9e6"),
    COMMUNICATION: ("communication", "#b194e0"),
    "copy": ("copies", "#5fc088"),
    "compile": ("compiling", "#c9a48c"),
    "launch": ("launch delay", "#e3c44d"),
    "host": ("host code", "#f4a659"),
    _IN_TASKS: ("tasks on the host", "#f4a659"),
    _IDLE: ("idle", "#ec8a9a"),
    _UNKNOWN: (_UNKNOWN, "#b4b9c0"),
}
_GREY = _LOOKS[_UNKNOWN][1]
_RANKED_COLOURS = ("#f09a45", "#f5b574", "#f9cc9e", "#fbe0c4")  # shades, so none is taken for a line's own
_ON_DEVICE = {"kernel": "Kernels", COMMUNICATION: "Communication", "copy": "Copies"}
_DOINGS = dict(
    zip(
        step_split.PARTS,
        ("loading data", "the forward pass", "the backward pass", "the optimizer"),
        strict=False,
    )
)
MOST_COMMANDS = 500_000  # past this, the result does not wait for the causes of idle time
_NOTABLE, _UNEVEN, _FEWEST_PERIODS = 0.2, 1.25, 3


class Part(NamedTuple):
    name: str
    colour: str
    ns: float


class Split(NamedTuple):
    sentence: str
    parts: list[Part]  # they add up to the time that the sentence names


def split_of(recording: Recording) -> Split:
    if recording.holders is not None:
        return _out_of_memory(recording, recording.holders)
    if has_only_durations(recording):
        return _by_kernel(recording)
    if found := _by_worker(recording):
        return found
    commands = compact(recording)
    rows = (breakdown if len(commands) <= MOST_COMMANDS else coarse_breakdown)(recording)
    return _by_kind(recording, rows) if len(commands) else _by_phase(recording) or _by_line(recording, rows)


def _of(ns: float, whole_ns: float) -> str:
    return f"{labels.share_text(ns / whole_ns)} of the {format_duration(whole_ns)}"


def _mostly(ns: float, whole_ns: float) -> str:
    return "mostly" if 2 * ns > whole_ns else "most of all"


def _parts(totals: dict[str, float]) -> list[Part]:
    return [Part(*look, totals[kind]) for kind, look in _LOOKS.items() if totals.get(kind, 0) > 0]


def _ranked(totals: Iterable[tuple[str, int]], rest: str) -> list[Part]:
    """The first few by name, and the rest as one."""
    named = list(totals)
    parts = [Part(name, colour, ns) for (name, ns), colour in zip(named, _RANKED_COLOURS, strict=False)]
    return [*parts, Part(rest, _GREY, sum(ns for _, ns in named[len(parts) :]))]


def _kernel_totals(recording: Recording, kinds: Iterable[str]) -> Counter[str]:
    commands, totals = compact(recording), Counter[str]()
    chosen = (commands.sites["kind"].isin(kinds) & ~are_collectives(commands.sites)).to_numpy(bool)
    for name, ns in zip(commands.sites["name"][chosen], commands.sums("duration_ns")[1][chosen], strict=True):
        totals[name] += int(ns)
    return totals


def _out_of_memory(recording: Recording, holders: Sequence[Holder]) -> Split:
    sentence = f"Memory ran out after {format_duration(recording.duration_ns)}"
    if (top := max(holders, key=lambda one: one.bytes, default=None)) is not None:
        sentence += f", and {cut(top.holder)} holds the most: {format_value(top.bytes, 'B')}"
    return Split(f"{sentence}.", [])


def _by_kernel(recording: Recording) -> Split:
    totals = _kernel_totals(recording, compact(recording).sites["kind"].unique())
    parts = _ranked(((kernel_label(recording, name), ns) for name, ns in totals.most_common()), "others")
    top = f"{parts[0].name} took {_of(parts[0].ns, max(1, totals.total()))}"
    return Split(f"The file has no timeline, but {top} that commands ran.", parts)


def _by_worker(recording: Recording) -> Split | None:
    """The mean of the workers, since some kernel of some worker runs nearly all the time."""
    names = recording.workers["worker"].tolist()
    if len(names) < 2 or not knows_idle_time(recording):
        return None
    commands, tasks = recording.commands, task_rows(recording)
    working = np.union1d(positions(commands), positions(tasks))
    if not len(tasks) and NOTEBOOK in [names[one] for one in working]:
        return None
    # A worker that got no task is as idle as can be.
    chosen = np.flatnonzero(np.array(names) != NOTEBOOK) if len(tasks) else working
    if len(chosen) < 2:
        return None
    layers = {kind: commands[own] for kind, own in command_kinds(commands).items()} | {_IN_TASKS: tasks}
    whole_ns, spans, so_far = recording.duration_ns, BusyIntervals.none(), {}
    totals: dict[str, float] = {}
    for kind, rows in layers.items():
        spans = spans.joined(BusyIntervals.of(rows))
        so_far[kind] = np.minimum(Busy(spans).totals(len(names))[chosen], whole_ns)
        totals[kind] = so_far[kind].mean() - sum(totals.values())
    totals[_UNKNOWN if KERNELS_ALONE in recording.notes else _IDLE] = whole_ns - sum(totals.values())
    own_ns, doing = (so_far[_IN_TASKS], "tasks") if len(tasks) else (so_far["kernel"], "kernels")
    workers = "Workers" if NOTEBOOK in names else "Ranks"
    sentence = f"{workers} ran {doing} for {_of(own_ns.mean(), whole_ns)} on average"
    if own_ns.max() > _UNEVEN * own_ns.mean():
        sentence += ", from " + " to ".join(
            f"{labels.share_text(own_ns[at] / whole_ns)} ({titled(names[chosen[at]])})"
            for at in (own_ns.argmin(), own_ns.argmax())
        )
    elif totals[COMMUNICATION] >= _NOTABLE / 2 * whole_ns:
        sentence += f", and only communicated for {labels.share_text(totals[COMMUNICATION] / whole_ns)}"
    return Split(f"{sentence}.", _parts(totals))


def _by_kind(recording: Recording, rows: pd.DataFrame) -> Split:
    totals = Counter[str]()
    for kind, ns in rows_of(rows[["kind", "time_ns"]]):
        totals[kind] += ns
    unwatched_ns = 0  # of the gaps in the user's time
    if len(unwatched(recording)[0]):
        gaps = idle_gaps(recording)[:2]
        in_users, in_watched = (int(covered(*of(recording), *gaps).sum()) for of in (users_time, watched))
        # The time between a dashboard's cells, and the profiler's own, is nobody's.
        totals[_UNKNOWN] = max(0, totals[_UNKNOWN] - int((gaps[1] - gaps[0]).sum()) + in_users)
        unwatched_ns = in_users - in_watched
    if knows_idle_time(recording) and KERNELS_ALONE not in recording.notes:
        totals[_IDLE] = max(0, totals[_UNKNOWN] - unwatched_ns)
        totals[_UNKNOWN] -= totals[_IDLE]
    whole_ns, parts = max(1, totals.total()), _parts({**totals})
    idle_ns = sum(totals[kind] for kind in ("compile", "launch", "host", _IDLE))
    kind = max(_ON_DEVICE, key=totals.__getitem__)
    device = "the device was" if len(recording.device_names) < 2 else "all devices were"
    if idle_ns > max(totals[kind], totals[_UNKNOWN]):
        cause = _idle_cause(recording, rows, totals, idle_ns)
        return Split(f"{device.capitalize()} idle for {_of(idle_ns, whole_ns)}{cause}.", parts)
    if not totals[kind]:
        return Split(f"No command has times, so where the {format_duration(whole_ns)} went is unknown.", [])
    sentence = f"{_ON_DEVICE[kind]} took {_of(totals[kind], whole_ns)}{_busy_cause(recording, rows, kind)}"
    if totals[_UNKNOWN] >= max(idle_ns, _NOTABLE * whole_ns):
        sentence += (
            f"; the profile does not show what filled {labels.share_text(totals[_UNKNOWN] / whole_ns)}"
        )
    elif idle_ns >= _NOTABLE * whole_ns:
        cause = _idle_cause(recording, rows, totals, idle_ns)
        sentence += f"; {device} idle for {labels.share_text(idle_ns / whole_ns)}{cause}"
    return Split(f"{sentence}.", parts)


def _top_line(recording: Recording, rows: pd.DataFrame, kind: str) -> tuple[str, int]:
    placed = rows_of(rows.loc[(rows["kind"] == kind) & rows["line"].notna(), ["file", "line", "time_ns"]][:1])
    return next(((recording.place_text(file, line), ns) for file, line, ns in placed), ("", 0))


def _busy_cause(recording: Recording, rows: pd.DataFrame, kind: str) -> str:
    if kind == "kernel" and (totals := _kernel_totals(recording, ["kernel"])):
        ((name, ns),) = totals.most_common(1)
        how_much = "all in" if len(totals) == 1 else f"{_mostly(ns, totals.total())} in"
        return f", {how_much} {kernel_label(recording, name)}" if ns >= _NOTABLE * totals.total() else ""
    place, ns = _top_line(recording, rows, kind)
    return place and f", {_mostly(ns, rows.loc[rows['kind'] == kind, 'time_ns'].sum())} from {place}"


def _idle_cause(recording: Recording, rows: pd.DataFrame, totals: Counter[str], idle_ns: int) -> str:
    place, place_ns = _top_line(recording, rows, "host")
    causes = {
        "while programs were compiled": totals["compile"],
        "while launched commands had yet to start": totals["launch"],
        f"while the host ran {place}": place_ns,
    }
    if recording.tables.size("spans") and len(loop := loop_of(recording)):
        gaps = idle_gaps(recording)[:2]
        for phase in PHASES:
            during = loop.times(np.flatnonzero(loop.tree.named(phase, PHASE)))
            causes[f"{'while' if phase == 'data' else 'in'} {_DOINGS[phase]}"] = covered(*during, *gaps).sum()
    cause = max(causes, key=causes.__getitem__)
    return f", {_mostly(causes[cause], idle_ns)} {cause}" if causes[cause] >= _NOTABLE * idle_ns else ""


def _by_phase(recording: Recording) -> Split | None:
    """A model's loop on the CPU. Of several processes, it is the mean."""
    if not recording.tables.size("spans") or not len(loop := loop_of(recording)):
        return None
    whole_ns, processes, steady = profiled_ns(recording), len(np.unique(loop.process)), ~loop.is_warm_up
    phase_ns, warm_ns = loop.phase_ns[:, steady].sum(axis=1) / processes, loop.ns[~steady].sum() / processes
    if 2 * (stepping_ns := phase_ns.sum() + warm_ns) < whole_ns or not steady.any():
        return None
    whole_ns, top = max(whole_ns, stepping_ns), int(phase_ns.argmax())
    rest = Part("warm-up", "#c9a48c", warm_ns), Part("outside steps", "#d0d3d8", whole_ns - stepping_ns)
    own, step = (format_duration(ns[steady].mean()) for ns in (loop.phase_ns[top], loop.ns))
    if not loop.tree.of_kind(PHASE).any():  # as in a trace of JAX
        parts = [Part("steps", _RANKED_COLOURS[0], phase_ns[top]), *rest]
        return Split(f"Steps of {step} each took {_of(phase_ns[top], whole_ns)}.", parts)
    parts = [*map(Part, step_split.PARTS, step_split.COLOURS, phase_ns), *rest]
    doing = _DOINGS.get(step_split.PARTS[top], "your other code")
    in_step = f"{own} of each {step} step"
    if warm_ns > phase_ns[top]:
        return Split(f"Warm-up took {_of(warm_ns, whole_ns)}; after it, {doing} took {in_step}.", parts)
    return Split(f"{doing.capitalize()} took {_of(phase_ns[top], whole_ns)}, or {in_step}.", parts)


def _by_line(recording: Recording, rows: pd.DataFrame) -> Split:
    whole_ns, totals = profiled_ns(recording), Counter[str]()
    for kind, file, line, ns in rows_of(rows[["kind", "file", "line", "time_ns"]]):
        if kind != _UNKNOWN:
            totals[recording.place_text(file, line) or _LOOKS[kind][0]] += ns
    nothing = "No device work was recorded"
    if not totals:
        is_brief = whole_ns < _FEWEST_PERIODS * (period_of(recording) or 0)
        why = ", which is too short to sample your lines" * is_brief
        return Split(f"{nothing} in the {format_duration(whole_ns)}{why}.", [])
    whole_ns, parts = max(whole_ns, totals.total()), _ranked(totals.most_common(), "other lines")
    parts.append(Part(_UNKNOWN, "#d0d3d8", whole_ns - totals.total()))
    return Split(f"{nothing}; on the host, {parts[0].name} took {_of(parts[0].ns, whole_ns)}.", parts)
