"""Runs in a process of its own, since forking pytest's would copy every other test's threads and drivers."""

import multiprocessing
import os
import traceback
import warnings

import gpuprof_nb as gp
from tests.faults.leftovers import has_ended, leftovers
from tests.faults.work import Work, build, timed_kernels
from tests.helpers import eventually, values


def square(number):
    with gp.region("in a worker"):
        gp.progress("squared")
    return number**2


def fork(work):
    for number in range(10):
        work.launch()
        if (child := os.fork()) == 0:
            try:
                os._exit(square(number))
            except BaseException:
                traceback.print_exc()
                os._exit(255)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == number**2


def pool(method, work):
    with multiprocessing.get_context(method).Pool(2 if method == "fork" else 1) as workers:
        for number, squared in enumerate(workers.imap(square, range(10))):
            work.launch()
            assert squared == number**2


class Loader:
    """As torch's with persistent workers: daemons that begin in one cell, and serve the next ones too."""

    def __init__(self):
        context = multiprocessing.get_context("fork")
        self._indices, self._batches = context.Queue(), context.Queue()
        self.workers = [context.Process(target=self._serve, daemon=True) for _ in range(4)]

    def _serve(self):
        for index in iter(self._indices.get, None):
            self._batches.put(square(index))

    def epoch(self, work):
        for worker in self.workers:
            if worker.pid is None:
                worker.start()
        for index in range(10):
            self._indices.put(index)
            work.launch()
        assert sorted(self._batches.get(timeout=60) for _ in range(10)) == [n**2 for n in range(10)]


def profiled(action, work):
    with gp.Session(interval="1ms") as session:
        action(work)
        sampled = len(values(session.profile, "host.memory"))
        eventually(lambda: len(values(session.profile, "host.memory")) > sampled)
    profile = session.profile
    assert (timed_kernels(profile), profile.notes, set(profile.dropped.values())) == (10, [], {0})
    assert (len(profile.marks), len(profile.regions), leftovers(), work.is_right()) == (0, 0, {}, True)


def main():
    warnings.simplefilter("ignore")  # a compiler's output, and forking beside threads
    work, loader = Work(build()), Loader()
    for name, action in {
        "fork": fork,
        "fork pool": lambda work: pool("fork", work),
        "spawn pool": lambda work: pool("spawn", work),
        "loader": loader.epoch,
    }.items():
        profiled(action, work)
        print(name, flush=True)
    loader.epoch(work)
    profiled(loader.epoch, work)
    assert not any(has_ended(worker.pid) for worker in loader.workers)
