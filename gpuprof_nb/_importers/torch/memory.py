"""The allocator's events: how much it had handed out, and when each block was made."""

from collections.abc import Callable

import numpy as np

from gpuprof_nb._importers.joining import take
from gpuprof_nb._importers.torch.events import Events
from gpuprof_nb._importers.trace import Columns, Rows, Trace
from gpuprof_nb._model.records import CACHED, EARLIER, MISSING, TENSOR

_CPU = 0  # among torch's types of device


class MemoryReader:
    def __init__(self, trace: Trace, labelled: Callable[[np.ndarray], np.ndarray]) -> None:
        """`labelled` gives the codes of devices by their numbers."""
        self._trace, self._labelled = trace, labelled
        self._changes = Rows("device thread start address bytes allocated reserved")

    def read(self, events: Events) -> None:
        types, times = events.numbers("device_type"), events.times()
        devices = np.where(
            types > _CPU, self._labelled(events.numbers("device_id")), self._trace.codes["cpu"]
        )
        totals = {"device": devices, "start": times, "bytes": events.numbers("allocated")}
        self._trace.memory.extend(**take(totals, (types > _CPU) & (totals["bytes"] != MISSING)))
        changes = {name: events.numbers(name) for name in ("allocated", "reserved")}
        changes |= {"address": events.addresses(), "bytes": events.numbers("change")}
        is_whole = np.all([column != MISSING for column in changes.values()], axis=0)
        self._changes.extend(
            **take(changes | {"device": devices, "start": times, "thread": events.lanes()}, is_whole)
        )

    def finish(self) -> None:
        changes = self._changes.columns()
        changes = take(changes, np.argsort(changes["start"], kind="stable"))
        for device in np.unique(changes["device"]).tolist():
            self._add(take(changes, changes["device"] == device), device)

    def _add(self, own: Columns, device: int) -> None:
        codes, add, sizes = self._trace.codes, self._trace.allocations.extend, own["bytes"]
        # A release takes the thread and time of the event before it at its address, which made the block.
        order, maker = np.argsort(own["address"], kind="stable"), np.arange(len(sizes))
        before, after = order[:-1], order[1:]
        is_pair = (own["address"][before] == own["address"][after]) & (sizes[before] > 0) & (sizes[after] < 0)
        maker[after[is_pair]] = before[is_pair]
        is_ours, start = sizes[maker] > 0, own["start"]
        if device != codes["cpu"]:  # where torch keeps no total
            add(device=device, kind=codes[EARLIER], start=start[:1], bytes=own["allocated"][:1] - sizes[:1])
            add(device=device, kind=codes[EARLIER], start=start[~is_ours], bytes=sizes[~is_ours])
            cached = np.diff(np.maximum(own["reserved"] - own["allocated"], 0), prepend=0)
            add(device=device, kind=codes[CACHED], start=start, bytes=cached)
        made = {"thread": own["thread"][maker], "made": start[maker], "start": start, "bytes": sizes}
        add(device=device, kind=codes[TENSOR], **take(made, is_ours))
