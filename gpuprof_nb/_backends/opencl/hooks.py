"""Putting the wrappers into pyopencl, and taking them out again."""

import time
from functools import wraps
from typing import Any

import pyopencl as cl
from pyopencl import _cl

from gpuprof_nb._backends.opencl.buffers import BufferLedger
from gpuprof_nb._backends.opencl.builds import Builds
from gpuprof_nb._backends.opencl.calls import CALLS
from gpuprof_nb._backends.opencl.commands import Commands
from gpuprof_nb._backends.opencl.fast_path import fast_path
from gpuprof_nb._backends.opencl.launches import Launches
from gpuprof_nb._backends.opencl.outbox import Outbox
from gpuprof_nb._backends.opencl.queues import Queues
from gpuprof_nb._backends.opencl.recorder import Recorder
from gpuprof_nb._backends.opencl.timing import Timing
from gpuprof_nb._backends.opencl.waits import Function, Waits
from gpuprof_nb._capture.patching import Patches
from gpuprof_nb._capture.ring import ConsumerRing
from gpuprof_nb._store.batch import Batch, Catalog, Record


class Hooks:
    def __init__(self, ring: ConsumerRing[Record], catalog: Catalog) -> None:
        self._patches = Patches()
        self._queues = Queues()
        self._buffers = BufferLedger(catalog)
        found = fast_path()
        self._fast = None if isinstance(found, str) else found
        self.stats = {} if self._fast else {"opencl_slow_path": found}
        self._timing = Timing(catalog.sites.values)
        self._recorder = Recorder(catalog, self._timing)
        self.outbox = outbox = Outbox(ring, self._recorder)
        self._waits = Waits(outbox, self._recorder, self._queues)
        self._builds = Builds(outbox, self._recorder)
        self._launches = Launches(outbox, catalog.sites, self._recorder, self._queues)
        self._commands = Commands(
            outbox, catalog.sites, self._recorder, self._queues, self._waits, self._buffers
        )

    def install(self) -> None:
        commands, waits, member = self._commands, self._waits, self._patches.replace_member
        launch = _cl.enqueue_nd_range_kernel
        for_users, for_kernels = self._launches.wrappers(launch, self._fast)
        swaps: list[tuple[object, object]] = [
            (launch, for_users),
            (_cl.wait_for_events, waits.wrap_wait_for_events(_cl.wait_for_events)),
            (cl.link_program, self._builds.wrap(cl.link_program)),
        ]
        for name, call in CALLS.items():
            # Which ones exist depends on the headers that pyopencl was built with.
            if (original := getattr(_cl, name, None)) is not None:
                swaps.append((original, commands.wrap_call(original, call)))
        self._patches.replace_functions(swaps)
        # Calling a Kernel goes through a generated function, which finds the launch under this name.
        member(_cl, "enqueue_nd_range_kernel", lambda _: for_kernels)
        member(cl.Program, "build", self._builds.wrap)
        member(cl.Program, "compile", self._builds.wrap)
        member(cl.MemoryMap, "release", commands.wrap_unmap)
        member(cl.CommandQueue, "finish", waits.wrap_finish)
        member(cl.Event, "wait", waits.wrap_wait)
        member(cl.Event, "get_info", waits.wrap_get_info)
        member(cl.Event, "command_execution_status", waits.wrap_status)
        member(cl.Kernel, "_set_arg_multi", self._wrap_set_arguments)
        member(cl.Kernel, "set_arg", self._wrap_set_argument)
        member(cl.MemoryObject, "release", self._wrap_release)
        member(_cl.PooledBuffer, "release", self._wrap_release)

    def unpatch(self) -> None:
        # A wrapper that a closure still holds passes its calls straight on from here.
        self._launches.active = self._commands.active = self._waits.active = self._builds.active = False
        self._patches.undo()

    def remove(self) -> None:
        self.unpatch()
        self._waits.disarm_watches()
        self._buffers.close()
        self._launches.forget_recent()
        self.outbox.discard()
        self._queues.clear()

    def poll(self, closing: bool) -> Batch:
        now = time.perf_counter_ns()
        if closing:
            self._recorder.end_poll_runs()
        self._recorder.place_stamped()
        batch = self._recorder.batch
        for lane in list(self._queues.lanes.values()):
            batch.device_names[lane.device] = lane.device_name
            if lane.device_uuid is not None:
                batch.device_uuids[lane.device] = lane.device_uuid
            if lane.on_cpu:
                batch.host_devices.add(lane.device)
            if not lane.in_order:
                batch.unordered_queues.add((lane.device, lane.number))
            if lane.pending:
                lane.last_used_ns = now
                self._timing.resolve(lane, batch)
        self._launches.forget_recent()
        self._queues.let_go_of_idle(now)
        batch.unfinished += self._waits.unfinished()
        self._buffers.report(batch, now)
        self._recorder.batch = Batch()
        return batch

    def _wrap_set_arguments(self, original: Function) -> object:
        known, adopt, holder = self._buffers.known, self._buffers.adopt, cl.MemoryObjectHolder
        if self._fast is not None:
            return self._fast.wrap_set_arguments(original, known, adopt)

        def set_arguments(kernel: cl.Kernel, indices_and_values: tuple[Any, ...]) -> None:
            __tracebackhide__ = True
            original(kernel, indices_and_values)
            for value in indices_and_values:
                if type(value) is not int and id(value) not in known and isinstance(value, holder):
                    adopt(value)

        return set_arguments

    def _wrap_set_argument(self, original: Function) -> Function:
        @wraps(original)
        def set_arg(kernel: cl.Kernel, arg_index: int, arg: Any) -> None:
            __tracebackhide__ = True
            original(kernel, arg_index, arg)
            unknown = isinstance(arg, cl.MemoryObjectHolder) and id(arg) not in self._buffers.known
            if unknown and self._commands.active:
                self._buffers.adopt(arg)

        return set_arg

    def _wrap_release(self, original: Function) -> Function:
        @wraps(original)
        def release(buffer: cl.MemoryObjectHolder) -> None:
            __tracebackhide__ = True
            original(buffer)
            self._buffers.forget(buffer)

        return release
