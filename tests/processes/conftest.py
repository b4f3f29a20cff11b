import pytest

import gpuprof_nb as gp
from tests.processes import work
from tests.processes.clusters import local_cluster, on, warm_up

NAMES = ("0", "1")
TASKS = {"0": 7, "1": 5}


@pytest.fixture(scope="package")
def client(any_opencl):
    with local_cluster(len(NAMES), threads=2) as client:
        warm_up(client)
        yield client


@pytest.fixture(scope="package")
def profile(client):
    """`TASKS` steps on each worker, a task that takes them all as inputs, and a launch in the notebook."""
    work.launch()
    with gp.Session(cluster=client) as session:
        steps = [
            on(client, name, work.step, 10 * int(name) + n) for name in NAMES for n in range(TASKS[name])
        ]
        on(client, "0", work.nap, 0.1, steps).result()
        work.launch()
    return session.profile
