"""PyTorch's memory in a profile: its level over time, and the stacks behind each new peak.

`_native/tensors/allocators.c` sees every block. A session's `allocations` get only the net change from one
peak to the next higher one, and from the last to the end.
"""

import ctypes
import sys
import threading
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from gpuprof_nb._capture.interpreter import is_readable
from gpuprof_nb._capture.patching import OnImport
from gpuprof_nb._capture.stacks import Place, Stacks
from gpuprof_nb._model.metrics import ALLOCATED, RESERVED, Metric, Series
from gpuprof_nb._model.records import CACHED, EARLIER, MISSING, SMALL_SAMPLED, TENSOR
from gpuprof_nb._native import function
from gpuprof_nb._store.batch import Batch, Catalog
from gpuprof_nb._store.store import Store

_SAMPLE, _GAP, _PEAK, _NOW, _STACK = range(5)
_SAMPLE_NS = 10_000_000
_DEVICE_TYPES = {1: "cuda", 6: "hip", 12: "xpu"}  # of `c10::DeviceType`
_UNKNOWN = "PyTorch's memory was not recorded: that needs Linux, and a build whose allocators we know."


def device_label(kind: str, index: int | None) -> str:
    """As the tracers call it. PyTorch for ROCm says `cuda`."""
    is_rocm = kind == "cuda" and getattr(sys.modules.get("torch.version"), "hip", None)
    return kind if kind == "cpu" else f"{'hip' if is_rocm else kind}:{index or 0}"


@dataclass
class _Told:
    """What one session knows of one device."""

    peak: int = 0
    by_site: Counter[int] = field(default_factory=Counter)
    sampled_ns: int = 0
    unsampled: tuple[int, int] = (MISSING, MISSING)


@dataclass
class _Listener:
    metrics: list[Metric]
    period_ns: int
    stats: dict[str, object]
    is_open: bool = False
    told: dict[str, _Told] = field(default_factory=dict)


