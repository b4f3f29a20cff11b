"""Measuring a device's memory bandwidth and arithmetic rate. This runs in a process of its own."""

import json
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from gpuprof_nb._backends.opencl.devices import all_devices, full_name
from gpuprof_nb._backends.opencl.host_memory import last_level_cache_bytes, spare_bytes
from gpuprof_nb._backends.opencl.identity import addresses_of
from gpuprof_nb._backends.protocols import UnavailableError, explain
from gpuprof_nb._model.ceilings import Ceilings

_MIB = 2**20
_FLOAT_BYTES = 4
# As in ceilings.cl.
_CHAINS, _STEPS_A_ROUND = 12, 8
# A short launch has a fair chance of running undisturbed, and is far from any display's watchdog.
_LAUNCH_NS = 4_000_000
_MOST_ROUNDS = 2**16  # which keeps the sums exact in single precision
_SECONDS_EACH, _FEWEST_TRIES = 0.8, 3
_GROUP = 256


class _Variant(NamedTuple):
    work: int  # bytes or operations of one launch
    launch: Callable[[], cl.Event]
    data: cl.Buffer  # which being a kernel's argument does not keep alive


class _Best(NamedTuple):
    per_second: float
    cores: float  # how many the process had meanwhile


def _duration_ns(event: cl.Event) -> int:
    event.wait()
    return max(1, event.profile.end - event.profile.start)


def _best(variants: list[_Variant]) -> _Best:
    """The variants take turns, so that each one runs once the clocks have risen."""
    for variant in variants:  # some runtimes compile at the first launch
        variant.launch().wait()
    rates: list[float] = []
    began, cpu_began = time.perf_counter(), time.process_time()
    while len(rates) < _FEWEST_TRIES * len(variants) or time.perf_counter() - began < _SECONDS_EACH:
        rates += [1e9 * work / _duration_ns(launch()) for work, launch, _ in variants]
    return _Best(max(rates), (time.process_time() - cpu_began) / (time.perf_counter() - began))


class _Bench:
    def __init__(self, device: cl.Device) -> None:
        self.device, self.on_cpu = device, bool(device.type & cl.device_type.CPU)
        self.context = cl.Context([device])
        self.queue = cl.CommandQueue(self.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        self.program = cache(self._program)
        # One CPU runtime gives the size of a core's own cache, not of the shared one.
        self.cache_bytes = max(device.global_mem_cache_size, last_level_cache_bytes() if self.on_cpu else 0)
        # A CPU needs its whole vector width. Some GPUs reach their peak only on pairs of floats.
        self.widths = sorted({4, max(4, device.native_vector_width_float)} if self.on_cpu else {1, 2, 4})

    def _program(self, width: int) -> cl.Program:
        vector, any_of = ("float", "") if width == 1 else (f"float{width}", "any")
        source = Path(__file__).with_suffix(".cl").read_text()
        program = cl.Program(self.context, f"#define VECTOR {vector}\n#define ANY {any_of}\n{source}")
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            program.build()
        return program

    def launcher(self, name: str, width: int, items: int, *arguments: object) -> Callable[[], cl.Event]:
        kernel = cl.Kernel(self.program(width), name)
        kernel.set_args(*arguments)  # type: ignore[arg-type]
        most = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self.device)
        group = min(_GROUP, 1 << most.bit_length() - 1)
        return partial(cl.enqueue_nd_range_kernel, self.queue, kernel, (items,), (group,))

    def stream_bytes(self) -> int:
        """GPUs do not report their last cache, which can hold 256 MiB."""
        wanted = min(max(4 * self.cache_bytes, 256 * _MIB), 512 * _MIB) if self.on_cpu else 1024 * _MIB
        limits = [wanted, self.device.max_mem_alloc_size, self.device.global_mem_size // 4]
        if self.on_cpu or self.device.host_unified_memory:
            limits.append(spare_bytes() // 3)
        return max(1, min(limits) // _MIB) * _MIB

    def filled_buffer(self, size: int) -> cl.Buffer:
        """A smaller one where the user's own data has taken the device's memory."""
        while True:
            try:
                data = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, size)
                self.launcher("scramble", 4, size // _FLOAT_BYTES, data)().wait()
                return data
            except cl.Error as error:
                full = (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_RESOURCES)
                if error.code not in full or size < 64 * _MIB:
                    raise
                size = size // (2 * _MIB) * _MIB

    def streams(self, data: cl.Buffer) -> Iterator[_Variant]:
        # Each with the number of vectors that a work item spans, and how often each byte moves.
        for name, span, moves in (("stream_update", 1, 2), ("stream_copy", 2, 1), ("stream_read", 4, 1)):
            for width in self.widths:
                items = data.size // (_FLOAT_BYTES * width * span)
                launch = self.launcher(name, width, items, data, np.float32(1))
                yield _Variant(moves * data.size, launch, data)

    def multiply_adds(self, width: int) -> _Variant:
        items = self.device.max_compute_units * _GROUP * (8 if self.on_cpu else 32)
        values = np.zeros((2, items * width), np.float32)  # the inputs, then the results
        data = cl.Buffer(self.context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
        one, rounds = np.float32(1), 4
        while True:
            launch = self.launcher("multiply_add", width, items, data, one, one, np.int32(rounds))
            if min(_duration_ns(launch()) for _ in range(3)) >= _LAUNCH_NS or rounds >= _MOST_ROUNDS:
                break
            rounds *= 2
        cl.enqueue_copy(self.queue, values, data)
        steps = _CHAINS * _STEPS_A_ROUND * rounds
        if (values[1] != steps + sum(range(_CHAINS))).any():
            raise UnavailableError("the measuring kernel gave a wrong result, so its speed means nothing.")
        return _Variant(2 * steps * items * width, launch, data)


def measure(device: cl.Device) -> Ceilings:
    bench = _Bench(device)
    data = bench.filled_buffer(bench.stream_bytes())
    memory = _best(list(bench.streams(data)))
    arithmetic = _best([bench.multiply_adds(width) for width in bench.widths])
    cores = min(memory.cores, arithmetic.cores)
    return Ceilings(
        flops=arithmetic.per_second,
        bandwidth=memory.per_second,
        measured_on=full_name(device),
        date=time.strftime("%Y-%m-%d"),
        cache_too_large=data.size < 2 * bench.cache_bytes,
        cores_were_busy=bench.on_cpu and cores < 0.7 * device.max_compute_units,
    )


def main() -> None:
    """In JSON: reads a device's address, and writes its ceilings, or as text why there are none."""
    address = json.load(sys.stdin)
    answer: object
    try:
        device = next((one for one in all_devices() if address in addresses_of(one)), None)
        if device is None:
            raise UnavailableError(
                "the measuring kernels need OpenCL, and no OpenCL device here is this one."
            )
        answer = measure(device)._asdict()
    except Exception as error:
        answer = explain(error)
    print("\n" + json.dumps(answer), flush=True)
