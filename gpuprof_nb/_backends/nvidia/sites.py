"""From the collector's callers and shapes to the sites of commands and waits."""

from functools import cache

import numpy as np

from gpuprof_nb._backends.demangling import demangled
from gpuprof_nb._backends.nvidia import subscription as kinds
from gpuprof_nb._backends.nvidia.collector import KEY_BITS, NativeCollector, Shape
from gpuprof_nb._backends.nvidia.inventory import identify
from gpuprof_nb._backends.nvidia.libraries import describe_gpu
from gpuprof_nb._backends.nvidia.past import PAST
from gpuprof_nb._backends.nvidia.unified import MIGRATION
from gpuprof_nb._capture.stacks import Stacks
from gpuprof_nb._model.occupancy import Resources
from gpuprof_nb._model.records import Site
from gpuprof_nb._store.batch import Catalog

# CUPTI's kinds of copy, where an array is device memory too.
TO_DEVICE, TO_HOST, PAGEABLE, MANAGED = (1, 3), (2, 4), 1, 5
_COPIES = {
    **dict.fromkeys(TO_DEVICE, "copy to device"),
    **dict.fromkeys(TO_HOST, "copy to host"),
    **dict.fromkeys((5, 6, 7, 8), "copy on device"),
    9: "copy on host",
    10: "copy between devices",
}


def is_pageable(shape: Shape) -> bool:
    return PAGEABLE in (shape.source, shape.destination)


class Sites:
    def __init__(self, collector: NativeCollector, catalog: Catalog) -> None:
        self._catalog = catalog
        self._collector, self._stacks = collector, Stacks(catalog.frames)
        self.caller = cache(self._caller)
        self.shape = cache(collector.shape)
        self.device = cache(identify)
        self._gpu = cache(describe_gpu)
        self._code = cache(self._new_code)
        self._latest: list[int] = []  # each thread's last caller that had a line, oldest first
        self.on_device = cache(self._on_device)
        self.threads: set[int] = set()  # those that have called the driver
        self.has_inferred = False

    def _caller(self, number: int) -> Site:
        thread, stack = self._collector.caller(number)
        self.threads |= {thread} if thread else set()
        return self._stacks[stack].site(thread)

    def _on_device(self, code: int, device: int) -> int:
        sites = self._catalog.sites
        return sites.code(sites.values[code]._replace(device=self.device(device)[0]))

    def fallback_callers(self, callers: np.ndarray, comes_again: bool = False) -> np.ndarray:
        """For each call in order, the caller whose line it gets.

        A library's own thread, such as PyTorch's for backward passes, has none of the user's frames. It gets
        the line and the stack of the latest call that another thread made.
        """
        earlier = self._latest
        every = np.concatenate([np.array(earlier, np.int64), callers])
        distinct, rows = np.unique(every, return_inverse=True)
        known = [self.caller(number) for number in distinct.tolist()]
        threads = np.array([one.thread or 0 for one in known], np.uint64)[rows]
        has_line = np.array([one.file is not None for one in known], bool)[rows]
        fallback_callers = every.copy()
        for thread in np.unique(threads[~has_line]):
            latest = np.maximum.accumulate(
                np.where(has_line & (threads != thread), np.arange(len(every)), -1)
            )
            borrows = ~has_line & (threads == thread) & (latest >= 0)
            fallback_callers[borrows] = every[latest[borrows]]
        lasts = [
            np.flatnonzero(has_line & (threads == thread))[-1] for thread in np.unique(threads[has_line])
        ]
        self._latest = earlier if comes_again else [int(every[row]) for row in sorted(lasts)]
        return fallback_callers[len(earlier) :]

    def codes(
        self, callers: np.ndarray, fallback_callers: np.ndarray, shapes: np.ndarray | int = 0
    ) -> np.ndarray:
        """With no shape, those of waits."""
        keys, rows = np.unique(
            (callers << KEY_BITS | fallback_callers) << KEY_BITS | shapes, return_inverse=True
        )
        return np.asarray(np.array([self._code(key) for key in keys.tolist()], np.int64)[rows])

    def _new_code(self, key: int) -> int:
        own, lender, number = (key >> shift & (1 << KEY_BITS) - 1 for shift in (2 * KEY_BITS, KEY_BITS, 0))
        place = self.caller(lender)
        site = place._replace(thread=self.caller(own).thread)
        if number:
            self.has_inferred |= own != lender
            site = self._with_shape(site._replace(regions_of=place.thread), self.shape(number))
        return self._catalog.sites.code(site)

    def _with_shape(self, site: Site, shape: Shape) -> Site:
        site = site._replace(backend="nvidia", device=self.device(shape.device)[0], queue=shape.stream)
        if shape.kind == kinds.KERNEL:
            items = tuple(groups * size for groups, size in zip(shape.grid, shape.block, strict=True))
            name = demangled(shape.name) or "unnamed kernel"
            site = site._replace(name=name, kind="kernel", global_size=items, local_size=shape.block)
            resources = Resources(shape.registers, shape.shared_bytes, *self._gpu(shape.device))
            return site._replace(**resources._asdict())
        if shape.kind == MIGRATION:
            return site._replace(name=f"{_COPIES[shape.direction]} (migration)", kind="copy", queue=None)
        if shape.kind == kinds.FILL:
            return site._replace(name="fill", kind="fill")
        PAST.has_unified_memory |= MANAGED in (shape.source, shape.destination)
        name = _COPIES.get(shape.direction, "copy") + " (pageable)" * is_pageable(shape)
        return site._replace(name=name, kind="copy")
