"""What-if on a line of host code, with no region around it, against really shortening that line."""

import queue
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pyopencl as cl

from benchmarks.accuracy import compare
from benchmarks.measure import Result
from benchmarks.shapes import STEPS, Bench, Shape


def _load(bench: Bench, ms: float) -> None:
    time.sleep(bench.cut(_LOAD, ms) / 1e3)


def _add_up(bench: Bench, count: int) -> None:
    sum(range(int(bench.cut(_ADD_UP, count))))


_LOAD, _ADD_UP = (f"host_lines.py:{one.__code__.co_firstlineno + 1}" for one in (_load, _add_up))


def _serial(bench: Bench) -> None:
    for _ in range(STEPS):
        _load(bench, 20)
        time.sleep(0.008)
        bench.launch("a", 12).wait()


def _holding_the_gil(bench: Bench) -> None:
    for _ in range(STEPS):
        _add_up(bench, 1_500_000)
        bench.launch("a", 15).wait()


def _beside_a_kernel(kernel_ms: float, bench: Bench) -> None:
    for _ in range(STEPS):
        running = bench.launch("a", kernel_ms)
        _load(bench, 30)
        running.wait()


def _short_steps(bench: Bench) -> None:
    for _ in range(10 * STEPS):
        _load(bench, 2)
        running = bench.launch("a", 2)
        time.sleep(0.001)
        running.wait()


def _prefetching(bench: Bench) -> None:
    batches: queue.Queue[int] = queue.Queue(2)

    def produce() -> None:
        for step in range(STEPS):
            _load(bench, 35)
            batches.put(step)

    threading.Thread(target=produce).start()
    for _ in range(STEPS):
        batches.get()
        bench.launch("a", 20).wait()


def _pooled(bench: Bench) -> None:
    with ThreadPoolExecutor(2) as pool:
        for _ in range(STEPS):
            for task in [pool.submit(_load, bench, 30), pool.submit(lambda: time.sleep(0.018))]:
                task.result()
            bench.launch("a", 10).wait()


def _joined(bench: Bench) -> None:
    for _ in range(STEPS // 2):
        (worker := threading.Thread(target=_load, args=(bench, 60))).start()
        time.sleep(0.03)
        worker.join()
        time.sleep(0.02)


SHAPES = (
    Shape("A sleep, before a kernel", _serial, _LOAD),
    Shape("A call that holds the GIL", _holding_the_gil, _ADD_UP),
    Shape("Beside a shorter kernel", partial(_beside_a_kernel, 18), _LOAD),
    Shape("Hidden behind a kernel", partial(_beside_a_kernel, 40), _LOAD),
    Shape("Steps shorter than the sampling period", _short_steps, _LOAD),
    Shape("A thread that fills a queue", _prefetching, _LOAD),
    Shape("A task of a thread pool", _pooled, _LOAD),
    Shape("A thread that is joined, with no device work", _joined, _LOAD),
)


def run() -> Iterator[Result]:
    return compare(cl.get_platforms()[-1].get_devices()[0], SHAPES)
