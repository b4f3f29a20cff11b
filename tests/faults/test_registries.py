"""What one thread walks through while another adds to it. A failure would be raised in the user's code."""

import gc
from threading import Event
from types import SimpleNamespace

import gpuprof_nb as gp
from gpuprof_nb._api import history
from gpuprof_nb._backends.opencl.waits import Waits
from gpuprof_nb._model.recent import Recent
from gpuprof_nb._views.live.clear_output_hook import ClearingWatch
from tests.helpers import race


def walk_while_adding(walk, add):
    added, finished = [], Event()

    def keep_walking():
        while not finished.is_set():
            walk()

    def keep_adding():
        try:
            added.extend(add() for _ in range(5_000))
        finally:
            finished.set()

    race(keep_walking, keep_adding)
    walk()
    return added


def test_a_stop_while_another_thread_starts_copies():
    waits = Waits(None, None, None)
    waits.active = False

    def copy():
        event = SimpleNamespace()
        waits.watch_drop(event, object())
        return event

    events = walk_while_adding(waits.disarm_watches, copy)
    assert {event._gpuprof_drop.armed for event in events} == {None}


def test_clearing_the_output_while_another_thread_opens_views():
    publisher = SimpleNamespace(clear_output=lambda: None)
    watches = walk_while_adding(lambda: publisher.clear_output(), lambda: ClearingWatch(publisher))
    for watch in watches:
        watch.stop()
    assert all(watch.cleared for watch in watches)


def test_a_profile_ending_while_another_thread_opens_dashboards(monkeypatch):
    class Listener:
        was_told = False

        def __init__(self):
            history.listeners.add(self)

        def _history_changed(self):
            self.was_told = True

    monkeypatch.setattr(history, "listeners", type(history.listeners)())
    monkeypatch.setattr(history, "entries", Recent(most=1, most_bytes=10**9))
    with gp.Session() as session:
        pass
    listeners = walk_while_adding(lambda: history.remember(session.profile, "Session"), Listener)
    assert all(listener.was_told for listener in listeners)


def test_a_wait_that_ends_while_those_under_way_are_listed():
    """Python 3.11 may collect garbage, and so switch threads, in the middle of `list(table.items())`."""
    waits = Waits(None, None, None)
    waits.under_way.update((thread, (7, ("cell", 1, "f"), None)) for thread in range(20_000))

    def end_a_wait(*_):
        waits.under_way.popitem()

    gc.callbacks.append(end_a_wait)
    try:
        listed = list(waits.unfinished())
    finally:
        gc.callbacks.remove(end_a_wait)
    assert 0 < len(waits.under_way) <= len(listed)
