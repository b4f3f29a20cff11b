"""Which lines allocated what was alive at each device's peak."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.call_tree import NONE, CallTree
from gpuprof_nb._analysis.grouping import compact
from gpuprof_nb._analysis.intervals import order_of
from gpuprof_nb._model.chunks import chunks
from gpuprof_nb._model.records import CACHED
from gpuprof_nb._model.tables import Recording, rows_of, table_of_rows
from gpuprof_nb._model.workers import STRIDE, of_worker

_BUFFER = "buffer"  # the kind of an allocation that is not PyTorch's
_MOST_FUNCTIONS = 3


class _Peak(NamedTuple):
    device: str
    time_ns: int
    bytes: np.ndarray  # for each site of the allocations


def _devices(recording: Recording, sites: pd.DataFrame) -> Iterator[str | None]:
    """For each site. Each process has its own allocator, also on a device that it shares."""
    workers = dict(enumerate(recording.workers["worker"]))
    for device, thread, kind in rows_of(sites[["device", "thread", "kind"]]):
        worker = workers.get((thread or 0) // STRIDE) if kind else None
        yield device if worker is None else of_worker(device, worker)


def _highest(sizes: np.ndarray, site: np.ndarray, counts: np.ndarray) -> int:
    """The first row at which the running sum is highest, of the sites that count."""
    level = highest = row = 0
    for part in chunks(len(sizes)):
        levels = level + np.cumsum(sizes[part] * counts[site[part]])
        if levels.max() > highest:
            highest, row = levels.max(), part.start + int(levels.argmax())
        level = levels[-1]
    return row


def _peaks(recording: Recording) -> Iterator[_Peak]:
    changes = compact(recording, "allocations")
    times, sizes, site = changes["time_ns"], changes["bytes"], changes.site
    if (order := order_of(times)) is not None:
        times, sizes, site = times[order], sizes[order], site[order]
    devices = np.array([*_devices(recording, changes.sites)], object)
    is_allocated = ~changes.sites["kind"].isin([CACHED]).to_numpy()
    for device in filter(None, dict.fromkeys(devices)):
        time_ns = times[_highest(sizes, site, (devices == device) & is_allocated)]
        end, alive = np.searchsorted(times, time_ns, "right"), np.zeros(len(devices), np.int64)
        np.add.at(alive, site[:end], sizes[:end])
        # A session inside another may see the release of a buffer, and not its making.
        yield _Peak(device, int(time_ns), np.maximum(alive, 0) * (devices == device))


def _within(tree: CallTree, nodes: list[int], sizes: list[int]) -> str | None:
    """The libraries' functions that allocated most, since one line may be a whole `trainer.train()`."""
    by_function = Counter[str]()
    for node, size in zip(nodes, sizes, strict=True):
        if node != NONE and not tree.is_users[node]:
            name = tree.stacks["function"].array[node].rpartition("<locals>.")[2]
            by_function["backward" if name == "_engine_run_backward" else name] += size
    shares = ((name, size / sum(sizes)) for name, size in by_function.most_common(_MOST_FUNCTIONS))
    return ", ".join(f"{name} {share:.0%}" for name, share in shares if share >= 0.05) or None


def _by_line(tree: CallTree, sizes: np.ndarray, inclusive: bool) -> Iterator[tuple[Any, ...]]:
    """From each site's bytes: a place, its bytes, what it called, and its heaviest stack."""
    (leaves,), sites = tree.leaves, defaultdict(list)
    for site in np.argsort(-sizes)[: np.count_nonzero(sizes)]:
        sites[tree.line[leaves[site]]].append(site)
    totals = tree.totals(leaves, sizes, inclusive)
    for at in totals.nonzero()[0]:
        nodes = tree.parents[leaves[sites[at]]].tolist()
        stack = tree.stacks["id"].array[nodes[0]] if nodes and nodes[0] != NONE else None
        yield tree.places[at], totals[at], _within(tree, nodes, sizes[sites[at]].tolist()), stack


def at_peak(recording: Recording, inclusive: bool = False) -> pd.DataFrame:
    sites, rows = compact(recording, "allocations").sites, []
    kinds, tree = sites["kind"].astype("string").fillna(_BUFFER), CallTree(recording, sites)
    for peak in sorted(_peaks(recording), key=lambda one: -one.bytes.sum()):
        found = [
            (kind, *row)
            for kind in kinds[peak.bytes > 0].unique()
            for row in _by_line(tree, peak.bytes * (kinds == kind).to_numpy(bool), inclusive)
        ]
        found.sort(key=lambda one: (one[0] == CACHED, -one[2]))
        codes = recording.code_at(place for _, place, *_ in found)
        rows += [
            (peak.device, kind, file, recording.label_of(file), line, code, *figures, peak.time_ns)
            for (kind, (file, line), *figures), code in zip(found, codes, strict=True)
        ]
    return table_of_rows("peak_memory", rows)
