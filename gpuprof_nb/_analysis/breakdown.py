"""Where all of a profile's time went, with each instant counted once."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.call_tree import CallTree, Place
from gpuprof_nb._analysis.collectives.meetings import collectives_of
from gpuprof_nb._analysis.collectives.members import are_collectives
from gpuprof_nb._analysis.grouping import compact
from gpuprof_nb._analysis.host import HostSamples
from gpuprof_nb._analysis.idle import idle_gaps, unwatched, whole_span
from gpuprof_nb._analysis.intervals import holding, length, sweep
from gpuprof_nb._analysis.launches import slow_launches
from gpuprof_nb._analysis.ledger import Ledger
from gpuprof_nb._model.collectives import COMMUNICATION
from gpuprof_nb._model.missing import missing_from
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.tables import Recording, table_of_rows

_NOWHERE: Place = (None, None)


def _unknown_from(recording: Recording) -> int:
    """From when a command that is missing, or one without times, may have kept a device busy."""
    commands = compact(recording)
    untimed = commands["enqueued_ns"][commands["end_ns"] == MISSING]
    return 0 if missing_from(recording) else max(0, int(untimed.min(initial=recording.duration_ns)))


def command_kinds(rows: pd.DataFrame) -> dict[str, "pd.Series[bool]"]:
    """Which commands or sites are of each kind, in the order in which the kinds claim time."""
    is_collective, moves = are_collectives(rows), rows["kind"].isin(["copy", "fill", "map"])
    return {"kernel": ~moves & ~is_collective, COMMUNICATION: is_collective, "copy": moves & ~is_collective}


def claims(recording: Recording, tree: CallTree) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each kind of known time, with nodes and their nanoseconds. `tree` has the commands and compilations."""
    commands, builds = compact(recording), compact(recording, "compilations")
    sites = commands.sites
    ledger, nodes = Ledger(whole_span(recording)), tree.leaves[0][commands.site]
    starts = np.where(commands["end_ns"] == MISSING, MISSING, commands["start_ns"])
    ends = np.maximum(starts, commands["end_ns"])
    of_kind = command_kinds(sites)

    def running(chosen: "pd.Series[bool]") -> tuple[np.ndarray, np.ndarray]:
        rows = commands.where(chosen)
        return nodes[rows], ledger.claim(starts[rows], ends[rows])

    yield "kernel", *running(of_kind["kernel"])
    yield COMMUNICATION, *running(of_kind[COMMUNICATION])
    if (found := collectives_of(recording)) is not None and (held := found.on_host).any():
        yield COMMUNICATION, found.waiting_at(tree), ledger.claim(found.held_from[held], found.end[held])
    yield "copy", *running(of_kind["copy"])
    ledger.claim(*unwatched(recording))
    building = ledger.claim(builds["start_ns"], np.maximum(builds["start_ns"], builds["end_ns"]))
    yield "compile", tree.leaves[1][builds.site], building
    ledger.claim(np.array([_unknown_from(recording)]), np.array([recording.duration_ns]))
    enqueued = commands["enqueued_ns"]
    yield "launch", nodes, ledger.claim(enqueued, np.maximum(enqueued, starts))
    if len((slow := slow_launches(recording)).command):  # a call can outlast its command
        yield "launch", nodes[slow.command], ledger.claim(slow.start, slow.end)
    if len(samples := HostSamples(recording, tree)):
        gaps = idle_gaps(recording)
        following = np.append(gaps.after, [-1])[holding(gaps.since, gaps.until, ledger.left[0])]
        yield "host", samples.node, samples.share_of(samples.of_launchers(ledger.left, following))


def _busy_ns(starts: np.ndarray, ends: np.ndarray, chosen: np.ndarray, until_ns: int) -> int:
    busy_ns = latest = 0
    for rows, firsts, _ in sweep(starts, ends):
        reach = np.maximum.accumulate(np.append(latest, np.minimum(ends[rows], until_ns) * chosen[rows]))
        busy_ns += int(np.maximum(reach[1:] - np.maximum(firsts, reach[:-1]), 0).sum())
        latest = reach[-1]
    return busy_ns


def coarse_breakdown(recording: Recording) -> pd.DataFrame:
    """Only the commands' kinds, with no lines. It takes a fraction of the time and the memory."""
    commands, whole_ns, totals = compact(recording), recording.duration_ns, Counter[str]()
    starts, ends, so_far = commands["start_ns"], commands["end_ns"], np.zeros(len(commands.sites), bool)
    for kind, chosen in command_kinds(commands.sites).items():
        if chosen.any():
            so_far |= chosen.to_numpy(bool)
            totals[kind] = _busy_ns(starts, ends, so_far[commands.site], whole_ns) - totals.total()
    totals["unknown"] = whole_ns - totals.total()
    return table_of_rows("breakdown", [(kind, *_NOWHERE, ns, ns / whole_ns) for kind, ns in totals.items()])


def breakdown(recording: Recording) -> pd.DataFrame:
    tree = CallTree(recording, compact(recording).sites, compact(recording, "compilations").sites)
    rows, whole_ns = Counter[tuple[str, Place]](), length(*whole_span(recording))
    for kind, nodes, nanoseconds in claims(recording, tree):
        totals = tree.totals(nodes, nanoseconds).tolist()
        rows.update({(kind, place): ns for place, ns in zip(tree.places, totals, strict=True) if ns})
        rows[kind, _NOWHERE] += int(nanoseconds.sum()) - sum(totals)
    rows["unknown", _NOWHERE] = whole_ns - rows.total()
    found = [(kind, *place, ns, ns / whole_ns) for (kind, place), ns in rows.most_common() if ns]
    return table_of_rows("breakdown", found)
