"""Turning the chunks of a tracer in C into batches, with the catalog's ids and the host's clock."""

from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np

from gpuprof_nb._capture.clock import ClockFit, ClockRate
from gpuprof_nb._capture.native_log import Chunk, LoggedDevice, LoggedSite, LogKeys
from gpuprof_nb._model.metrics import BUFFER_BYTES
from gpuprof_nb._model.records import MISSING, SHADOW_GAPS, Site, Unfinished
from gpuprof_nb._store.batch import Batch, Catalog

_MOST_SITES = 1 << 21
_IS_UNORDERED, _IS_SHADOWED = 1, 2
_UNSTEADY = "The clock of {} does not keep pace with the host's, so its times and durations may be wrong."
# By `enum untimed`.
_WHY_UNTIMED = (
    "Commands that ended with an error status have NA times.",
    "The runtime gave no timestamps for some commands, so their times are NA.",
    "A queue from before the profile has no device times: its runtime refused a second queue, "
    "or is older than OpenCL 1.2. Make it with PROFILING_ENABLE, or inside the profile.",
)


class Renumbering:
    """The log's ids are consecutive, and another tracer may take some of the catalog's between two chunks."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._firsts: list[int] = []
        self._offsets: list[int] = []

    def __call__(self, chunk: Chunk) -> Chunk:
        tables = dict(chunk.tables)
        if numbered := [tables[name][0] for name in ("commands", "waits") if name in tables]:
            first = min(int(ids[0]) for ids in numbered)
            if [offset := self._catalog.take_ids(sum(map(len, numbered))).start - first] != self._offsets[
                -1:
            ]:
                self._firsts.append(first)
                self._offsets.append(offset)
        for name, count in (("commands", 1), ("waits", 1), ("timings", 1), ("dependencies", 2)):
            if (rows := tables.pop(name, None)) is not None and self._firsts:
                if rows[:count].min() < self._firsts[0]:  # an event may be from an earlier profile
                    rows = rows[:, rows[:count].min(axis=0) >= self._firsts[0]]
                rows[:count] += self._offset_of(rows[:count])
                tables |= {name: rows} if rows.size else {}
        return chunk._replace(tables=tables)

    def _offset_of(self, ids: np.ndarray) -> np.ndarray | int:
        if ids.min(initial=self._firsts[-1]) >= self._firsts[-1]:
            return self._offsets[-1]
        return np.asarray(np.array(self._offsets)[np.searchsorted(self._firsts, ids, "right") - 1])


class SiteCodes:
    """From the log's numbers for sites to the catalog's codes."""

    def __init__(self, catalog: Catalog, keys: LogKeys, decode: Callable[[LoggedSite], Site]) -> None:
        self._catalog, self._keys, self._decode = catalog, keys, decode
        self._codes = np.empty(0, np.int64)

    def __call__(self, numbers: np.ndarray) -> np.ndarray:
        if (highest := int(numbers.max())) >= len(self._codes):
            if highest > _MOST_SITES:
                raise ValueError(f"there is no call site {highest}")
            self._codes = np.pad(self._codes, (0, highest + 1), constant_values=-1)
        for number in np.unique(numbers[self._codes[numbers] < 0]).tolist():
            logged = self._keys.site(number)  # None if it had no room
            site = Site(None, None, None) if logged is None else self._decode(logged)
            self._codes[number] = self._catalog.sites.code(site)
        return np.asarray(self._codes[numbers])


class LogDecoder:
    def __init__(
        self, catalog: Catalog, keys: LogKeys, backend: str, label: Callable[[LoggedDevice], str]
    ) -> None:
        self._catalog, self._keys, self._backend, self._label = catalog, keys, backend, label
        self._sites = SiteCodes(catalog, keys, self._site)
        self._devices: dict[int, tuple[str, LoggedDevice]] = {}
        self._unordered: set[tuple[str, int]] = set()
        self._clocks: defaultdict[str | None, ClockFit] = defaultdict(ClockFit)
        self._rates: defaultdict[str | None, ClockRate] = defaultdict(ClockRate)
        self.live_bytes: Counter[str] = Counter()
        self._unfinished: list[Unfinished] = []
        self._batch = Batch()
        self._known_ns = 0

    def add(self, sealed: Chunk) -> None:
        batch, chunk = self._batch, sealed.tables
        self._known_ns = max(self._known_ns, sealed.sealed_ns)
        for name, rows in (("commands", batch.commands), ("waits", batch.waits)):
            if name in chunk:
                ids, sites, *rest = chunk[name]
                rows.extend(ids, self._sites(sites), *rest)
        if "dependencies" in chunk:
            self._add_dependencies(chunk["dependencies"])
        if "timings" in chunk:
            self._add_timings(chunk["timings"], sealed.sealed_ns)
        if "compilations" in chunk:
            batch.compilations.extend(self._sites(chunk["compilations"][0]), *chunk["compilations"][1:])
        if "allocations" in chunk:
            self._add_allocations(*chunk["allocations"])
        if "lost" in chunk:
            for what, counts in zip(("commands", "waits"), chunk["lost"], strict=True):
                batch.lost[what] = batch.lost.get(what, 0) + int(counts.sum())
        self._unfinished = (
            [*map(self._as_unfinished, chunk["unfinished"].T.tolist())] if "unfinished" in chunk else []
        )

    def take_batch(self) -> Batch:
        batch, self._batch = self._batch, Batch()
        batch.unfinished = self._unfinished
        batch.unordered_queues |= self._unordered
        for label, device in self._devices.values():
            batch.device_names[label] = device.name
            batch.device_uuids |= {label: device.uuid} if device.uuid else {}
            batch.host_devices |= {label} if device.is_cpu else set()
        for label, live_bytes in self.live_bytes.items():
            batch.levels.add(
                self._known_ns, self._catalog.series.code((label, BUFFER_BYTES.name)), live_bytes
            )
        return batch

    def _device(self, number: int) -> str:
        if number not in self._devices:
            device = self._keys.device(number)
            self._devices[number] = self._label(device), device
        return self._devices[number][0]

    def _site(self, logged: LoggedSite) -> Site:
        kind, device, queue, flags, *_ = logged.numbers
        label = self._device(device) if device else None
        if kind < 0 or label is None:
            return logged.place.site(logged.thread, device=label)
        if flags & _IS_SHADOWED and not self._devices[device][1].is_cpu:
            self._batch.notes.append(SHADOW_GAPS)
        if flags & _IS_UNORDERED:
            self._unordered.add((label, queue))
        return logged.of_command(self._backend, label)

    def _add_dependencies(self, pairs: np.ndarray) -> None:
        if (pairs[0, 1:] == pairs[0, :-1]).any():  # a wait list may name an event twice
            pairs = pairs[:, np.lexsort(pairs[::-1])]
            pairs = pairs[:, np.r_[True, (pairs[:, 1:] != pairs[:, :-1]).any(axis=0)]]
        self._batch.dependencies.extend(*pairs)

    def _add_timings(self, rows: np.ndarray, now_ns: int) -> None:
        if not (is_timed := rows[5] != MISSING).all():
            ids, *_, missing, reasons = rows[:, ~is_timed]
            self._batch.timings.extend(ids, missing, missing)
            self._batch.notes += [_WHY_UNTIMED[reason] for reason in np.unique(reasons)]
            rows = rows[:, is_timed]
        numbers = rows[1, :1].tolist() if (rows[1] == rows[1, :1]).all() else np.unique(rows[1]).tolist()
        for number in numbers:
            ids, _, *times = rows if len(numbers) == 1 else rows[:, rows[1] == number]
            device = self._device(number)
            times[2:] = self._in_ns(device, *times)
            offset = self._fit(device, now_ns, *times)
            self._batch.timings.extend(ids, times[-2] + offset, times[-1] + offset)

    def _in_ns(
        self, device: str, before: np.ndarray, after: np.ndarray, *stamps: np.ndarray
    ) -> list[np.ndarray]:
        rate, sampled = self._rates[device], stamps[0] > 0
        if sampled.any() and rate.observe(before[sampled], stamps[0][sampled], after[sampled]):
            self._clocks.pop(device, None)
        if rate.drift_ns:
            self._batch.notes.append(_UNSTEADY.format(device))
        return [rate.in_ns(own) for own in stamps]

    def _fit(self, device: str, now: int, *times: np.ndarray) -> int:
        before, after, queued, starts, _ = times
        clock = self._clocks[device]
        if len(sampled := np.flatnonzero(queued != MISSING)):
            # A command is queued during its call. Failing that stamp, it starts between its call and now.
            known = queued[sampled] > 0
            stamps = np.where(known, queued[sampled], starts[sampled])
            clock.observe(before[sampled], stamps, np.where(known, after[sampled], now), now)
            self._batch.clock_uncertainty_ns[device] = max(
                clock.uncertainty_ns or 0, self._rates[device].drift_ns
            )
        # No command starts before its call, whatever the fit says.
        earliest = int((before - starts).max())
        return earliest if clock.uncertainty_ns is None else max(clock.offset_ns, earliest)

    def _add_allocations(self, numbers: np.ndarray, times: np.ndarray, sizes: np.ndarray) -> None:
        codes, sites = self._sites(numbers), self._catalog.sites.values
        self._batch.allocations.extend(codes, times, sizes)
        distinct, rows = np.unique(codes, return_inverse=True)
        devices = np.array([sites[code].device or "" for code in distinct.tolist()])[rows]
        for device in filter(None, np.unique(devices).tolist()):
            mine = devices == device
            levels = self.live_bytes[device] + np.cumsum(sizes[mine])
            series = self._catalog.series.code((device, BUFFER_BYTES.name))
            self._batch.levels.extend(times[mine], np.full(len(levels), series), levels)
            self.live_bytes[device] = int(levels[-1])

    def _as_unfinished(self, row: list[int]) -> Unfinished:
        number, since_ns, not_before, may_be_running = row
        site = self._catalog.sites.values[self._sites(np.array([number])).item()]
        if not_before and (clock := self._clocks[site.device]).uncertainty_ns is not None:
            since_ns = max(
                since_ns, int(self._rates[site.device].in_ns(np.array(not_before))) + clock.offset_ns
            )
        return Unfinished(site, since_ns, bool(may_be_running))
