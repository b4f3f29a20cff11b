"""The entries that C appends to a journal while Python cannot. See `_native/core/journal.c`.

They repeat some of what Python has written, and know nothing of its ids, so rows are matched by their times.
"""

import atexit
import ctypes
import os
import struct
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePath

import numpy as np

from gpuprof_nb._capture import callsite
from gpuprof_nb._capture.log_decoder import LogDecoder
from gpuprof_nb._capture.native_log import COLUMNS, Chunk, LoggedDevice, LogKeys, read_chunk
from gpuprof_nb._capture.outlines import Outlines
from gpuprof_nb._model.metrics import BUFFER_BYTES
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.units import format_duration
from gpuprof_nb._native import function
from gpuprof_nb._store.batch import Catalog
from gpuprof_nb._store.store import UNTRACED, Snapshot
from gpuprof_nb._store.table import Table

SIGNATURE = b"native log\n"
_TIMES, _ITEM = struct.Struct("<2q"), struct.Struct("<3q")
_CHUNK, _SITE, _DEVICE, _FRAME = range(4)
# The column by which a row is known.
_WHEN = {"commands": "enqueued_ns", "waits": "start_ns", "compilations": "start_ns", "allocations": "time_ns"}
_kept: set[int] = set()


def keep_tail(descriptor: int, origin_ns: int, written_ns: int) -> None:
    """Until `drop_tail`, C appends to this file whenever this call has not been repeated for a while."""
    folders = (f"{folder}{os.sep}" for folder in sys.path)
    roots = {*callsite.LIBRARY_ROOTS, *callsite.not_the_users}
    roots |= {folder for folder in folders if not callsite.is_users_file(folder)}
    listed = "".join(f"{root}\0" for root in roots).encode(errors="surrogatepass")
    takes = (ctypes.c_int, ctypes.c_int64, ctypes.c_int64, ctypes.c_char_p, ctypes.c_size_t)
    _kept.add(descriptor)
    function("core_journal_keep", None, *takes)(descriptor, origin_ns, written_ns, listed, len(listed))


def drop_tail(descriptor: int) -> None:
    if descriptor in _kept:
        _kept.remove(descriptor)
        function("core_journal_drop", None, ctypes.c_int)(descriptor)


@atexit.register
def _drop_all() -> None:
    """For a session that was never stopped: C must not call a driver that is being unloaded."""
    for descriptor in _kept.copy():
        drop_tail(descriptor)


def reaches_ns(entry: bytes) -> int:
    origin_ns, as_of_ns = _TIMES.unpack_from(entry, len(SIGNATURE))
    return int(as_of_ns - origin_ns)


def _items(entry: bytes) -> Iterator[tuple[int, int, bytes]]:
    at = len(SIGNATURE) + _TIMES.size
    while at < len(entry):
        item, number, size = _ITEM.unpack_from(entry, at)
        if not 0 <= size <= len(entry):
            raise ValueError("an entry is damaged")
        at += _ITEM.size + size
        yield item, number, entry[at - size : at]


