"""What one thread walks through while another adds to it. A failure would be raised in the user's code."""

from threading import Event
from types import SimpleNamespace

import gpuprof_nb as gp
from gpuprof_nb._api import history
from gpuprof_nb._model.recent import Recent
from gpuprof_nb._views.live.slot import Slot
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


def test_clearing_the_output_while_another_thread_opens_views(monkeypatch):
    monkeypatch.setattr("IPython.core.display_functions.display", lambda *_, **__: None)
    session = SimpleNamespace(send=lambda *_, **__: None)
    publisher, send = SimpleNamespace(session=session, parent_header={}), session.send
    slots = walk_while_adding(
        lambda: session.send(None, "clear_output", {"wait": True}), lambda: Slot(publisher, {})
    )
    session.send(None, "stream", {})
    for slot in slots:
        slot.fill({})
    assert all(slot.was_cleared for slot in slots) and session.send is send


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
