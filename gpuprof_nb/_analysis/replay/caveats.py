"""Where the replay's assumptions fail for a recording, in words."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuprof_nb._analysis.collectives.members import are_collectives
from gpuprof_nb._analysis.grouping import codes_of
from gpuprof_nb._analysis.intervals import Intervals, covered, length, overlaps, union, without
from gpuprof_nb._analysis.regions import parent_rows
from gpuprof_nb._analysis.replay import across
from gpuprof_nb._analysis.replay.device import grouped, run_together
from gpuprof_nb._analysis.replay.graph import Graph, Work
from gpuprof_nb._model.missing import KERNELS_ALONE, has_holes, lost_counts, missing_from
from gpuprof_nb._model.records import MISSING, SHADOW_GAPS
from gpuprof_nb._model.tables import Recording, plain
from gpuprof_nb._model.units import format_count, format_duration

_NOTABLE = 0.05  # of the profile's time
_LONG_PAUSE_NS, _PROMPT, _REPEATED, _OFTEN = 1_000_000, 0.05, 3, 0.25
_DEEP_QUEUE = 1000
_MANY_LAUNCHES, _QUICK_LAUNCH_NS = 1000, 30_000

ARRIVALS = "Requests are taken to arrive as much sooner as their thread gets to them."


class Caveat(NamedTuple):
    text: str
    spans: Intervals | None = (
        None  # when the host, which is taken to have worked, may have waited for a device
    )


def refusal(recording: Recording) -> str | None:
    if not has_holes(missing := missing_from(recording)):
        return None
    lost = lost_counts({what: recording.dropped.get(what, 0) for what in ("commands", "waits")})
    fault = f"lost {' and '.join(lost)}" if lost else f"is partial ({', '.join(missing)})"
    return (
        f"What-if needs every command and wait, and this profile {fault}: the time that they took would "
        "pass for the host's. See its notes, and record again."
    )


def caveats(recording: Recording, graph: Graph) -> list[Caveat]:
    of_host = (_untied, _threads, _absent_ranks, _paced, _tasks, _blind_waits, _long_waits, _unseen_waits)
    rules = (_ends_early, _shadowed, _untimed, _no_waits, *of_host, _shared_cores, _shared_device, _crowded)
    found = (one for rule in rules for one in rule(recording, graph))
    return [Caveat(one) if isinstance(one, str) else one for one in found]


def doubts(found: list[Caveat], graph: Graph) -> Work:
    """The share of each command and host stretch that may hold up more than the graph shows."""

    def share(spans: list[Intervals], starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        merged = union(*map(np.concatenate, zip(*spans, strict=True)))
        return np.asarray(covered(*merged, starts, ends) / np.maximum(ends - starts, 1))

    spans, times = [graph.links.unsure, *(one.spans for one in found if one.spans)], graph.steps.time
    return Work(share(spans, graph.starts, graph.ends), share(spans[:1], times - graph.host_ns, times))


def _ends_early(recording: Recording, _: Graph) -> Iterator[str]:
    if missing_from(recording):
        yield "The profile is partial, so a gain is of the recorded time only, and not of the whole run."


def _shadowed(recording: Recording, _: Graph) -> Iterator[str]:
    if SHADOW_GAPS in recording.notes:
        yield SHADOW_GAPS


def _untimed(recording: Recording, graph: Graph) -> Iterator[str]:
    if count := len(recording.commands) - len(graph.timed):
        yield f"Without times for {format_count(count, 'command')}, waiting for them is taken as fixed."


def _untied(recording: Recording, graph: Graph) -> Iterator[str]:
    if count := int(graph.timed["enqueued_ns"].isna().sum()):
        yield (
            f"Without a host call for {format_count(count, 'command')}, the gaps before them are kept; "
            "if the host set that pace, the gain is smaller."
        )


def _threads(recording: Recording, graph: Graph) -> Iterator[str]:
    if len(recording.workers):
        have_met = graph.collectives is not None and len(graph.collectives.met)
        yield across.OF_TASKS if len(recording.tasks) else across.OF_MEETINGS if have_met else across.OF_RANKS
    elif (count := int(graph.steps.is_first.sum())) > 1:
        seen = format_count(len(np.unique(graph.links.handed)), "hand-off")
        yield (
            f"Among the {count:,} host threads, {seen} showed in their stacks or their timing, and otherwise "
            "they are taken as independent. A region covers only its own thread's work."
        )


def _tasks(recording: Recording, graph: Graph) -> Iterator[str]:
    regions = recording.regions
    starts, ends, threads = (plain(regions[column]) for column in ("start_ns", "end_ns", "thread"))
    parents = parent_rows(regions)
    order = np.lexsort((starts, parents, threads))
    later, earlier = order[1:], order[:-1]
    siblings = (threads[later] == threads[earlier]) & (parents[later] == parents[earlier])
    if graph.steps.are_tied and (siblings & (starts[later] < ends[earlier])).any():
        yield (
            "Regions overlap on one thread, as asyncio tasks do. They keep their recorded order, and the "
            "time in which they overlap counts for each."
        )


def _no_waits(recording: Recording, graph: Graph) -> Iterator[Caveat]:
    if KERNELS_ALONE in recording.notes:
        yield Caveat(
            "The file records no waits. If the host waited for these kernels, the gain is larger.",
            union(graph.starts, graph.ends),
        )


def _blind_waits(recording: Recording, _: Graph) -> Iterator[Caveat]:
    waits = recording.waits[~recording.waits["id"].isin(recording.dependencies["id"])]
    spans = plain(waits["start_ns"]), plain(waits["end_ns"])
    if (blind_ns := length(*spans)) > _NOTABLE * recording.duration_ns:
        yield Caveat(
            f"The host waited {format_duration(blind_ns)} for something that was not recorded. That is taken "
            "as fixed, so the gain may be larger.",
            spans,
        )


def _long_waits(_: Recording, graph: Graph) -> Iterator[Caveat]:
    if count := len((waits := graph.outlasting).node):
        yield Caveat(
            f"{format_count(count, 'wait')} lasted until another command had ended. That is taken to go on "
            "while they have something to wait for; if it stops, the gain is larger.",
            (graph.ends[waits.asked], graph.ends[waits.until]),
        )


def _unseen_waits(recording: Recording, graph: Graph) -> Iterator[Caveat]:
    steps, ends = graph.steps, np.sort(graph.ends)
    paused = (graph.host_ns > _LONG_PAUSE_NS) & ~steps.within(*steps.spans("wait"))
    if len(ends) and paused.any():
        times, pauses = steps.time[paused], graph.host_ns[paused]
        after, before = np.searchsorted(ends, times, "right"), np.searchsorted(ends, times - pauses, "right")
        # The device fell idle just then: one that is still at work ends some command all the time.
        idle = np.searchsorted(np.sort(graph.starts), times) == after
        prompt = idle & (after > before) & (times - ends[after - 1] < _PROMPT * pauses)
        if prompt.sum() >= _REPEATED and pauses[prompt].sum() > _OFTEN * recording.duration_ns:
            yield Caveat(
                f"{prompt.sum():,} times the host went on just as the device fell idle, with no wait "
                "recorded. If it was waiting for it, as through a callback, the device's gain is larger.",
                ((times - pauses)[prompt], times[prompt]),
            )


def _shared_cores(recording: Recording, graph: Graph) -> Iterator[Caveat]:
    on_host = graph.timed["device"].isin(recording.host_devices).to_numpy()
    if on_host.any():
        busy, waits = union(graph.starts[on_host], graph.ends[on_host]), recording.waits
        waiting = union(plain(waits["start_ns"]), plain(waits["end_ns"]))
        beside = without(without(busy, waiting), graph.resting)
        if (beside_ns := length(*beside)) > _NOTABLE * recording.duration_ns:
            yield Caveat(
                f"The device is the host's CPU, and ran beside the host for {format_duration(beside_ns)}. "
                "If the host was computing then, they competed for cores and the gain is larger.",
                beside,
            )


def _together(graph: Graph) -> Iterator[tuple[np.ndarray, Intervals]]:
    """For each device that ran several kernels at once: its kernels' rows, and when it did."""
    rows = np.flatnonzero(graph.timed["kind"].isin(["kernel"]) & ~are_collectives(graph.timed))
    for own in grouped(rows, codes_of(graph.timed["device"])[0][rows]):
        own = own[np.argsort(graph.starts[own], kind="stable")]
        if run_together(starts := graph.starts[own], ends := graph.ends[own]):
            starts, ends = starts[1:], np.minimum(ends[1:], np.maximum.accumulate(ends)[:-1])
            yield own, union(starts[ends > starts], ends[ends > starts])


