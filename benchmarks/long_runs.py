"""Memory, and the live view's costs, as a profile grows to ten million commands."""

import gc
import time
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

import gpuprof_nb as gp
from benchmarks.measure import Result, interleave, ratio
from benchmarks.overhead import LOAD, SET_UP
from gpuprof_nb._model.metrics import FROM_COMMANDS
from gpuprof_nb._model.records import MISSING, Site
from gpuprof_nb._store.batch import Batch, Catalog
from gpuprof_nb._store.store import Store
from gpuprof_nb._store.table import BLOCK_ROWS
from gpuprof_nb._views.live.feed import Feed
from tests.helpers import eventually
from tests.lab import Tab, find_chromium, notebook_of, running_lab

FEW, MANY = 100_000, 10_000_000
UPDATE, UPDATE_NS, KERNELS = 10_000, 100_000_000, 48
# It waits at each size until the file of that name is gone.
GROWING = f"""%%gpuprof -o profile
for name, count in ("few", {FEW}), ("many", {MANY - FEW}):
    launch(count // 2000, 2000, 0)
    open(name, "w").close()
    while os.path.exists(name):
        time.sleep(0.05)"""
PROFILING = "queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)"
REPORT = """import resource
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
print(profile.commands.duration_ns.count(), sum(profile.dropped.values()), peak, os.getpid())"""


def _bytes_a_row(table: str, work: Callable[[], object], **options: str) -> tuple[float, float]:
    """While recording, by all that Python and NumPy allocate; and in the finished table."""

    def held() -> tuple[int, int]:
        work()
        rows = session._running._snapshot().tables[table].size
        gc.collect()
        return tracemalloc.get_traced_memory()[0], rows // BLOCK_ROWS * BLOCK_ROWS

    tracemalloc.start()
    with gp.Session(**options) as session:
        size, rows = -np.subtract(held(), held())  # the first fills the buffers whose size is fixed
        tracemalloc.stop()
    finished = getattr(session.profile, "samples" if table == "counters" else table)
    return size / rows, finished.memory_usage().sum() / len(finished)


def _memory() -> Iterator[Result]:
    names: dict[str, Callable[..., object]] = {}
    exec(compile(SET_UP + PROFILING, __file__, "exec"), names)
    noise = np.random.default_rng(0).random(4 * BLOCK_ROWS).tolist()
    cases = {
        "a command": (100, "commands", lambda: names["launch"](200, 2000, 0), {"backends": "opencl"}),
        "a sampled value": (12, "samples", lambda: time.sleep(8), {"interval": "100us"}),
        "a random value": (12, "counters", lambda: [gp.counter("x", x) for x in noise], {"backends": "host"}),
    }
    for what, (most, table, work, options) in cases.items():
        recording, finished = _bytes_a_row(table, work, **options)
        for when, size in (("while recording", recording), ("in the finished table", finished)):
            yield Result(f"Memory for {what}, {when}", f"{size:.1f} B", f"{most} B or less", size <= most)


class _Growing:
    """A store that is given generated commands, and the live view's feed from it."""

    def __init__(self, count: int) -> None:
        self._catalog, self._random = Catalog(), np.random.default_rng(0)
        self._store, self._feed = Store(self._catalog), Feed(list(FROM_COMMANDS), 10_000_000)
        self._store.open()
        for number in range(KERNELS):
            self._catalog.sites.code(Site(1, "cell", number, f"k{number}", "kernel", "opencl", "opencl:0", 0))
        self._elapsed_ns = 0
        for _ in range(count // UPDATE):
            self.update_seconds()

    def update_seconds(self) -> float:
        step, taken = UPDATE_NS // UPDATE, self._catalog.take_ids(UPDATE)
        ids, none = np.arange(taken.start, taken.stop), np.full(UPDATE, MISSING)
        starts, batch = self._store.origin_ns + ids * step, Batch()
        batch.commands.extend(ids, ids % KERNELS, starts, none, none)
        batch.timings.extend(ids, starts, starts + self._random.integers(1, step, UPDATE))
        self._store.add_batch("opencl", batch, batch.columns())
        self._elapsed_ns += UPDATE_NS
        self._store.reach(self._store.origin_ns + self._elapsed_ns)
        began = time.perf_counter()
        self._feed.update(self._store.snapshot(), self._elapsed_ns)
        return time.perf_counter() - began


def _updates() -> Result:
    """The mean of ten, since only some updates unpack a block or compact what the browser holds."""

    def mean_seconds(growing: _Growing) -> float:
        return float(np.mean([growing.update_seconds() for _ in range(10)]))

    many = _Growing(MANY)
    seconds = interleave({"few": lambda: mean_seconds(_Growing(FEW)), "many": lambda: mean_seconds(many)}, 31)
    median, text = ratio(seconds["many"], seconds["few"])
    measured = f"{text}; {np.median(seconds['many']) * 1e3:.1f} ms"
    return Result(
        "A live update at 10 million commands, against 100,000", measured, "1.5× or less", median <= 1.5
    )


def _heap_bytes(tab: Tab) -> int:
    tools = tab.page.context.new_cdp_session(tab.page)
    tools.send("HeapProfiler.collectGarbage")
    heap = tools.send("Runtime.getHeapUsage")
    return sum(heap.get(part, 0) for part in ("usedSize", "embedderHeapUsedSize", "backingStorageSize"))


def _in_browser(folder: Path) -> Iterator[Result]:
    notebook = notebook_of(f"{LOAD}\n{SET_UP}{PROFILING}", GROWING, REPORT, "")
    with running_lab(folder) as lab, lab.open(notebook, height=1100) as tab:
        tab.run(0)
        added, before = [], _heap_bytes(tab)
        tab.start(1)
        for name, count in (("few", FEW), ("many", MANY)):
            tab.output(1).get_by_text(f"{count:,} commands").first.wait_for(timeout=600_000)
            eventually((lab.folder / name).exists)
            added.append(_heap_bytes(tab) - before)
            (lab.folder / name).unlink()
        began = time.perf_counter()
        tab.page.wait_for_selector(".gpuprof-view[data-state=finished]", timeout=600_000)
        finishing_s = time.perf_counter() - began
        tab.run(2)
        timed, lost, peak, pid = map(int, tab.output(2).inner_text().split())
        memory = psutil.Process(pid).memory_info()
    few, many = added
    for what, rest in (("The page's memory", before), ("The part that the view adds", 0)):
        large, small = rest + many, rest + few
        measured = f"{large / small:.2f}×; {large / 1e6:.1f} MB against {small / 1e6:.1f} MB"
        target = ("1.5× or less", large <= 1.5 * small)
        yield Result(f"{what} at 10 million commands, against 100,000", measured, *target)
    yield Result("That run's launches", f"{timed:,} timed, {lost} lost", "all", (timed, lost) == (MANY, 0))
    yield Result("From its end to its result", f"{finishing_s:.1f} s", "3 s", finishing_s <= 3)
    kept = memory.rss - memory.shared
    measured = f"{peak / 1e9:.2f} GB at the peak; {kept / 1e9:.2f} GB outside files once it has its tables"
    yield Result("Its kernel's memory, up to its result", measured, "1 GB", peak <= 1e9)


def run() -> Iterator[Result]:
    yield from _memory()
    yield _updates()
    if find_chromium() is None:
        yield Result("The browser's memory", "not run: Chromium is not on PATH")
        return
    with TemporaryDirectory() as folder:
        yield from _in_browser(Path(folder))
