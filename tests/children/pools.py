"""Runs in a process of its own, in which OpenCL has not started, so that its forks can use it."""

import multiprocessing
import os
import warnings

import joblib
import pyopencl  # noqa: F401 (a fork finds it imported)

import gpuprof_nb as gp
from tests.children.work import assert_whole, launch, launched, say
from tests.faults.leftovers import leftovers


def pool(method):
    with multiprocessing.get_context(method).Pool(2) as workers:  # which terminates them
        return workers.map(launch, [5] * 4, 1)


def fork():
    if (child := os.fork()) == 0:
        if (grandchild := os.fork()) == 0:
            launch(10)
        else:
            os.waitpid(grandchild, 0)
            launch(10)
        os._exit(3)
    assert os.waitstatus_to_exitcode(os.wait()[1]) == 3
    return [child, "its child"]


def with_joblib():
    def task():
        return launch()

    return joblib.Parallel(2)(joblib.delayed(task)() for _ in range(4))


def main():
    warnings.simplefilter("ignore")
    for name, work in {
        "os.fork": fork,
        "fork": lambda: pool("fork"),
        "spawn": lambda: pool("spawn"),
        "forkserver": lambda: pool("forkserver"),
        "earlier forkserver": lambda: pool("forkserver"),
        "joblib": with_joblib,
    }.items():
        with gp.Session(backends="opencl") as session:
            processes = set(work())
        counts = launched(session.profile)
        assert_whole(session.profile)
        assert (len(counts), sum(counts.values()), leftovers()) == (len(processes), 20, {}), (name, counts)
        say(name)


if __name__ == "__main__":
    main()