class TensorMemory:
    """One runs in a process, for all of its sessions. `open`, `deliver` and `close` are for the consumer."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._import = OnImport("torch", self._attach)
        self._wanted: dict[Store, _Listener] = {}
        self._changing = threading.RLock()  # sessions start and stop on any thread
        self._stacks: Stacks | None = None  # once it listens
        self._is_unknown = False
        self._sites: dict[tuple[str, int | str], int] = {}

    def subscribe(
        self, store: Store, metrics: list[Metric], interval_ns: int, stats: dict[str, object]
    ) -> None:
        with self._changing:
            self._wanted[store] = _Listener(metrics, max(interval_ns, _SAMPLE_NS), stats)
            if len(self._wanted) == 1:
                self._import.start()

    def unsubscribe(self, store: Store) -> None:
        with self._changing:
            self._wanted.pop(store, None)
            if not self._wanted:
                self.abandon()
                if self._stacks is not None:
                    self._stacks = None
                    function("tensors_stop", None)()

    def abandon(self) -> None:
        self._import.cancel()

    def _attach(self) -> None:
        with self._changing:
            if self._wanted and self._stacks is None:
                is_readable()
                self._is_unknown = not function("tensors_start", ctypes.c_bool)()
                self._stacks = None if self._is_unknown else Stacks(self._catalog.frames)

    def open(self, store: Store) -> None:
        if listener := self._wanted.get(store):
            self.deliver(is_whole=True)  # what came before is no part of its peak
            listener.is_open = True

    def close(self, store: Store) -> None:
        if listener := self._wanted.get(store):
            self.deliver(is_whole=True, closing=store)
            listener.is_open = False
            if self._is_unknown:
                store.note(_UNKNOWN)

    def deliver(self, is_whole: bool = False, closing: Store | None = None) -> None:
        if (stacks := self._stacks) is None:
            return
        take = function("tensors_take", ctypes.c_void_p, ctypes.c_bool, ctypes.c_void_p, is_quick=True)
        if not (address := take(is_whole, ctypes.byref(size := ctypes.c_size_t()))):
            return
        rows = np.frombuffer(ctypes.string_at(address, size.value), np.int64).reshape(-1, 5)
        for number in dict.fromkeys(rows[rows[:, 0] != _STACK, 1].tolist()):
            index, kind = divmod(number, 256)
            device = device_label(_DEVICE_TYPES.get(kind, f"device{kind}") if kind else "cpu", index)
            own = rows[rows[:, 1] == number]
            samples, peaks, ends, held = (own[own[:, 0] == row, 2:] for row in (_SAMPLE, _PEAK, _NOW, _STACK))
            for store, listener in self._wanted.copy().items():
                if not listener.is_open or not (len(peaks) or device in listener.told):
                    continue
                told = listener.told.setdefault(device, _Told())
                if _GAP in own[:, 0]:
                    listener.stats[SMALL_SAMPLED] = True
                self._sample(store, listener, device, samples.tolist(), store is closing)
                for peak in peaks[peaks[:, 1] > told.peak].tolist():
                    told.peak = peak[1]
                    self._tell(store, device, told, stacks, held[:, :2], *peak)
                if store is closing and told.peak:
                    self._tell(store, device, told, stacks, held[:, ::2], *ends[0].tolist())

    def _sample(
        self, store: Store, listener: _Listener, device: str, rows: Iterable[list[int]], is_last: bool
    ) -> None:
        """Each value is the highest since the one before."""
        told, due = listener.told[device], []
        time_ns = end_ns = store.origin_ns + store.host_until_ns
        for time_ns, allocated, reserved in rows:
            told.unsampled = max(told.unsampled[0], allocated), max(told.unsampled[1], reserved)
            if max(told.sampled_ns + listener.period_ns, store.origin_ns) <= time_ns < end_ns:
                due.append((time_ns, *told.unsampled))
                told.sampled_ns, told.unsampled = time_ns, (MISSING, MISSING)
        if is_last and told.unsampled[0] != MISSING and told.sampled_ns < min(time_ns, end_ns):
            due.append((min(time_ns, end_ns), *told.unsampled))
        times, *values = np.array(due, np.int64).reshape(-1, 3).T
        for metric, own in zip((ALLOCATED, RESERVED), values, strict=True):
            if metric in listener.metrics and (is_known := own != MISSING).any():
                store.describe(Series(device, metric, listener.period_ns))
                store.add_samples(device, metric.name, times[is_known], own[is_known].astype(float))

    def _tell(
        self,
        store: Store,
        device: str,
        told: _Told,
        stacks: Stacks,
        held: np.ndarray,
        time_ns: int,
        allocated: int,
        reserved: int,
    ) -> None:
        """The rows that bring the session's sums to this state."""
        holders = held[held[:, 1] > 0].tolist()
        holders.append((EARLIER, allocated - int(held[:, 1].sum())))
        holders += [(CACHED, reserved - allocated)] if reserved != MISSING else []
        by_site = Counter[int]()
        for holder, size in holders:
            if (device, holder) not in self._sites:
                kind, place = (
                    (holder, Place()) if isinstance(holder, str) else (TENSOR, self._place(stacks, holder))
                )
                self._sites[device, holder] = self._catalog.sites.code(
                    place.site(threading.main_thread().ident, kind=kind, device=device)
                )
            by_site[self._sites[device, holder]] += size
        changes = by_site.copy()
        changes.subtract(told.by_site)
        told.by_site, batch = by_site, Batch()
        time_ns = store.origin_ns + min(max(time_ns - store.origin_ns, 0), store.host_until_ns)
        # Releases first, so that no running sum is more than was ever alive.
        for site in sorted(filter(changes.get, changes), key=changes.__getitem__):
            batch.allocations.add(site, time_ns, changes[site])
        store.add_batch("tensors", batch, batch.columns())

    def _place(self, stacks: Stacks, holder: int) -> Place:
        """A borrowed stack counts only if it was starting a backward pass."""
        number, is_borrowed = divmod(holder, 2)
        place = stacks[number]
        is_backward = (
            place.stack is not None and self._catalog.frames.values[place.stack].function == "_make_grads"
        )
        return place if is_backward or not is_borrowed else Place()
