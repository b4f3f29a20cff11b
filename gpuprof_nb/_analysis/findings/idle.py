"""Why no device was at work: compilation, slow launches, a wait in a loop, tiny launches, or the host's work.

The rules take their share of each gap in that order, so no idle time is counted twice.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.call_tree import Place
from gpuprof_nb._analysis.cluster.busy import task_rows
from gpuprof_nb._analysis.findings.common import (
    Finding,
    heaviest_call,
    heaviest_place,
    least_stake_ns,
    place_of,
    share,
)
from gpuprof_nb._analysis.findings.idle_operators import in_operators
from gpuprof_nb._analysis.findings.idle_regions import region_sentence
from gpuprof_nb._analysis.findings.launches import slow_launch
from gpuprof_nb._analysis.findings.whereabouts import Seen, Whereabouts
from gpuprof_nb._analysis.grouping import codes_of, compact
from gpuprof_nb._analysis.host import period_of
from gpuprof_nb._analysis.idle import idle_gaps, knows_idle_time, unwatched, watched
from gpuprof_nb._analysis.intervals import covered, length, overlaps, union
from gpuprof_nb._analysis.launches import slow_launches
from gpuprof_nb._analysis.ledger import Ledger
from gpuprof_nb._analysis.names import kernel_label
from gpuprof_nb._model.records import MISSING, SHADOW_GAPS
from gpuprof_nb._model.tables import Recording, plain
from gpuprof_nb._model.units import format_count, format_duration
from gpuprof_nb._model.workers import NOTEBOOK

_FEWEST_WAITS, _FEWEST_LAUNCHES = 10, 30
_TINY_KERNEL_NS = 50_000
# A longer gap is the host's own work, not the cost of a launch.
_LONG_GAP_NS = 500_000
_MOVE_THE_WORK = (
    "Move the host's work there to the device, do it once ahead of time, or do it while a kernel runs."
)
_AT_THE_ENDS = (
    "If that is start-up or shutdown, a longer run pays it only once. Record only the steady part, or select "
    "it in the timeline, to see what limits that."
)
_STARTING_PROCESSES = (
    "Most of that went by before any worker's process had started and imported its libraries. Give the "
    "processes more work each time, or do the work in this one."
)


class IdleTime:
    """With how much of each no rule has explained yet."""

    def __init__(self, recording: Recording) -> None:
        self._recording, self._gaps = recording, idle_gaps(recording)
        self.since, self.until, self.before, self.after = self._gaps
        self._unwatched = unwatched(recording)
        self.unexplained = self.watched(self.since, self.until)

    @cached_property
    def _whereabouts(self) -> Whereabouts:
        return Whereabouts(self._recording, self._gaps)

    def host_in(self, rows: np.ndarray, idle_ns: int) -> Seen | None:
        """Where the host was in those gaps, if it was sampled."""
        if not period_of(self._recording) or idle_ns < least_stake_ns(self._recording):
            return None
        chosen = np.zeros(len(self.since), bool)
        chosen[rows] = True
        return self._whereabouts.during(chosen, idle_ns)

    def watched(self, since: np.ndarray, until: np.ndarray) -> np.ndarray:
        """How much of each of these times counts."""
        return np.asarray(until - since - covered(*self._unwatched, since, until))

    def take(self, wanted: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        taken = np.minimum(wanted, self.unexplained[rows]).astype(np.int64, copy=False)
        self.unexplained[rows] -= taken
        return np.asarray(taken)

    def take_if_notable(self, wanted: np.ndarray) -> int:
        """Too little for a finding of its own is left to the later rules."""
        is_notable = np.minimum(wanted, self.unexplained).sum() >= least_stake_ns(self._recording)
        return int(self.take(wanted).sum()) if is_notable else 0


Rule = Callable[[Recording, IdleTime], Iterator[Finding]]


def find(recording: Recording, first: Sequence[Rule] = ()) -> Iterator[Finding]:
    yield from compilation(recording)
    if not recording.tables.size("commands") or not knows_idle_time(recording):
        return
    gaps, builds = IdleTime(recording), recording.compilations
    if len(builds):
        gaps.take(covered(*union(plain(builds["start_ns"]), plain(builds["end_ns"])), gaps.since, gaps.until))
    for rule in (_slow_launches, *first, _wait_in_loop, _launch_bound, _idle_behind_host):
        for found in rule(recording, gaps):
            yield (
                found._replace(evidence=f"{found.evidence} {SHADOW_GAPS}")
                if SHADOW_GAPS in recording.notes
                else found
            )


def compilation(recording: Recording) -> Iterator[Finding]:
    if len(builds := recording.compilations):
        starts, ends = plain(builds["start_ns"]), plain(builds["end_ns"])
        total = length(starts, ends)
        yield Finding(
            "compilation",
            total,
            *heaviest_place(builds, ends - starts),
            f"Building {format_count(len(builds), 'program')} took {format_duration(total)}, "
            f"{share(total, recording)} of the time.",
            "Build once in an earlier cell and keep the kernel. Array libraries build on an operation's "
            "first use, so run the cell again to see its steady speed.",
        )


def _slow_launches(recording: Recording, gaps: IdleTime) -> Iterator[Finding]:
    slow = slow_launches(recording)
    own, gap, starts, ends = overlaps((slow.start, slow.end), (gaps.since, gaps.until))
    # Calls on several threads may overlap.
    inside = Ledger(watched(recording)).claim(starts, ends)
    wanted = np.bincount(gap, inside, len(gaps.since))
    if wanted.sum() >= least_stake_ns(recording):
        taken = inside * (gaps.take(wanted) / np.maximum(wanted, 1))[gap]
        if taken.any():
            yield slow_launch(recording, slow, np.bincount(own, taken, len(slow.start)).round())


def _wait_in_loop(recording: Recording, gaps: IdleTime) -> Iterator[Finding]:
    waits, commands = recording.waits, compact(recording)
    if len(waits) < _FEWEST_WAITS or not len(gaps.since):
        return
    starts, ends = plain(waits["start_ns"]), plain(waits["end_ns"])
    # A wait empties the queue, so it returns in a gap, and the next command is enqueued after that.
    gap = np.maximum(np.searchsorted(gaps.since, ends, "right") - 1, 0)
    following = gaps.after[gap]
    enqueued = commands["enqueued_ns"][following]
    stalls = (gaps.since[gap] <= ends) & (ends <= gaps.until[gap]) & (following >= 0) & (enqueued >= ends)
    if len(recording.workers):  # another thread's command, or another task's, did not wait for this one
        began = np.sort(plain(task_rows(recording)["start_ns"]))
        stalls &= commands["thread"][following] == plain(waits["thread"])
        stalls &= np.searchsorted(began, ends) == np.searchsorted(began, enqueued, "right")
    lines, _ = codes_of(waits["file"], waits["line"])
    stalls &= np.bincount(lines, stalls)[lines] >= _FEWEST_WAITS
    if stalls.any():
        # Without the wait, the host's work would hide behind the device's, but only for as long as that took.
        waited = np.where(stalls, ends - starts, 0)
        wanted = np.bincount(gap, waited, len(gaps.since))
        taken = gaps.take(wanted)
        blame = waited * (taken / np.maximum(wanted, 1))[gap]
        mine = stalls & (lines == np.bincount(lines, blame).argmax())
        seen = gaps.host_in(taken > 0, int(taken.sum()))
        yield Finding(
            "wait in a loop",
            int(taken.sum()),
            *place_of(waits, int(mine.argmax())),
            f"The host waited for the device {stalls.sum():,} times, and each time the device ran dry: "
            f"{format_duration(taken.sum())} idle, {share(taken.sum(), recording)} of the time."
            + (seen.sentences if seen else ""),
            "Wait, or read results back, once after the loop, so that the next step is queued while this "
            "one runs.",
        )


def _launch_bound(recording: Recording, gaps: IdleTime) -> Iterator[Finding]:
    commands = compact(recording)
    durations = commands["duration_ns"]
    tiny = commands.where(commands.sites["kind"] == "kernel") & (durations < _TINY_KERNEL_NS)
    durations = durations.astype(np.int32)[tiny]
    if len(durations) < _FEWEST_LAUNCHES:
        return
    mine = (gaps.before >= 0) & (gaps.after >= 0) & tiny[gaps.after] & (gaps.unexplained < _LONG_GAP_NS)
    idle = np.where(mine, gaps.unexplained, 0)
    gaps.unexplained[mine] = 0
    if idle.sum() > durations.sum(dtype=np.int64) / 2:
        small = commands.take(tiny)
        calls = pd.Series(small.counts).groupby(small.sites["name"], observed=True).sum()
        commonest = kernel_label(recording, str(calls.idxmax()))
        seen = gaps.host_in(mine, int(idle.sum()))
        yield Finding(
            "launch-bound",
            int(idle.sum()),
            *heaviest_call(commands, idle, gaps.after),
            f"{len(durations):,} kernels ran for a median of {format_duration(np.median(durations))} each "
            f"(most often {commonest}). The device idled {format_duration(idle.sum())} between them, "
            f"{share(idle.sum(), recording)} of the time." + (seen.sentences if seen else ""),
            "Give each launch more work: fuse the kernels, batch the data, or move the loop into the kernel.",
        )


def _idle_behind_host(recording: Recording, gaps: IdleTime) -> Iterator[Finding]:
    commands = compact(recording)
    long = np.flatnonzero(gaps.unexplained >= _LONG_GAP_NS)
    if not len(long):
        return
    starts, ends, last = gaps.since[long], gaps.until[long], gaps.after[long] < 0
    enqueued = np.where(last, MISSING, commands["enqueued_ns"][gaps.after[long]])
    # Once the next command is enqueued, the delay is the runtime's. So is a late return from the last wait.
    queued = np.clip(np.where(enqueued == MISSING, ends, enqueued), starts, ends)
    late, waits = gaps.unexplained[long] - gaps.watched(queued, ends), recording.waits
    late[last] -= covered(*union(plain(waits["start_ns"]), plain(waits["end_ns"])), starts[last], ends[last])
    rows = long[late >= _LONG_GAP_NS]
    idle = gaps.take(late[late >= _LONG_GAP_NS], rows)
    if not (total := int(idle.sum())):
        return
    advice = None
    if seen := gaps.host_in(rows, total):
        place, where = seen.place, f".{seen.sentences}"
    else:
        place, where = _between_commands(recording, gaps, rows, idle)
        times = gaps.since[rows], queued[late >= _LONG_GAP_NS]
        more, advice = in_operators(recording, times, total)
        if not advice and 2 * idle[(gaps.before[rows] < 0) | (gaps.after[rows] < 0)].sum() > total:
            advice = _AT_THE_ENDS
        where += region_sentence(recording, times, total) + more
    if len(began := plain(recording.workers["start_ns"][recording.workers["worker"] != NOTEBOOK])):
        early = np.clip(began.min() - gaps.since[rows], 0, idle)
        advice = _STARTING_PROCESSES if 2 * early[gaps.until[rows] >= began.min()].sum() > total else advice
    cause = "had nothing to run" if (commands["enqueued_ns"] == MISSING).all() else "waited for the host"
    yield Finding(
        "idle device",
        total,
        *place,
        f"The device {cause} for {format_duration(total)}, {share(total, recording)} of the time{where}",
        advice or _MOVE_THE_WORK,
    )


def _between_commands(
    recording: Recording, gaps: IdleTime, rows: np.ndarray, idle: np.ndarray
) -> tuple[Place, str]:
    """Without samples of the host, only the commands around the gaps say where they were."""
    commands = compact(recording)
    sides = gaps.before[rows], gaps.after[rows]
    lines, _ = codes_of(
        *(commands.sites[c].iloc[commands.site[side]] for side in sides for c in ("file", "line"))
    )
    # The gaps between one pair of lines add up. Those at the profile's two ends stand alone.
    pairs = np.select([side < 0 for side in sides], [len(rows), len(rows) + 1], lines)
    worst = rows[np.where(pairs == np.bincount(pairs, idle).argmax(), idle, 0).argmax()]
    before, after = (
        None if row < 0 else place_of(commands.sites, commands.site[row])
        for row in (gaps.before[worst], gaps.after[worst])
    )
    since, until = (None if place is None else recording.place_text(*place) for place in (before, after))
    where = f", most of all from {format_duration(gaps.since[worst])} to {format_duration(gaps.until[worst])}"
    if before is None or after is None:
        where = ", most of all " + (
            "before the first command" if before is None else "after the last command"
        )
    elif since and until:
        until = f"line {after[1]}" if before[0] == after[0] else until
        where = f", most of all between commands from {since}" + ("" if before == after else f" and {until}")
    return after or before or (None, None), f"{where}."
