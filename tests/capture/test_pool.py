import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuprof_nb._capture.pool import Pool, PoolExhaustedError
from tests.helpers import race


def test_grows_by_batches_reuses_in_fifo_order_and_counts_only_real_reuse():
    pool = Pool(list, batch=2, limit=3, reset=list.clear)
    first, second, third = pool.acquire(), pool.acquire(), pool.acquire()
    assert pool.usage() == {"size": 3, "available": 0, "reused": 0, "released": 0, "batches": 2}
    with pytest.raises(PoolExhaustedError, match="all 3"):
        pool.acquire()
    third.append("stale")
    for item in (third, first, second):
        pool.release(item)
    assert pool.acquire() is third
    assert third == []
    assert pool.usage() == {"size": 3, "available": 2, "reused": 1, "released": 3, "batches": 2}


def test_refuses_a_double_release_and_a_stranger():
    pool = Pool(list, batch=1, limit=2)
    item = pool.acquire()
    pool.release(item)
    for wrong in (item, []):
        with pytest.raises(ValueError, match="already released"):
            pool.release(wrong)
    assert pool.acquire() is not pool.acquire()


def test_clear_destroys_only_what_is_free():
    destroyed = []
    pool = Pool(object, batch=3, limit=9, destroy=destroyed.append)
    held = pool.acquire()
    pool.clear()
    assert len(destroyed) == 2
    assert held not in destroyed
    pool.release(held)
    assert pool.acquire() is held


@given(st.integers(1, 4), st.integers(2, 5))
def test_racing_threads_never_share_an_object_or_get_a_destroyed_one(batch, threads):
    pool = Pool(list, batch=batch, limit=threads, destroy=lambda item: item.append("destroyed"))

    def use():
        for _ in range(30):
            item, mark = pool.acquire(), object()
            item.append(mark)
            assert pool.usage()["size"] <= threads
            assert item == [mark]
            item.pop()
            pool.release(item)

    race(*[use] * threads, lambda: [pool.clear() for _ in range(10)])
    usage = pool.usage()
    assert (usage["released"], usage["available"]) == (30 * threads, usage["size"])
