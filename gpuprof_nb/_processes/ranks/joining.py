"""Sending each rank's recording through the merge."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from gpuprof_nb._analysis.cluster.assemble import assemble_any
from gpuprof_nb._model.metrics import PROGRESS
from gpuprof_nb._model.missing import ENDS_EARLY, PARTIAL, counts_losses, missing_from
from gpuprof_nb._model.run import Run
from gpuprof_nb._model.tables import Recording
from gpuprof_nb._model.units import format_count
from gpuprof_nb._processes.merge import Merge
from gpuprof_nb._processes.ranks.batch import as_batch
from gpuprof_nb._processes.ranks.sources import joined_sources

# No rank leads the others, so the job's beginning and end stand on a thread of their own.
_JOB_THREAD = -1
_SHORTEST_INTERVAL_NS = 10**6
_OF_THE_JOB = ("recorder", "started", "versions")


class Rank(NamedTuple):
    name: str
    recording: Recording
    origin_ns: int  # on its machine's wall clock
    machine: str | None
    devices: dict[str, str]  # by label: what tells the physical device, where the file says


def joined(ranks: Sequence[Rank], notes: list[str], missing: list[str]) -> Recording:
    merge, origin_ns = Merge(), min(rank.origin_ns for rank in ranks)
    users = Counter(rank.devices.get(label) for rank in ranks for label in rank.recording.device_names)
    for rank in ranks:
        about, is_near = rank.recording.about, rank.machine is not None and rank.machine == ranks[0].machine
        host = host if isinstance(host := about.get("host"), str) else None
        process = merge.add(rank.name, host, None, "" if is_near and rank.devices else f"{rank.name}/")
        facts, tables = as_batch(rank.recording, [one for one, own in rank.devices.items() if users[own] > 1])
        facts["devices"] = {label: (identity, None) for label, identity in rank.devices.items()}
        facts["ceilings"] = ceilings if isinstance(ceilings := about.get("roofline"), dict) else {}
        merge.take(process, (facts, tables), rank.origin_ns - origin_ns, 0 if is_near else None)
        merge.end(process)
    parts = [rank.recording for rank in ranks]
    snapshot = merge.snapshot(notes, [*missing, *_missing_within(parts)])
    intervals = [one for part in parts if type(one := part.stats.get("interval_ns")) is int]
    about = _about_the_job(parts) | {"origin_ns": origin_ns}
    run = Run(max([_SHORTEST_INTERVAL_NS, *intervals]), snapshot.as_of_ns, [], {}, {}, about, _JOB_THREAD)
    whole = assemble_any(snapshot, merge.run(run))
    if not any(part.metrics["device"].isin([PROGRESS]).any() for part in parts):
        whole = replace(_without_point_series(whole), notes=snapshot.notes)
    kept = ("duration_ns", "interval_ns", "host_sampling", PARTIAL)
    stats = {key: whole.stats[key] for key in kept if key in whole.stats}
    return replace(whole, stats=stats, sources=joined_sources(parts))


def _without_point_series(whole: Recording) -> Recording:
    """An imported trace's annotations are regions, but not progress points with curves."""
    tables = {"samples": whole.samples, "metrics": whole.metrics}
    kept = {name: rows[~rows["device"].isin([PROGRESS])] for name, rows in tables.items()}
    return whole.with_tables(**{name: rows.reset_index(drop=True) for name, rows in kept.items()})


def _missing_within(parts: list[Recording]) -> list[str]:
    phrases = [phrase for part in parts for phrase in missing_from(part)]
    # A rank that ends early leaves a hole beside those that go on.
    if 0 < (count := phrases.count(ENDS_EARLY)) < len(parts):
        return [f"{format_count(count, 'rank')} cut short", *(one for one in phrases if one != ENDS_EARLY)]
    return phrases


def _about_the_job(parts: list[Recording]) -> dict[str, Any]:
    about = {key: value for key, value in parts[0].about.items() if key in _OF_THE_JOB}
    if foreign := [part for part in parts if not counts_losses(part)]:
        about["recorder"] = foreign[0].about["recorder"]
    sizes = [size for part in parts if type(size := part.about.get("world_size")) is int]
    return about | ({"world_size": max(sizes)} if sizes else {})
