"""From a cell's end to its result, for ten million generated commands. Each run is a process of its own."""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Iterator

import numpy as np

from benchmarks import million
from benchmarks.measure import Result
from gpuprof_nb._analysis.assemble import assemble, with_sources
from gpuprof_nb._analysis.spilling import spilled
from gpuprof_nb._model.metrics import FROM_COMMANDS
from gpuprof_nb._model.records import MISSING, Frame, Site, Source
from gpuprof_nb._model.run import Run
from gpuprof_nb._store.batch import Batch, Catalog
from gpuprof_nb._store.store import Store
from gpuprof_nb._views.result.explorer import Explorer
from gpuprof_nb._views.static.html import as_html
from gpuprof_nb._views.static.text import as_text

COMMANDS, ROUNDS, STEPS_AT_ONCE = 10_000_000, 3, 1000
PERIOD_NS = 5_000_000
SHAPES = {
    "tiny": "tiny kernels, with a gap after each",
    "training": "a training loop, with copies on a second queue and a wait in each step",
}


def _recorded(shape: str) -> tuple[Store, int]:
    """A store, and when its last command ended."""
    catalog = Catalog()
    (store := Store(catalog)).open()
    slots = np.tile(np.arange(million.STEP), (STEPS_AT_ONCE, 1))
    slot, none = slots.ravel(), np.full(slots.size, MISSING)
    is_copy = np.isin(slot, (0, million.STEP - 1)) & (shape == "training")
    caller = catalog.frames.code(Frame(None, "<module>", "cell", 99, True))
    stacks = [catalog.frames.code(Frame(caller, "step", "cell", one, True)) for one in range(million.STEP)]
    for one, stack in enumerate(stacks):
        name, kind = ("copy to host", "copy") if is_copy[one] else (f"kernel {one}", "kernel")
        queue = int(is_copy[one] and one == 0)
        catalog.sites.code(
            Site(1, "cell", one, name, kind, "test", million.DEVICE, queue, (1024,), stack=stack)
        )
    waiting = catalog.sites.code(Site(1, "cell", million.STEP))
    enqueued, starts, ends = million.times(slots)
    if shape == "tiny":
        starts = np.random.default_rng(0).integers(8_000, 16_000, slots.size).cumsum()
        enqueued, ends = starts - 5_000, starts + 2_000 + starts % 999
    now, last = store.origin_ns, slice(million.STEP - 1, None, million.STEP)
    for _ in range(COMMANDS // slots.size):
        ids, batch = np.arange(slots.size), Batch()
        ids += catalog.take_ids(slots.size + STEPS_AT_ONCE).start + ids // million.STEP
        batch.commands.extend(ids, slot, now + enqueued, np.where(is_copy, 4096, MISSING), none)
        batch.timings.extend(ids, now + starts, now + ends)
        if shape == "training":
            sites = np.full(STEPS_AT_ONCE, waiting)
            batch.waits.extend(ids[last] + 1, sites, now + enqueued[last], now + ends[last] + 10_000)
            batch.dependencies.extend(ids[last] + 1, ids[last])
        store.add_batch("test", batch, batch.columns())
        now += int(ends[-1]) + 20_000
    store.host_period_ns = PERIOD_NS
    ticks = np.arange(store.origin_ns, now, PERIOD_NS)
    seen = np.random.default_rng(0).choice(stacks, len(ticks))
    store.add_host_samples({"time_ns": ticks, "thread": np.ones_like(ticks), "stack": seen})
    return store, now - store.origin_ns


def _peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def measure(shape: str) -> dict[str, float]:
    store, duration_ns = _recorded(shape)
    reasons = {metric.name: "" for metric in FROM_COMMANDS}
    run = Run(million.INTERVAL_NS, duration_ns, list(FROM_COMMANDS), reasons, {"drain_ns": 0}, main_thread=1)
    before, began, cpu = _peak_bytes(), time.perf_counter(), time.process_time()
    recording = spilled(with_sources(assemble(store.snapshot(), run), run, lambda file: Source(file, None)))
    explorer = Explorer(recording)
    explorer.message(), as_html(explorer)
    text = as_text(explorer)
    seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
    assert f"{COMMANDS:,} commands · nothing lost" in text
    return {"seconds": seconds, "cpu": cpu, "peak": _peak_bytes(), "before": before}


def run() -> Iterator[Result]:
    for shape, what in SHAPES.items():
        command = [sys.executable, "-m", __name__, shape]
        rounds = [json.loads(subprocess.check_output(command)) for _ in range(ROUNDS)]
        seconds, cpu, peak, before = np.median([list(one.values()) for one in rounds], axis=0)
        measured = f"{seconds:.1f} s, {cpu:.1f} s of CPU"
        yield Result(f"The result of 10 million commands: {what}", measured, "3 s", seconds <= 3)
        measured = f"{peak / 1e9:.2f} GB, of which {before / 1e9:.2f} GB before the end"
        yield Result("That process's memory at its peak", measured, "1 GB", peak <= 1e9)


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1])))
