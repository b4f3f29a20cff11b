"""Real OpenCL programs whose work can be made shorter, for checking what-if against the truth."""

import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyopencl as cl

import gpuprof_nb as gp

STEPS = 8
_COPY_BYTES = 64 << 20
# One chain of multiplications: its time follows `rounds`, whatever the caches hold.
_KERNEL = """kernel void {name}(global uint *a, uint rounds) {{
    uint x = a[get_global_id(0)];
    for (uint i = 0; i < rounds; i++) x = x * x + i;
    a[get_global_id(0)] = x; }}"""


class Bench:
    """Work by name and in milliseconds. The work called `target` is cut by `speedup`."""

    def __init__(self, device: cl.Device) -> None:
        context = cl.Context([device])
        timed = cl.command_queue_properties.PROFILING_ENABLE
        self.queue, self.other = (cl.CommandQueue(context, properties=timed) for _ in range(2))
        unordered = timed | cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        self.unordered = cl.CommandQueue(context, properties=unordered)
        program = cl.Program(context, "".join(_KERNEL.format(name=name) for name in "abc")).build()
        self._kernels = {
            kernel.function_name: (kernel, cl.Buffer(context, cl.mem_flags.READ_WRITE, 4096))
            for kernel in program.all_kernels()
        }
        self._host, self._device = np.ones(_COPY_BYTES, "u1"), cl.Buffer(context, 0, _COPY_BYTES)
        self.target, self.speedup, self._rounds_per_ms = "", 0.0, 1e6
        event = [self.launch("a", 20) for _ in range(3)][-1]
        event.wait()
        self._rounds_per_ms *= 20e6 / (event.profile.end - event.profile.start)

    def cut(self, name: str, amount: float) -> float:
        return amount * (1 - self.speedup) if name == self.target else amount

    def launch(
        self,
        name: str,
        ms: float,
        on: cl.CommandQueue | None = None,
        after: list[cl.Event] | None = None,
        items: int = 1,
    ) -> cl.Event:
        (kernel, buffer), on = self._kernels[name], on or self.queue
        rounds = np.uint32(self.cut(name, ms) * self._rounds_per_ms)
        event: cl.Event = kernel(on, (items,), (1,), buffer, rounds, wait_for=after)
        on.flush()
        return event

    def upload(self) -> None:
        cl.enqueue_copy(self.queue, self._device, self._host[: int(self.cut("copy to device", _COPY_BYTES))])

    def sleep(self, name: str, ms: float) -> None:
        with gp.region(name):
            time.sleep(self.cut(name, ms) / 1e3)


def _serial(bench: Bench) -> None:
    for _ in range(STEPS):
        bench.sleep("load", 10)
        bench.launch("a", 20)
        bench.launch("b", 10).wait()


def _overlapped(bench: Bench) -> None:
    for _ in range(STEPS):
        running = bench.launch("a", 35)
        bench.sleep("load", 20)
        running.wait()


def _double_buffered(bench: Bench) -> None:
    launched: list[cl.Event] = []
    for _ in range(STEPS + 2):
        for in_use in launched[-2:-1]:
            in_use.wait()
        bench.sleep("load", 15)
        launched.append(bench.launch("a", 30))
    launched[-1].wait()


def _fork(bench: Bench, left: cl.CommandQueue, right: cl.CommandQueue) -> None:
    for _ in range(STEPS):
        branches = [bench.launch("a", 30, left), bench.launch("b", 18, right)]
        bench.launch("c", 8, left, branches).wait()


def _copying(bench: Bench) -> None:
    for _ in range(2 * STEPS):
        bench.upload()
        bench.launch("a", 8).wait()


def _tiny(bench: Bench) -> None:
    for _ in range(STEPS):
        for _ in range(200):
            bench.launch("a", 0.15)
        bench.queue.finish()


def _two_threads(bench: Bench) -> None:
    batches: queue.Queue[int] = queue.Queue()

    def consume() -> None:
        for _ in range(STEPS):
            batches.get()
            bench.launch("a", 20).wait()

    consumer = threading.Thread(target=consume)
    consumer.start()
    for step in range(STEPS):
        bench.sleep("load", 35)
        batches.put(step)
    consumer.join()


def _pooled(bench: Bench) -> None:
    with ThreadPoolExecutor(2) as pool:
        for _ in range(STEPS):
            list(pool.map(bench.sleep, ("decode", "fetch"), (30, 18)))
            bench.launch("a", 10).wait()


def _serving(bench: Bench) -> dict[str, float]:
    bench.sleep("set up", 80)
    began, ended = [], []
    for _ in range(STEPS + 1):
        bench.sleep("idle", 10)
        began.append(time.perf_counter())
        with gp.region("request"):
            running = bench.launch("a", 20)
            bench.sleep("reply", 10)
            running.wait()
        ended.append(time.perf_counter())
        gp.progress("served")
    return {"served": ended[-1] - ended[0], "request": sum(ended) - sum(began)}


def _competing(bench: Bench) -> None:
    for _ in range(STEPS // 2):
        running = bench.launch("a", 3, items=32)
        with gp.region("compute"):
            sum(range(5_000_000))
        running.wait()


def _paced(bench: Bench) -> None:
    began = time.perf_counter()
    for step in range(1, STEPS + 1):
        bench.launch("a", 25).wait()
        time.sleep(max(0, began + 0.04 * step - time.perf_counter()))


def _asleep_on_a_callback(bench: Bench) -> None:
    for _ in range(STEPS):
        done = threading.Event()
        bench.launch("a", 30).set_callback(cl.command_execution_status.COMPLETE, lambda _, d=done: d.set())
        done.wait()


class Shape(NamedTuple):
    name: str
    program: Callable[[Bench], dict[str, float] | None]  # gives the seconds that each point took
    target: str
    point: str | None = None


SHAPES = (
    Shape("Serial, a kernel", _serial, "a"),
    Shape("Serial, a region", _serial, "load"),
    Shape("A kernel beside shorter host work", _overlapped, "a"),
    Shape("Host work hidden behind a kernel", _overlapped, "load"),
    Shape("Double buffering", _double_buffered, "a"),
    Shape("Fork and join on two queues", lambda bench: _fork(bench, bench.queue, bench.other), "a"),
    Shape("The same on an out-of-order queue", lambda bench: _fork(bench, *[bench.unordered] * 2), "a"),
    Shape("A copy", _copying, "copy to device"),
    Shape("Kernels of 150 µs", _tiny, "a"),
    Shape("A producer and a consumer thread", _two_threads, "load"),
    Shape("Fork and join on a thread pool", _pooled, "decode"),
    Shape("A server's throughput", _serving, "a", "served"),
    Shape("A server's latency", _serving, "a", "request"),
    Shape("The host waits on a lock that a callback releases", _asleep_on_a_callback, "a"),
    Shape("A loop that sleeps until a deadline", _paced, "a"),
)
BROKEN_ASSUMPTIONS = (Shape("A CPU device and a computing host share the cores", _competing, "a"),)
