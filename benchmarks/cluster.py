"""What profiling a Dask cluster costs its tasks, and the notebook."""

import json
import pickle
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import gpuprof_nb as gp
from benchmarks.measure import Result, interleave, ratio
from gpuprof_nb._processes import aggregator
from gpuprof_nb._processes.dask import receiver
from tests.kernel import Kernel, running_kernel
from tests.processes import work
from tests.processes.clusters import ELSEWHERE, ROOT, extra_worker, local_cluster, process_running

ROUNDS, TASKS, WORKERS, SECONDS = 9, 200, 256, 12
SET_UP = f"""import sys, time
sys.path.insert(0, {str(ROOT)!r})
%load_ext gpuprof_nb
import distributed, gpuprof_nb as gp
from tests.processes import clusters, work"""
TWO_WORKERS = """client = distributed.Client(n_workers=2, threads_per_worker=1, **clusters.LOOPBACK)
client.run(work.launch)
work.launch()
rounds = round(1e7 * 1e7 / min(work.launch(10**7) for _ in range(5)))
def computing(_):
    work.launch(rounds)
def waiting(_):
    work.launch()
    time.sleep(0.01)"""
WORKLOADS = {
    "waiting": "a launch and 10 ms asleep, as beside a GPU",
    "computing": "a 10 ms kernel on the CPU, with no core to spare",
}


def _seconds(kernel: Kernel, magic: str, task: str) -> float:
    body = f"began = time.perf_counter()\nclient.gather(client.map({task}, range({TASKS}), pure=False))"
    return float(kernel.value(f"{magic}{body}\ntime.perf_counter() - began"))


def slow_down() -> Iterator[Result]:
    with TemporaryDirectory() as folder, running_kernel(Path(folder)) as kernel:
        kernel.value(f"{SET_UP}\n{TWO_WORKERS}")
        for task, what in WORKLOADS.items():
            magics = {"plain": "", "profiled": "%%gpuprof --cluster client -o p\n"}
            found = interleave({key: partial(_seconds, kernel, m, task) for key, m in magics.items()}, ROUNDS)
            assert kernel.value("len(p.commands)") == str(TASKS)
            median, text = ratio(found["profiled"], found["plain"])
            yield Result(f"2 workers with the live view; each task is {what}", text, "1.05×", median <= 1.05)
        kernel.value("client.shutdown()")


def _task(_: int) -> None:
    work.launch()
    work.nap(0.01)
    gp.progress("tasks")


def record(path: Path) -> None:
    """A real worker's batches, with its own sampler, at the pace that is asked of each of so many."""
    batches, take_message = [], aggregator.Aggregator.take_message

    def keeping(self: aggregator.Aggregator, message: dict[str, object], arrived_ns: int) -> None:
        batches.extend([message["batch"]] if "batch" in message else [])
        take_message(self, message, arrived_ns)

    with (
        local_cluster(0) as client,
        extra_worker(client, "real", ELSEWHERE),
        mock.patch.object(aggregator.Aggregator, "take_message", keeping),
        mock.patch.object(receiver, "quota", lambda _, quota=receiver.quota: quota(WORKERS)),
    ):
        client.run(work.launch)
        with gp.Session(cluster=client):
            tasks = client.map(_task, range(100 * (SECONDS + 3)), pure=False)
            work.nap(SECONDS + 3)
        client.cancel(tasks)
    path.write_bytes(pickle.dumps(batches))


def many_workers() -> Iterator[Result]:
    measure = f"""%%gpuprof --cluster client -o p
time.sleep(2)
began, cpu = time.perf_counter(), time.process_time()
time.sleep({SECONDS - 2})
cores, ended = (time.process_time() - cpu) / (time.perf_counter() - began), time.perf_counter()"""
    replaying = "from benchmarks.simulated_workers import main; main()"
    with TemporaryDirectory() as folder, running_kernel(Path(folder)) as kernel:
        record(path := Path(folder, "batches"))
        with process_running(replaying, path, str(WORKERS), stdout=subprocess.PIPE, text=True) as scheduler:
            kernel.value(f"{SET_UP}\nclient = distributed.Client({scheduler.stdout.readline().strip()!r})")
            kernel.value(measure)
            figures = "time.perf_counter() - ended, cores, len(p.by_worker()) - 1, len(p.commands), p.dropped"
            printed = kernel.run(f"import json; print(json.dumps([{figures}, p.stats]))").printed
    result_s, cores, workers, commands, dropped, stats = json.loads(printed)
    assert (workers, set(dropped.values())) == (WORKERS, {0})
    cores += stats["sampler"]["cpu_ns"] / stats["duration_ns"]
    what = f"Simulated: {WORKERS} workers replay a real one's batches"
    rate = f"{commands / stats['duration_ns'] * 1e9:,.0f} tasks and kernels a second"
    yield Result(
        f"{what}; the notebook and its sampler", f"{cores:.2f} cores, for {rate}", "0.5", cores < 0.5
    )
    yield Result(f"{what}; from the cell's end to its result", f"{result_s:.1f} s, for {commands:,} kernels")


def run() -> Iterator[Result]:
    yield from slow_down()
    yield from many_workers()
