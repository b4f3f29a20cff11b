"""Totals for each line of the user's code."""

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.call_tree import CallTree
from gpuprof_nb._analysis.grouping import compact
from gpuprof_nb._analysis.host import HostSamples
from gpuprof_nb._analysis.idle import idle_gaps, knows_idle_time
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.tables import Compact, Recording, nullable, plain, table


def _spans(rows: Compact) -> np.ndarray:
    return np.asarray(rows.sums("end_ns")[1] - rows.sums("start_ns")[1])


def sampled_ns(recording: Recording, samples: HostSamples) -> tuple[np.ndarray, ...]:
    """Each sample's host time, and its idle time where that is known."""
    if not knows_idle_time(recording):
        return samples.wall_ns(None)[:1]
    gaps = idle_gaps(recording)
    return samples.wall_ns(samples.of_launchers((gaps.since, gaps.until), gaps.after))


def _host_figures(recording: Recording, tree: CallTree, inclusive: bool) -> np.ndarray:
    """Two rows: each line's host time, and its idle time."""
    found = np.full((2, len(tree.places)), MISSING)
    if len(samples := HostSamples(recording, tree)):
        for row, ns in enumerate(sampled_ns(recording, samples)):
            found[row] = tree.totals(samples.node, ns, inclusive)
        found[:, [line is None for _, line in tree.places]] = MISSING
    return found


def by_line(recording: Recording, inclusive: bool = False) -> pd.DataFrame:
    commands, waits, builds = (compact(recording, name) for name in ("commands", "waits", "compilations"))
    tree = CallTree(recording, commands.sites, waits.sites, builds.sites)

    def total(table: int, values: np.ndarray) -> np.ndarray:
        return tree.totals(tree.leaves[table], values, inclusive)

    def known_total(column: str, chosen: np.ndarray) -> np.ndarray:
        """MISSING where there are such commands, and none has a value."""
        counts, sums = commands.sums(column) * chosen if chosen.any() else (chosen, chosen)
        return np.where((total(0, counts) == 0) & (total(0, chosen) > 0), MISSING, total(0, sums))

    is_kernel, is_copy = ((commands.sites["kind"] == kind).to_numpy() for kind in ("kernel", "copy"))
    figures = {
        "device_ns": known_total("duration_ns", commands.counts > 0),
        "launches": total(0, commands.counts * is_kernel),
        "copies": total(0, commands.counts * is_copy),
        "bytes": known_total("bytes", is_copy),
        "waits": total(1, waits.counts),
        "wait_ns": total(1, _spans(waits)),
        "compile_ns": total(2, _spans(builds)),
    }
    host = _host_figures(recording, tree, inclusive)
    calls = np.concatenate(tree.leaves)
    has_calls = tree.totals(calls, np.ones_like(calls), inclusive) > 0
    # No time on a line that a thread without samples ran is not known to be none.
    threads = np.concatenate([plain(one.sites["thread"]) for one in (commands, waits, builds)])
    unseen = tree.totals(
        calls, ~np.isin(threads, recording.host_samples["thread"].dropna().unique()), inclusive
    )
    figures["host_ns"], figures["idle_ns"] = np.where((unseen > 0) & (host[0] == 0), MISSING, host)
    sizes = np.maximum([figures[name] for name in ("device_ns", "host_ns", "wait_ns")], 0).T.tolist()
    rows = sorted(
        np.flatnonzero(has_calls | (figures["host_ns"] > 0)).tolist(),
        key=lambda row: ([-size for size in sizes[row]], tree.places[row][0] or "", tree.places[row][1] or 0),
    )
    places = [tree.places[row] for row in rows]
    words = {
        "file": [file for file, _ in places],
        "source": [recording.label_of(file) for file, _ in places],
        "line": [line for _, line in places],
        "code": recording.code_at(places),
    }
    return table("by_line", words | {name: nullable(values[rows]) for name, values in figures.items()})