def _looked_up(keys: np.ndarray, values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """MISSING where there is none."""
    order = np.argsort(keys, kind="stable")
    rows = np.searchsorted(keys[order], wanted)
    return np.where(np.r_[keys[order], MISSING][rows] == wanted, np.r_[values[order], MISSING][rows], MISSING)


def _news(chunks: list[Chunk], origin_ns: int, snapshot: Snapshot) -> dict[str, np.ndarray]:
    """As one chunk's tables: the rows that the snapshot lacks, in its ids and from its origin."""
    known, tables = snapshot.tables, {}
    for name, columns in COLUMNS.items():
        parts = [
            chunk.tables[name] for chunk in chunks[-1 * (name == "unfinished") :] if name in chunk.tables
        ]
        tables[name] = np.concatenate([np.empty((len(columns), 0), np.int64), *parts], axis=1)
        tables[name][[column.endswith("_ns") for column in columns]] -= origin_ns
    commands, timings = tables["commands"], tables["timings"]
    old_ids, old_times = np.r_[commands[0], timings[0]], np.r_[commands[2], timings[2]]
    ids = _looked_up(known["commands"]["enqueued_ns"], known["commands"]["id"], old_times)
    for name, when in _WHEN.items():
        times = tables[name][COLUMNS[name].index(when)]
        tables[name] = tables[name][:, (times >= 0) & ~np.isin(times, known[name][when])]
    new = np.sort(np.r_[tables["commands"][0], tables["waits"][0]])
    first = 1 + max(int(known[name]["id"].max(initial=-1)) for name in ("commands", "waits"))
    theirs = np.r_[new, old_ids[ids != MISSING]]
    ours = np.r_[first + np.arange(len(new)), ids[ids != MISSING]]
    for name, count in (("commands", 1), ("waits", 1), ("timings", 1), ("dependencies", 2)):
        tables[name][:count] = _looked_up(theirs, ours, tables[name][:count])
    pairs, regions = tables["dependencies"], tables["commands"][4]
    tables["dependencies"] = pairs[:, (pairs[0] >= first) & (pairs[1] != MISSING)]
    tables["timings"] = timings[:, (timings[0] != MISSING) & ~np.isin(timings[0], known["timings"]["id"])]
    regions[~np.isin(regions, known["arrivals"]["region"])] = MISSING
    return {name: rows for name, rows in tables.items() if rows.size}


def with_tail(
    snapshot: Snapshot, tables: dict[str, Table], entries: list[bytes], files: list[str], outlines: Outlines
) -> Snapshot:
    """It appends to `tables`, which are the snapshot's. `files` are those that the journal knows."""
    keys: list[dict[int, bytes]] = [{} for _ in range(4)]
    chunks = []
    for item, number, key in (one for entry in entries for one in _items(entry)):
        keys[item][number] = key
        chunks += [read_chunk(key)] if item == _CHUNK else []
    names = dict(snapshot.device_names)

    def label(device: LoggedDevice) -> str:
        """By its name, unless it has a twin."""
        alike = [known for known, name in names.items() if name == device.name and known not in labelled]
        unused = (f"opencl:{number}" for number in range(len(names) + 1) if f"opencl:{number}" not in names)
        labelled.append(alike[0] if len(alike) == 1 else next(unused))
        names[labelled[-1]] = device.name
        return labelled[-1]

    labelled: list[str] = []
    catalog = Catalog()
    decoder = LogDecoder(
        catalog,
        LogKeys(catalog.frames, *(keys[item].get for item in (_SITE, _DEVICE, _FRAME)), outlines=outlines),
        "opencl",
        label,
    )
    levels = snapshot.tables["levels"]
    for device, metric in snapshot.series_keys:
        own = levels["value"][levels["series"] == catalog.series.code((device, metric))]
        if metric == BUFFER_BYTES.name and len(own):
            decoder.live_bytes[device] = int(own[-1])
    origin_ns, as_of_ns = _TIMES.unpack_from(entries[-1], len(SIGNATURE))[0], reaches_ns(entries[-1])
    sealed_ns = chunks[-1].sealed_ns - origin_ns if chunks else as_of_ns
    decoder.add(Chunk(sealed_ns, _news(chunks, origin_ns, snapshot)))
    batch = decoder.take_batch()
    for name, rows in batch.columns().items():
        tables[name].append(rows | {"site": rows["site"] + len(snapshot.sites)} if "site" in rows else rows)

    base_names = [PurePath(file).name for file in files]
    whole = {name: file for name, file in zip(base_names, files, strict=True) if base_names.count(name) == 1}

    def later(code: int | None) -> int | None:
        return None if code is None else code + len(snapshot.frames)

    frames = [
        one._replace(file=whole.get(one.file, one.file), parent=later(one.parent))
        for one in catalog.frames.values
    ]
    sites = {
        one: one._replace(file=whole.get(one.file or "", one.file), stack=later(one.stack))
        for one in catalog.sites.values
    }
    has_others = any(site.backend not in (None, "opencl") for site in snapshot.sites)
    note = f"From {format_duration(snapshot.as_of_ns)} on, a long C call let only OpenCL be recorded."
    return replace(
        snapshot,
        tables={name: table.frozen() for name, table in tables.items()},
        sites=[*snapshot.sites, *sites.values()],
        frames=[*snapshot.frames, *frames],
        series_keys=catalog.series.values,
        unfinished=[item._replace(site=sites[item.site]) for item in batch.unfinished],
        as_of_ns=as_of_ns,
        device_names=names,
        host_devices=snapshot.host_devices | batch.host_devices,
        unordered_queues=snapshot.unordered_queues | batch.unordered_queues,
        clock_uncertainty_ns=snapshot.clock_uncertainty_ns | batch.clock_uncertainty_ns,
        dropped={what: count + batch.lost.get(what, 0) for what, count in snapshot.dropped.items()},
        notes=[*snapshot.notes, *dict.fromkeys(batch.notes), note],
        missing=[*snapshot.missing, *[UNTRACED] * has_others],
    )
