import threading
import time
from functools import partial

from hypothesis import given
from hypothesis import strategies as st

from gpuprof_nb._capture.ring import ConsumerRing
from tests.helpers import our_threads, race

capacities = st.integers(1, 12)


def collecting_ring(capacity, period_s=0.001):
    seen, errors = [], []
    return ConsumerRing(seen.extend, errors.append, capacity, period_s), seen, errors


@given(capacities, st.lists(st.sampled_from(["add", "add", "add", "start", "stop", "flush"]), max_size=60))
def test_order_holds_through_any_starts_stops_and_flushes(capacity, steps):
    ring, seen, errors = collecting_ring(capacity)
    added, running = 0, False
    for step in steps:
        if step == "add":
            ring.add(added)
            added += 1
        else:
            getattr(ring, step)()
            running = {"start": True, "stop": False}.get(step, running)
        if step == "flush" or not running:
            assert seen == list(range(added))
        assert len(our_threads()) == running
    ring.stop()
    assert (seen, errors) == (list(range(added)), [])


@given(capacities, st.integers(2, 5))
def test_overflow_keeps_each_producers_order_and_runs_one_callback_at_a_time(capacity, producers):
    seen, errors, inside = [], [], threading.Lock()

    def consume(batch):
        assert inside.acquire(blocking=False)
        time.sleep(0)
        seen.extend(batch)
        inside.release()

    ring = ConsumerRing(consume, errors.append, capacity, period_s=60)
    ring.start()
    race(*(lambda who=who: [ring.add((who, i)) for i in range(40)] for who in range(producers)))
    ring.stop()
    assert errors == []
    for who in range(producers):
        assert [i for producer, i in seen if producer == who] == list(range(40))
    assert ring.usage()["overflows"] > 0
    assert ring.usage()["peak"] < capacity + producers


@given(capacities, st.integers(1, 30), st.booleans())
def test_a_callback_may_add_and_flush(capacity, depth, started):
    seen, errors = [], []

    def consume(batch):
        for item in batch:
            seen.append(item)
            if item < depth:
                ring.add(item + 1)
            assert ring.flush() is False

    ring = ConsumerRing(consume, errors.append, capacity, 0.001)
    if started:
        ring.start()
    ring.add(0)
    ring.stop()
    assert (seen, errors) == (list(range(depth + 1)), [])


@given(capacities, st.lists(st.booleans(), max_size=20))
def test_a_raising_callback_is_reported_and_the_ring_goes_on(capacity, poisoned):
    seen, errors = [], []

    def consume(batch):
        if True in batch:
            raise ValueError("poison")
        seen.extend(batch)

    ring = ConsumerRing(consume, errors.append, capacity, 0.001)
    ring.start()
    for item in poisoned:
        ring.add(item)
        assert ring.flush(10)
    ring.stop()
    assert len(seen) == poisoned.count(False)
    assert len(errors) == ring.usage()["errors"] == poisoned.count(True)


@given(capacities)
def test_flush_covers_the_callers_items_while_others_restart_the_ring(capacity):
    ring, seen, _ = collecting_ring(capacity, period_s=60)

    def produce(who):
        for i in range(10):
            ring.add((who, i))
            assert ring.flush(20)
            assert (who, i) in seen

    def restart():
        for _ in range(4):
            ring.start()
            ring.stop()

    race(partial(produce, "a"), partial(produce, "b"), restart, restart)
    assert len(seen) == 20
    assert our_threads() == []


def test_flush_gives_up_on_a_stuck_consumer():
    let_go = threading.Event()
    ring = ConsumerRing(lambda batch: let_go.wait(), print)
    ring.start()
    assert ring.flush(0.01) is False
    let_go.set()
    assert ring.flush(20) is True
    ring.stop()


def test_add_later_never_consumes():
    ring, seen, _ = collecting_ring(1)
    ring.add_later("from a finaliser")
    assert seen == []
    ring.flush()
    assert seen == ["from a finaliser"]
