"""What-if across the processes that a cell starts."""

import numpy as np
import pytest
from pytest import approx

from gpuprof_nb import Profile
from gpuprof_nb._model.workers import STRIDE
from tests.analysis.replay.simulated import MS, gains
from tests.formats.example import recording

WAITING, IDLE = 20, 21  # frames in a library


def job(*processes):
    """Each is a list of a line or a frame, and the millisecond until which it was there; None is absence."""
    frame = {"file": "cell", "is_users": True, "function": "<module>"}
    stacks = [frame | {"id": line, "line": line} for line in range(WAITING)]
    library = {"parent": 9, "is_users": False, "function": "wait", "line": 1}
    stacks += [library | {"id": WAITING, "file": "lib/subprocess.py"}]
    stacks += [library | {"id": IDLE, "file": "lib/multiprocessing/queues.py"}]
    samples = [
        {"time_ns": tick, "thread": number * STRIDE, "stack": stack}
        for number, stretches in enumerate(processes)
        for (_, since), (stack, until) in zip([(None, 0), *stretches], stretches, strict=False)
        for tick in np.arange(since * MS + MS // 2, until * MS, MS)
        if stack is not None
    ]
    end_ns = processes[0][-1][1] * MS
    names = ["notebook", *map(str, range(len(processes) - 1))]
    return Profile(
        recording(
            stacks=stacks,
            host_samples=sorted(samples, key=lambda row: row["time_ns"]),
            workers=[{"worker": name, "start_ns": 0, "end_ns": end_ns} for name in names],
            duration_ns=end_ns,
            stats={"duration_ns": end_ns, "host_sampling": {"period_ns": MS}},
            main_thread=0,
        )
    )


AROUND = [(1, 100), (WAITING, 400), (2, 600), (WAITING, 900), (3, 1000)]


@pytest.mark.parametrize(
    ("processes", "true"),
    [
        (
            [AROUND, [(None, 150), (5, 380)], [(None, 650), (6, 850)]],
            {1: 0.1, 2: 0.2, 3: 0.1, 5: 0.23, 6: 0.2},
        ),
        (
            [AROUND, [(None, 100), (5, 400), (IDLE, 600), (7, 700), (IDLE, 1000)],
             [(None, 100), (6, 300), (IDLE, 600), (8, 900), (IDLE, 1000)]],
            {1: 0.1, 2: 0.2, 3: 0.1, 5: 0.1, 6: 0, 7: 0, 8: 0.2},
        ),
        ([[(1, 400), (2, 1000)], [(None, 100), (5, 700)], [(None, 100), (6, 1000)]], {2: 0.6, 5: 0, 6: 0}),
        ([[(1, 400), (WAITING, 1000)], [(None, 100), (5, 1000)]], {1: 0.1, 5: 0.6}),
    ],
    ids=["two scripts in turn", "a pool that is used twice", "nothing waits", "a late wait"],
)  # fmt: skip
def test_a_line_gains_as_far_as_the_main_thread_waits_for_it(processes, true):
    profile = job(*processes)
    assert {line: gains(profile, f"cell:{line}", [1])[0] for line in true} == approx(true, abs=0.005)


def test_the_line_that_waits_for_a_script_is_no_target():
    profile = job([(WAITING, 1000)], [(None, 300), (5, 500)])
    assert profile.what_if(speedups=1)["target"].tolist() == ["cell line 5"]
