"""On the consumer: turning the wrappers' records into commands, waits and the dependencies between them."""

from collections import Counter
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from gpuprof_nb._backends.amd.hip.calls import Blocks
from gpuprof_nb._backends.amd.hip.columns import WIDTH, Columns
from gpuprof_nb._backends.amd.hip.streams import Gpu, QueueState
from gpuprof_nb._backends.amd.hip.timing import Timing
from gpuprof_nb._capture.stacks import Place
from gpuprof_nb._capture.stream_order import Command, Stream, StreamOrder
from gpuprof_nb._model.metrics import BUFFER_BYTES
from gpuprof_nb._model.records import Site
from gpuprof_nb._store.batch import Batch, Catalog, Record


class Freed(NamedTuple):
    """HIP lets the device that owns the memory finish first, whichever is current."""

    address: int
    only_gpu: Gpu | None


# What a wait is for: a stream, a whole device, an event by its handle, or the device of some memory.
Awaited = QueueState | Gpu | int | Freed


class _Entered(NamedTuple):
    start_ns: int
    site: Site
    awaited: Awaited
    commands: list[int]


class Recorder:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.batch = Batch()
        self.timing = Timing(catalog.sites.values, self._add_wait)
        self._order = StreamOrder()
        self._gpus: dict[Gpu, None] = {}
        self._entered: dict[int | None, _Entered] = {}  # by thread
        self._buffers: dict[int, tuple[Site, int, Gpu]] = {}
        self._live_bytes: Counter[str] = Counter()

    def take(self, handed: list[Record]) -> None:
        """Each row is a command, or else None, one of the methods below, and its arguments."""
        for _, flat in handed:
            end = 0
            for queue, rows in groupby(flat[::WIDTH]):
                start, end = end, end + WIDTH * len(list(rows))
                if queue is not None:
                    self._add_commands(queue, Columns.of(flat[start:end]))
                else:
                    for row in range(start, end, WIDTH):
                        flat[row + 1](self, *flat[row + 2])

    def poll(self, now_ns: int) -> Batch:
        self.timing.resolve(self.batch)
        for device, live_bytes in self._live_bytes.items():
            self.batch.levels.add(now_ns, self._catalog.series.code((device, BUFFER_BYTES.name)), live_bytes)
        batch, self.batch = self.batch, Batch()
        for pair in self._order.take_pairs():
            batch.dependencies.add(*pair)
        batch.device_names = {gpu.label: gpu.name for gpu in self._gpus}
        return batch

    def note(self, sentence: str) -> None:
        self.batch.notes.append(sentence)

    def note_unseen(self, sentence: str) -> None:
        self.batch.unseen.append(sentence)

    def lose_command(self, sentence: str) -> None:
        self.note(sentence)
        self.batch.lost["commands"] = self.batch.lost.get("commands", 0) + 1

    def record_event(self, queue: QueueState, event: int) -> None:
        self._order.record(event, self._stream(queue))

    def wait_for_event(self, queue: QueueState, event: int) -> None:
        self._order.wait_for_event(self._stream(queue), event)

    def forget_event(self, event: int) -> None:
        self._order.forget_event(event)

    def forget_queue(self, queue: QueueState) -> None:
        self._order.forget_stream(self._stream(queue))

    def reset(self, gpu: Gpu, time_ns: int) -> None:
        """The device is about to lose its streams, events and memory."""
        self.timing.let_go(gpu, self.batch)
        for address, (_, _, own) in self._buffers.copy().items():
            if own is gpu:
                self.free(address, time_ns)

    def enter_wait(self, site: Site, awaited: Awaited, start_ns: int, is_poll: bool) -> None:
        """A wait covers what was enqueued before it began, not what other threads add meanwhile."""
        earlier = self._entered.get(site.thread)
        if not (is_poll and earlier is not None and earlier[1:3] == (site, awaited)):
            commands = [command.id for command in self._ahead_of(awaited, site.thread)]
            self._entered[site.thread] = _Entered(start_ns, site, awaited, commands)

    def leave_wait(self, site: Site, awaited: Awaited, end_ns: int) -> None:
        entered = self._entered.pop(site.thread, None)
        if entered is not None and entered[1:3] == (site, awaited):
            wait = self._add_wait(site, entered.start_ns, end_ns, entered.commands)
            if isinstance(awaited, Gpu):
                self._order.drain(awaited, site.thread, wait)
            if not isinstance(awaited, Freed):  # the owner is inferred, and a wrong one would move the clock
                self.timing.had_ended(entered.commands, end_ns)

    def compile(self, site: Site, start_ns: int, end_ns: int) -> None:
        self.batch.compilations.add(self._catalog.sites.code(site), start_ns, end_ns)

    def allocate(self, gpu: Gpu, place: Place, address: int, size: int, time_ns: int) -> None:
        self.free(address, time_ns)  # if it is still here, something other than hip-python freed it
        site = place.site(0, device=gpu.label)
        self._buffers[address] = site, size, gpu
        self._change_level(gpu, site, size, time_ns)

    def free(self, address: int, time_ns: int) -> None:
        if address in self._buffers:
            site, size, gpu = self._buffers.pop(address)
            self._change_level(gpu, site, -size, time_ns)

    def _change_level(self, gpu: Gpu, site: Site, change: int, time_ns: int) -> None:
        self._live_bytes[gpu.label] += change
        series = self._catalog.series.code((gpu.label, BUFFER_BYTES.name))
        self.batch.levels.add(time_ns, series, self._live_bytes[gpu.label])
        self.batch.allocations.add(self._catalog.sites.code(site), time_ns, change)

    def _add_commands(self, queue: QueueState, commands: Columns) -> None:
        ids, sites, regions, sizes, blocks, _, _, called, returned = commands
        ids[:] = self._catalog.take_ids(len(ids))
        self.batch.commands.extend(ids, sites, called, sizes, regions)
        self._gpus[queue.gpu], stream = None, self._stream(queue)
        self._order.enqueue(Command(ids[0], stream), Command(ids[-1], stream))
        self.timing.add(queue, commands)
        for site in set(sites) if self._entered else ():  # polls with work between them are no wait
            self._entered.pop(self._catalog.sites.values[site].thread, None)
        for row in range(len(ids)) if Blocks.ALWAYS in blocks else ():
            if blocks[row] is Blocks.ALWAYS:
                self._add_wait(self._catalog.sites.values[sites[row]], called[row], returned[row], [ids[row]])

    def _stream(self, queue: QueueState) -> Stream:
        stream = queue.gpu, queue.number
        if queue.follows_null:
            self._order.make_blocking(stream, null=(queue.gpu, 0))
        return stream

    def _ahead_of(self, awaited: Awaited, thread: int | None) -> list[Command]:
        if isinstance(awaited, Freed):
            known = self._buffers.get(awaited.address)
            owner = awaited.only_gpu if known is None else known[2]
            return [] if owner is None else self._ahead_of(owner, thread)
        if isinstance(awaited, Gpu):
            return self._order.of_device(awaited, thread)
        if isinstance(awaited, QueueState):
            return self._order.ahead_of(self._stream(awaited), is_null=awaited.number == 0)
        return self._order.of_event(awaited)

    def _add_wait(self, site: Site, start_ns: int, end_ns: int, commands: Iterable[int]) -> int:
        (wait,) = self._catalog.take_ids(1)
        self.batch.waits.add(
            wait, self._catalog.sites.code(Site(*site[:3], stack=site.stack)), start_ns, end_ns
        )
        for command in sorted(commands):
            self.batch.dependencies.add(wait, command)
        return wait
