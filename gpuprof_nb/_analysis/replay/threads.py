"""The host's side of the graph: its steps, and what they had to follow on other threads."""

import numpy as np

from gpuprof_nb._analysis.collectives.meetings import Collectives
from gpuprof_nb._analysis.grouping import compact
from gpuprof_nb._analysis.host import HostSamples
from gpuprof_nb._analysis.launches import SlowLaunches
from gpuprof_nb._analysis.replay import across
from gpuprof_nb._analysis.replay.blocking import Blocking, Links
from gpuprof_nb._analysis.replay.handoffs import handoffs, predecessors
from gpuprof_nb._analysis.replay.pacing import Pacing
from gpuprof_nb._analysis.replay.reporters import reporters
from gpuprof_nb._analysis.replay.steps import AFTER_CALLS, BEFORE_CALLS, Added, Steps
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.tables import Recording
from gpuprof_nb._model.workers import STRIDE

_RETURN_NS = 100_000  # a call may take this long to return, once it has handed its command over


def _calls(recording: Recording, collectives: Collectives | None, slow: SlowLaunches) -> Added:
    """The edges of the collectives and slow launches that held up a thread."""
    held = np.empty((4, 0), np.int64)
    if (found := collectives) is not None:
        held = np.array([found.rows["thread"], found.held_from, found.end, found.start])[:, found.on_host]
    threads, started = held[:2, :0]
    if len(slow.command):
        threads, started = (compact(recording)[column][slow.command] for column in ("thread", "start_ns"))
    handed = np.where(
        started >= np.maximum(slow.start, slow.end - _RETURN_NS), np.minimum(started, slow.end), MISSING
    )
    return {
        "collective call": (held[0], held[3], AFTER_CALLS),
        "collective start": (held[0], held[1], np.where(held[1] < held[2], AFTER_CALLS, BEFORE_CALLS)),
        "collective end": (held[0], held[2], BEFORE_CALLS),
        "launched": (threads, handed, BEFORE_CALLS),
        "launch end": (threads, slow.end, BEFORE_CALLS),
    }


def host_side(
    recording: Recording, samples: HostSamples, collectives: Collectives | None, slow: SlowLaunches
) -> tuple[Steps, Links, Pacing]:
    reporting = reporters(recording, samples)
    known = {**across.steps_of(recording, samples), **_calls(recording, collectives, slow), **reporting.steps}
    steps, none, is_cluster = Steps(recording, known), np.empty(0, np.int64), len(recording.workers) > 0
    before, pacing = predecessors(steps), Pacing(recording, samples, steps)
    handed, handing = (
        across.followed(recording, samples, steps, before) if is_cluster else handoffs(steps, before)
    )
    links, blocking = Links(none, none, none, none, none, (none, none)), None
    if not is_cluster and steps.are_tied and (samples.lane.any() or samples.is_blocked.any()):
        # Timing is a guess, which is needed only where a pause has too few samples to show what it was.
        pauses = samples.of_threads(steps.thread[handed], (steps.time[before[handed]], steps.time[handed]))
        is_guess = np.searchsorted(samples.at, pauses[1]) - np.searchsorted(samples.at, pauses[0]) < 2
        handed, handing, blocking = handed[is_guess], handing[is_guess], Blocking(recording, samples, steps)
    more = steps
    if blocking or pacing.places:
        more = Steps(recording, {**known, **pacing.steps(), **(blocking.steps() if blocking else {})})
        links = blocking.links(more) if blocking else links
    new, is_final = steps.renumbered(more), steps.is_last
    if across.shows_waits(recording, samples):
        is_final = is_final & (steps.thread // STRIDE == steps.main_thread // STRIDE)
    handed, handing = np.append(links.handed, new[handed]), np.append(links.handing, new[handing])
    finals, counts = np.append(links.finals, new[is_final]), ~np.isin(more.thread, reporting.threads)
    links = links._replace(
        handed=handed[counts[handing]], handing=handing[counts[handing]], finals=finals[counts[finals]]
    )
    return more, links, pacing
