"""The magic in a real kernel, and the live view in real JupyterLab."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.measure import Result, interleave, ratio
from tests.kernel import Kernel, running_kernel
from tests.lab import Lab, Tab, find_chromium, notebook_of, running_lab

# Many short rounds, since a shared machine changes speed from one second to the next.
ROUNDS = 101
PURE_PYTHON = """began = time.perf_counter()
total = 0
for number in range(8_000_000):
    total += number & 3
print("took", time.perf_counter() - began)"""
SET_UP = "%load_ext gpuprof_nb\nimport time, pyopencl, gpuprof_nb as gp"

SAMPLED = """%%gpuprof -o profile
store = get_ipython()._gpuprof._open[0].profiling._session._running.store
origin = time.time_ns() - time.perf_counter_ns() + store.origin_ns
end = time.perf_counter() + 20
while time.perf_counter() < end:
    {}"""
# The first holds the GIL, so each thread on a sample's way waits 5 ms for it.
BESIDE = {
    "a Python loop": "pass",
    "a cell that waits, as for a GPU": "time.sleep(0.001); gp.progress('step')",
}
# After each repaint of one counter, note its newest sample and the time of the frame that shows it.
WATCH_PAINTS = """async () => {
  const { counters } = document.querySelector(".gpuprof-view").gpuprof;
  const view = (await counters.views).get(counters.plot);
  window.paints = [];
  view.repainted.connect(() => {
    const row = [...counters.rows.keys()].indexOf("host.memory host");
    const newest = counters.model("lines").data.xs[row].at(-1);
    requestAnimationFrame(() => window.paints.push([newest * 1e3, Date.now()]));
  });
}"""


def _timed(kernel: Kernel, source: str) -> float:
    began = time.perf_counter()
    kernel.run(source).raise_on_error()
    return time.perf_counter() - began


def _slow_down(what: str, seconds: dict[str, np.ndarray]) -> Result:
    median, text = ratio(seconds["profiled"], seconds["plain"])
    return Result(f"A pure-Python cell, live view on, {what}", text, "1.03× or less", median <= 1.03)


def _in_kernel(kernel: Kernel) -> Iterator[Result]:
    kernel.run(SET_UP).raise_on_error()
    _timed(kernel, "%%gpuprof")
    warm = float(np.median([_timed(kernel, "%%gpuprof") for _ in range(21)]))
    yield Result("An empty profiled cell once warm", f"{warm:.3f} s", "0.15 s or less", warm <= 0.15)

    def body_seconds(source: str) -> float:
        return float(kernel.run(source).printed.split()[1])

    cells = {"plain": PURE_PYTHON, "profiled": f"%%gpuprof\n{PURE_PYTHON}"}
    seconds = interleave({name: partial(body_seconds, source) for name, source in cells.items()}, ROUNDS)
    yield _slow_down("the browser elsewhere", seconds)


def cell_seconds(tab: Tab, index: int) -> float:
    tab.command("notebook:clear-all-cell-outputs")
    tab.run(index)
    seconds = float(tab.output(index).locator("pre", has_text="took").first.inner_text().split()[1])
    tab.page.wait_for_timeout(300)
    return seconds


def _beside_browser(lab: Lab) -> Result:
    with lab.open(notebook_of(SET_UP, PURE_PYTHON, f"%%gpuprof\n{PURE_PYTHON}", ""), height=1100) as tab:
        tab.run(0)
        variants = {"plain": partial(cell_seconds, tab, 1), "profiled": partial(cell_seconds, tab, 2)}
        return _slow_down("Chromium drawing on the same cores", interleave(variants, ROUNDS // 3))


def _latency(lab: Lab, beside: str) -> Result:
    report = "print(origin / 1e6, *profile.samples.query('metric == \"host.memory\"').time_ns / 1e6)"
    with lab.open(notebook_of(SET_UP, SAMPLED.format(BESIDE[beside]), report, ""), height=1100) as tab:
        tab.run(0)
        tab.start(1)
        tab.page.wait_for_selector(".gpuprof-label >> text=host.memory")
        tab.page.evaluate(WATCH_PAINTS)
        tab.await_cell(1)
        newest, painted_at = np.array(tab.page.evaluate("window.paints")).T
        tab.run(2)
        origin, *samples = map(float, tab.output(2).inner_text().split())
    # Every sample between the first and last watched repaint, against the first repaint that held it.
    times = np.array([time for time in samples if newest[0] < time <= newest[-1]])
    latency = painted_at[np.searchsorted(newest + 1e-3, times)] - origin - times
    median, p95 = np.percentile(latency, (50, 95))
    measured = f"{p95:.0f} ms (median {median:.0f} ms)"
    return Result(f"Sample to pixel, p95, beside {beside}", measured, "150 ms or less", p95 <= 150)


def run() -> Iterator[Result]:
    with TemporaryDirectory() as folder:
        with running_kernel(Path(folder)) as kernel:
            yield from _in_kernel(kernel)
        if find_chromium() is None:
            yield Result("The figures that need a browser", "not run: Chromium is not on PATH")
            return
        with running_lab(Path(folder)) as lab:
            yield _beside_browser(lab)
            for beside in BESIDE:
                yield _latency(lab, beside)
