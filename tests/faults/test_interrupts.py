"""Interrupts at any moment of a start or a stop. GPUPROF_FUZZ=10 tries ten times as many."""

import os
import random
import signal
import sys
import threading
import time
from functools import partial

import pytest

import gpuprof_nb as gp
from tests.faults.fuzzing import SCALE, SEED
from tests.faults.leftovers import leftovers
from tests.faults.work import timed_kernels
from tests.helpers import eventually, python, values


class Interrupter:
    """Sends SIGINT at the n-th place where Python looks for signals: a function's entry, a C call's end."""

    def __init__(self, at=None):
        self.at, self.steps, self.place = at, 0, None

    def __call__(self, frame, event, _):
        # No Python code can guard the entry of its own `__exit__`.
        if event in ("call", "c_return") and frame.f_code is not gp.Session.__exit__.__code__:
            self.steps += 1
            if self.steps == self.at:
                self.place = f"{frame.f_code.co_filename}:{frame.f_lineno}"
                sys.setprofile(None)
                signal.raise_signal(signal.SIGINT)

    def run(self, action):
        """Whether `action` was interrupted."""
        try:
            sys.setprofile(self)
            action()
        except KeyboardInterrupt:
            return True
        finally:
            sys.setprofile(None)
        return False


def moments(steps, count):
    """The edges matter most; and in a stop, making the tables takes most of the steps."""
    choose = random.Random(SEED)
    spread = [round(steps ** choose.uniform(0.3, 1)) for _ in range(count * SCALE)]
    return [*range(1, 13), *spread, *(steps - choose.randrange(40) for _ in range(4 * SCALE))]


def assert_the_next_profile_is_whole(work):
    with gp.Session() as session:
        work.launch(3)
        eventually(lambda: len(values(session.profile, "host.memory")))
    profile = session.profile
    assert (timed_kernels(profile), profile.notes, set(profile.dropped.values())) == (3, [], {0})


def test_an_interrupted_start_leaves_nothing(work):
    assert_the_next_profile_is_whole(work)
    session, counter = gp.Session(), Interrupter()
    counter.run(session.__enter__)
    session.stop()
    for at in moments(counter.steps, 20):
        session, interrupter = gp.Session(), Interrupter(at)
        interrupted = interrupter.run(session.__enter__)
        if not interrupted:
            session.stop()
        assert (interrupted, leftovers()) == (interrupter.place is not None, {}), interrupter.place
        work.launch()
    assert_the_next_profile_is_whole(work)


def test_an_interrupted_stop_leaves_nothing_and_keeps_the_profile(work):
    def stop(interrupter):
        session = gp.Session().start()
        work.launch(3).wait()
        interrupted = interrupter.run(partial(session.__exit__, None, None, None))
        assert (interrupted, leftovers()) == (interrupter.place is not None, {}), interrupter.place
        assert session.profile is gp.last()
        assert (timed_kernels(session.profile), session.profile.notes) == (3, []), interrupter.place
        return interrupter.steps

    stop(Interrupter())
    for at in moments(stop(Interrupter()), 20):
        stop(Interrupter(at))
    assert_the_next_profile_is_whole(work)


def test_an_interrupted_snapshot_harms_nothing(work):
    with gp.Session() as session:
        for at in range(1, 100):
            work.launch()
            assert Interrupter(at).run(lambda: session.profile)
    assert (timed_kernels(session.profile), session.profile.notes) == (99, [])


def test_signals_from_outside_at_random_times(work):
    choose, began = random.Random(SEED), time.monotonic()
    gp.Session().start().stop()
    usual_s = time.monotonic() - began
    for _ in range(15 * SCALE):
        session = gp.Session()
        timer = threading.Timer(choose.uniform(0, usual_s), os.kill, [os.getpid(), signal.SIGINT])
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            with session:
                pass
            time.sleep(60)
        timer.join()
        assert leftovers() == {}
        work.launch()
    assert_the_next_profile_is_whole(work)


def test_the_users_own_handler_is_called_once_and_stays(work):
    calls = []
    before = signal.signal(signal.SIGINT, lambda *_: calls.append(1))
    try:
        session, own = gp.Session(), signal.getsignal(signal.SIGINT)
        assert not Interrupter(100).run(session.start)
        work.launch()
        assert (calls, signal.getsignal(signal.SIGINT), timed_kernels(session.stop())) == ([1], own, 1)
    finally:
        signal.signal(signal.SIGINT, before)


@pytest.mark.skipif(sys.platform == "win32", reason="needs sigaction")
def test_a_handler_that_c_code_set_stays():
    script = """
        import ctypes, signal, gpuprof_nb as gp
        libc = ctypes.CDLL(None)
        libc.signal(signal.SIGINT, libc.abs)
        with gp.Session(backends="host"):
            signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        print("not interrupted")
    """
    assert python(script) == "not interrupted"


def test_an_interrupted_start_leaves_no_journal(work, tmp_path):
    session, counter = gp.Session(save=tmp_path / "run.gpuprof"), Interrupter()
    counter.run(session.start)
    session.stop()
    saved = (tmp_path / "run.gpuprof").read_bytes()
    assert Interrupter(counter.steps // 10).run(session.start)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [saved]