def lent(graph: Graph, critical: Work) -> Work:
    """The share of each kernel's time that went to another, on the critical path, if the two took turns."""
    shares = np.zeros(len(graph.timed))
    for rows, spans in _together(graph):
        on_path = rows[critical.commands[rows]]
        *_, starts, ends = overlaps(spans, union(graph.starts[on_path], graph.ends[on_path]))
        own = graph.starts[rows], graph.ends[rows]
        shares[rows] = covered(starts, ends, *own) / np.maximum(own[1] - own[0], 1) / 2
    return Work(shares, np.zeros(len(graph.steps)))


def _shared_device(_: Recording, graph: Graph) -> Iterator[str]:
    if any(_together(graph)):
        yield (
            "Kernels ran at the same time on one device. What they cost each other is taken as fixed, and "
            "the range allows for their having taken turns."
        )


def _paced(recording: Recording, graph: Graph) -> Iterator[str]:
    if places := graph.pacing.places:
        yield (
            f"A loop sleeps until a deadline at {recording.place_text(*places[0])}, so it would sleep away "
            "what is saved. For the gain in its work, put a region around that, and give it as the point."
        )


def _absent_ranks(_: Recording, graph: Graph) -> Iterator[str]:
    if (found := graph.collectives) is not None and (count := len(found.start) - len(found.met)):
        yield (
            f"For {format_count(count, 'collective')}, the other ranks' part is not in this profile. Those "
            "ranks are taken to get as much faster, and the wait for them counts as communication."
        )


def _crowded(recording: Recording, graph: Graph) -> Iterator[Caveat]:
    enqueued = plain(graph.timed["enqueued_ns"])
    known = enqueued != MISSING
    times = np.sort(enqueued[known])
    gaps = np.diff(times)
    quick = gaps[gaps < _QUICK_LAUNCH_NS]
    if len(quick) >= _MANY_LAUNCHES and quick.sum() > _NOTABLE * recording.duration_ns:
        yield Caveat(
            f"{len(quick):,} launches came within {format_duration(_QUICK_LAUNCH_NS)} of the one before. "
            "Profiling slows those, which understates the device's part.",
            (times[:-1][gaps < _QUICK_LAUNCH_NS], times[1:][gaps < _QUICK_LAUNCH_NS]),
        )
    depth = np.arange(len(times)) - np.searchsorted(np.sort(graph.ends[known]), times)
    if depth.max(initial=0) >= _DEEP_QUEUE and not recording.host_devices:
        full = depth[:-1] >= depth.max() * 0.9
        yield Caveat(
            f"Up to {depth.max():,} commands were queued. A driver whose queue is full makes launches wait, "
            "which passes for host work, so the gain may be larger.",
            (times[:-1][full], times[1:][full]),
        )
