"""On the consumer: turning the hooks' rows into commands, waits and the dependencies between them."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gpuprof_nb._backends.amd.hip.log import MOST_DEVICES, Blocks, Role
from gpuprof_nb._backends.amd.hip.timing import Timing
from gpuprof_nb._backends.demangling import demangled
from gpuprof_nb._capture.log_decoder import SiteCodes
from gpuprof_nb._capture.native_log import LoggedSite, LogKeys
from gpuprof_nb._capture.stream_order import Command, Stream, StreamOrder
from gpuprof_nb._model.metrics import BUFFER_BYTES
from gpuprof_nb._model.records import MISSING, Site, Unfinished
from gpuprof_nb._store.batch import Batch, Catalog, Columns, Record, size_of, take

NOT_TRACED = "hip-python's calls were not traced: {}"
_GRAPHS = "A HIP graph is timed as a whole, and counts as one kernel."
_POLLS = (Role.POLL_STREAM, Role.POLL_EVENT)
_WAITS = {Role.WAIT_FOR_STREAM, Role.WAIT_FOR_DEVICE, Role.WAIT_FOR_EVENT, Role.FREE, *_POLLS}


class _Call(NamedTuple):
    role: int
    site: int
    gpu: int
    queue: int
    follows_null: int
    handle: int
    bytes: int
    region: int
    detail: int
    before_ns: int
    called_ns: int
    returned_ns: int

    def continues(self, other: "_Call") -> bool:
        return self[:6] == other[:6]


class Recorder:
    def __init__(self, catalog: Catalog, identify: Callable[[int], tuple[str, str]]) -> None:
        self._catalog, self._identify = catalog, identify
        self._sites = catalog.sites.values
        self._codes = SiteCodes(catalog, LogKeys.of_this_process(catalog.frames, "hip_sites"), self._decode)
        self._batch = Batch()
        self.timing = Timing(self._sites, self._add_wait)
        self.devices: dict[int, tuple[str, str]] = {}  # label and name, by ordinal
        self.failure: str | None = None
        self._order = StreamOrder()
        self._used: set[int] = set()
        self._entered: dict[int | None, tuple[_Call, list[int]]] = {}  # by thread, with what it waits for
        self._buffers: dict[int, tuple[Site, int, int]] = {}  # with their bytes and device
        self._live_bytes: Counter[str] = Counter()

    def take(self, records: list[Record]) -> None:
        for _, rows in records:
            self._take(rows | {"site": self._codes(rows["site"])})

    def poll(self, times: Columns, waiting: Columns) -> Batch:
        batch, now_ns = self._batch, time.perf_counter_ns()
        self.timing.resolve(times, batch)
        for call in self._calls(waiting | {"site": self._codes(waiting["site"])}) if size_of(waiting) else ():
            batch.unfinished.append(Unfinished(site := self._sites[call.site], call.called_ns))
            # A blocking copy has no row until it returns, but the device may be at work on it.
            idle_ns = self.timing.idle_since(call.gpu, call.queue) if call.role == Role.MEMCPY else None
            if idle_ns is not None:
                device = self._label(call.gpu)
                site = site._replace(name="copy", kind="copy", backend="amd", device=device, queue=call.queue)
                batch.unfinished.append(Unfinished(site, max(call.called_ns, idle_ns)))
        for device in self._live_bytes:
            self._add_level(device, now_ns)
        for pair in self._order.take_pairs():
            batch.dependencies.add(*pair)
        batch.device_names = dict(self.devices[gpu % MOST_DEVICES] for gpu in self._used)
        self._batch = Batch()
        return batch

    def _label(self, gpu: int) -> str:
        if (ordinal := gpu % MOST_DEVICES) not in self.devices:
            self.devices[ordinal] = self._identify(ordinal)
        return self.devices[ordinal][0]

    def _decode(self, logged: LoggedSite) -> Site:
        kind, gpu, *_ = logged.numbers
        if kind < 0:
            return logged.place.site(logged.thread)
        return logged._replace(name=demangled(logged.name.encode())).of_command("amd", self._label(gpu))

    @staticmethod
    def _calls(rows: Columns) -> Iterator[_Call]:
        return map(_Call, *(column.tolist() for column in rows.values()))

    def _take(self, rows: Columns) -> None:
        """A run of commands on one queue costs no more than one call."""
        is_command, gpus, queues = rows["role"] <= Role.MEMSET, rows["gpu"], rows["queue"]
        in_run = is_command & (rows["detail"] != Blocks.ALWAYS)
        goes_on = in_run[1:] & in_run[:-1] & (gpus[1:] == gpus[:-1]) & (queues[1:] == queues[:-1])
        starts = np.flatnonzero(np.append(True, ~goes_on))
        counts, offsets = np.diff(starts, append=len(gpus)), []
        firsts = self._calls(take(rows, starts))
        for row, count, call in zip(starts.tolist(), counts.tolist(), firsts, strict=True):
            if call.role > Role.MEMSET:
                self._take_other(call)
                continue
            offsets.append((first := self._add_run(call, count)) - row)
            # Polls with work between them are no wait.
            for site in set(rows["site"][row : row + count].tolist()) if self._entered else ():
                self._entered.pop(self._sites[site].thread, None)
            if call.detail == Blocks.ALWAYS:
                self._add_wait(self._sites[call.site], call.called_ns, call.returned_ns, [first])
        if offsets:
            ids = np.flatnonzero(is_command) + np.repeat(offsets, counts[is_command[starts]])
            own = take(rows, is_command)
            self._batch.commands.extend(ids, own["site"], own["called_ns"], own["bytes"], own["region"])
            self._batch.notes += [_GRAPHS] * bool((own["role"] == Role.LAUNCH_GRAPH).any())
            self.timing.add(ids, own)

    def _add_run(self, call: _Call, count: int) -> int:
        ids, stream = self._catalog.take_ids(count), self._stream(call)
        self._used.add(call.gpu)
        self._order.enqueue(Command(ids[0], stream), Command(ids[-1], stream))
        return ids[0]

    def _take_other(self, call: _Call) -> None:
        if (role := call.role) in _WAITS:
            (self._leave_wait if call.returned_ns else self._enter_wait)(call)
        elif role == Role.FREE_ON_STREAM:
            self._free(call.handle, call.returned_ns)
        elif role == Role.RECORD_EVENT:
            self._order.record(call.handle, self._stream(call))
        elif role == Role.FOLLOW_EVENT:
            self._order.wait_for_event(self._stream(call), call.handle)
        elif role in (Role.ALLOCATE, Role.ALLOCATE_ON_STREAM):
            self._allocate(call)
        elif role == Role.COMPILE:
            self._batch.compilations.add(call.site, call.called_ns, call.returned_ns)
        elif role == Role.DESTROY_STREAM:
            self._order.forget_stream((call.gpu, call.queue))
        elif role == Role.DESTROY_EVENT:
            self._order.forget_event(call.handle)
        elif role == Role.RESET:
            for address in [address for address, (*_, gpu) in self._buffers.items() if gpu == call.gpu]:
                self._free(address, call.called_ns)
        elif role == Role.NO_QUEUE:
            self._batch.notes.append(f"Calls on a stream were not traced (HIP error {call.detail}).")
        elif role == Role.NO_START:
            self.failure = NOT_TRACED.format(f"hipGetDeviceCount gave HIP error {call.detail}.")

    def _enter_wait(self, call: _Call) -> None:
        """A wait covers what was enqueued before it began, not what other threads add meanwhile.

        Polls from one line are a wait, from the first that is not ready to the first that is.
        """
        thread = self._sites[call.site].thread
        if not (call.role in _POLLS and thread in self._entered and call.continues(self._entered[thread][0])):
            self._entered[thread] = call, [command.id for command in self._ahead_of(call, thread)]

    def _leave_wait(self, call: _Call) -> None:
        if call.role == Role.FREE:
            self._free(call.handle, call.returned_ns)
        site = self._sites[call.site]
        entered, commands = self._entered.pop(site.thread, (None, []))
        if entered is not None and call.continues(entered):
            wait = self._add_wait(site, entered.called_ns, call.returned_ns, commands)
            if call.role == Role.WAIT_FOR_DEVICE:
                self._order.drain(call.gpu, site.thread, wait)
            if call.role != Role.FREE:  # the owner is inferred, and a wrong one would move the clock
                self.timing.had_ended(commands, call.returned_ns)

    def _ahead_of(self, call: _Call, thread: int | None) -> list[Command]:
        if call.role in (Role.WAIT_FOR_EVENT, Role.POLL_EVENT):
            return self._order.of_event(call.handle)
        if call.role in (Role.WAIT_FOR_STREAM, Role.POLL_STREAM):
            return self._order.ahead_of(self._stream(call), is_null=call.queue == 0)
        # A free lets the device that owns the memory finish first, whichever is current.
        *_, gpu = self._buffers.get(call.handle, (call.gpu,))
        return [] if gpu == MISSING else self._order.of_device(gpu, thread)

    def _add_wait(self, site: Site, start_ns: int, end_ns: int, commands: Iterable[int]) -> int:
        (wait,) = self._catalog.take_ids(1)
        place = site if site.kind is None else Site(*site[:3], stack=site.stack)
        self._batch.waits.add(wait, self._catalog.sites.code(place), start_ns, end_ns)
        for command in sorted(commands):
            self._batch.dependencies.add(wait, command)
        return wait

    def _stream(self, call: _Call) -> Stream:
        if call.follows_null:
            self._order.make_blocking((call.gpu, call.queue), null=(call.gpu, 0))
        return call.gpu, call.queue

    def _allocate(self, call: _Call) -> None:
        self._free(call.handle, call.returned_ns)  # if it is still here, another library freed it
        site = self._sites[call.site]._replace(thread=0, device=self._label(call.gpu))
        self._buffers[call.handle] = site, call.bytes, call.gpu
        self._change_level(site, call.bytes, call.returned_ns)

    def _free(self, address: int, time_ns: int) -> None:
        if address in self._buffers:
            site, size, _ = self._buffers.pop(address)
            self._change_level(site, -size, time_ns)

    def _change_level(self, site: Site, change: int, time_ns: int) -> None:
        self._live_bytes[device := str(site.device)] += change
        self._add_level(device, time_ns)
        self._batch.allocations.add(self._catalog.sites.code(site), time_ns, change)

    def _add_level(self, device: str, time_ns: int) -> None:
        series = self._catalog.series.code((device, BUFFER_BYTES.name))
        self._batch.levels.add(time_ns, series, self._live_bytes[device])
