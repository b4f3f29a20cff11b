"""Steps that wait for their batch."""

from collections.abc import Iterator

import numpy as np

from gpuprof_nb._analysis.findings.common import Finding, heaviest_call, least_stake_ns, share
from gpuprof_nb._analysis.findings.idle import IdleTime
from gpuprof_nb._analysis.findings.pytorch.gain import gain
from gpuprof_nb._analysis.findings.pytorch.in_workers import in_workers
from gpuprof_nb._analysis.findings.pytorch.settings import loader_workers
from gpuprof_nb._analysis.findings.whereabouts import Whereabouts
from gpuprof_nb._analysis.framework.steps import loop_of
from gpuprof_nb._analysis.host import period_of
from gpuprof_nb._analysis.idle import Gaps
from gpuprof_nb._analysis.intervals import covered, length
from gpuprof_nb._analysis.regions import with_descendants
from gpuprof_nb._model.missing import has_holes, missing_from
from gpuprof_nb._model.spans import PHASE
from gpuprof_nb._model.tables import Recording
from gpuprof_nb._model.units import format_duration

KIND = "waiting for the DataLoader"


def _waits(recording: Recording) -> np.ndarray:
    """Rows of `spans`. The first batch comes late because the loader starts, which is warm-up."""
    loop = loop_of(recording)
    return loop.steady_spans(loop.tree.named("data", PHASE))


def on_a_device(recording: Recording, gaps: IdleTime) -> Iterator[Finding]:
    """A wait costs nothing while the device still has work."""
    waiting = loop_of(recording).times(rows := _waits(recording))
    if total := gaps.take_if_notable(covered(*waiting, gaps.since, gaps.until)):
        yield _finding(recording, rows, total, f"The device idled {format_duration(total)} meanwhile")


def on_the_cpu(recording: Recording) -> Iterator[Finding]:
    if recording.tables.size("commands") or has_holes(missing_from(recording)):
        return
    loop = loop_of(recording)
    total = int(loop.tree.ns[rows := _waits(recording)].sum()) // max(1, len(np.unique(loop.process)))
    if total >= least_stake_ns(recording):
        yield _finding(recording, rows, total, f"That is {format_duration(total)}")


def _finding(recording: Recording, rows: np.ndarray, total: int, cost: str) -> Finding:
    loop = loop_of(recording)
    tree, steady_ns, waiting = loop.tree, loop.ns[~loop.is_warm_up], loop.times(rows)
    none, seen = np.full(len(waiting[0]), -1), None
    if period_of(recording):
        seen = Whereabouts(recording, Gaps(*waiting, none, none)).during(none < 0, length(*waiting))
    # In a trace, only the operators within a wait may have lines.
    inner = with_descendants(np.isin(np.arange(len(tree)), rows), tree.parents)
    placed = np.flatnonzero(inner & tree.spans.where(tree.sites["line"].notna()))
    place = heaviest_call(tree.spans, tree.ns[placed], placed) if len(placed) else (None, None)
    workers_place, of_workers = in_workers(recording, waiting)
    return Finding(
        KIND,
        total,
        *(workers_place or place),
        f"A step of {format_duration(steady_ns.mean())} waited "
        f"{format_duration(tree.ns[rows].sum() / len(steady_ns))} for its batch. "
        f"{cost}, {share(total, recording)} of the time."
        + (seen.sentences if seen and seen.place != place else "")
        + of_workers
        + gain(recording, total, "With each batch ready in time"),
        _advice(loader_workers(recording, place[1])),
    )


def _advice(workers: int | None) -> str:
    first = {
        None: "Give the DataLoader more num_workers",
        0: "With num_workers=0, the loop loads each batch itself. Give the DataLoader some workers",
    }.get(workers, f"Raise the DataLoader's num_workers from {workers}")
    return (
        f"{first}, and set persistent_workers=True. If the cores are all busy, do less for each sample: "
        "decode and transform the data once, ahead of time."
    )
