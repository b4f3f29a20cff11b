"""Real Dask clusters on loopback. The benchmarks use it too."""

import logging
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from distributed import Client, LocalCluster

from tests.helpers import eventually
from tests.processes import work

ROOT = Path(__file__).parents[2]
# With no address for it, the scheduler would still serve HTTP, on every interface.
LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
    "silence_logs": logging.CRITICAL,
}
# Run before a process imports anything of ours.
ELSEWHERE = "import platform; platform.node = lambda: 'far.example'"
WITHOUT_THE_PACKAGE = """
import sys
class Hiding:
    def find_spec(self, name, *_):
        if name == "gpuprof_nb":
            raise ModuleNotFoundError("No module named 'gpuprof_nb'", name=name)
sys.meta_path.insert(0, Hiding())"""
_WORKER = """
import asyncio, sys
from distributed import Worker
async def main():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    async with Worker(sys.argv[1], name=sys.argv[2], nthreads=1, **loopback) as worker:
        await worker.finished()
asyncio.run(main())"""


@contextmanager
def local_cluster(workers, threads=1, **options):
    with (
        LocalCluster(n_workers=workers, threads_per_worker=threads, **LOOPBACK | options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def addresses(client):
    """By name."""
    return {str(one.name): address for address, one in client.cluster.scheduler.workers.copy().items()}


def warm_up(client, *names):
    client.run(work.launch, workers=[addresses(client)[name] for name in names] or None)


@contextmanager
def process_running(source, *arguments, **options):
    process = subprocess.Popen([sys.executable, "-c", source, *arguments], cwd=ROOT, **options)
    with process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def extra_worker(client, name, prelude=""):
    source = f"{prelude}\n{_WORKER}"
    with process_running(source, client.scheduler.address, name, stderr=subprocess.DEVNULL) as process:
        eventually(lambda: name in addresses(client), 90)
        yield process
    eventually(lambda: name not in addresses(client))


def on(client, name, function, *arguments, **options):
    """A task that only this worker may run."""
    return client.submit(function, *arguments, workers=[addresses(client)[name]], pure=False, **options)


def is_clean(client):
    scheduler = client.cluster.scheduler
    names = [*scheduler.plugins, *scheduler.worker_plugins, *scheduler.handlers]
    return not any(name.startswith("gpuprof") for name in names) and not any(
        client.run(work.leftovers).values()
    )
