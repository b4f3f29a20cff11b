"""The driver's blocks of device memory, each at the line that asked for it."""

import numpy as np

from gpuprof_nb._backends.nvidia.call_kinds import ALLOCATING, Role
from gpuprof_nb._backends.nvidia.collector import UNKNOWN
from gpuprof_nb._backends.nvidia.sites import Sites
from gpuprof_nb._store.batch import Batch


class Allocations:
    def __init__(self, sites: Sites) -> None:
        self._sites = sites
        self._alive: dict[int, tuple[int, int]] = {}  # by address: a site and a size

    def write(self, calls: np.ndarray, fallback_callers: np.ndarray, batch: Batch) -> None:
        if not len(rows := np.flatnonzero(calls["address"])):
            return
        places = self._sites.codes(calls["caller"][rows], fallback_callers[rows]).tolist()
        changes: list[tuple[int, int, int]] = []
        made: dict[int, int] = {}  # where each address's allocation is among them
        fields = calls[["role", "end_ns", "device", "address", "bytes"]][rows].tolist()
        for place, (role, time_ns, device, address, size) in zip(places, fields, strict=True):
            # One from before the profile is not known, and one whose context has gone comes again.
            site, held = self._alive.pop(address, (0, 0))
            if held and role == Role.CLAIM and address in made:
                changes[made[address]] = site, time_ns, 0
            elif held:
                changes.append((site, time_ns, -held))
            if role in ALLOCATING and device != UNKNOWN:
                site = self._sites.on_device(place, device)
                self._alive[address], made[address] = (site, size), len(changes)
                changes.append((site, time_ns, size))
        batch.allocations.extend(*np.array([one for one in changes if one[2]], np.int64).reshape(-1, 3).T)
