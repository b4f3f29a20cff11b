import pytest

from gpuprof_nb._capture.collector import Collector
from tests.helpers import race


class Logged:
    def __init__(self, log, fails=False):
        self.log, self.fails = log, fails

    def start(self):
        self.log.append("start")
        if self.fails:
            raise OSError("no device")

    def stop(self):
        self.log.append("stop")


def test_the_first_user_starts_and_the_last_stops():
    log = []
    collector = Collector(lambda: Logged(log))
    assert collector.acquire("a") is collector.acquire("b")
    collector.release("a")
    collector.release("a")
    assert log == ["start"]
    collector.release("b")
    assert (log, collector.running) == (["start", "stop"], None)


def test_a_failed_start_is_undone_and_can_be_tried_again():
    log, fails = [], [False, True]
    collector = Collector(lambda: Logged(log, fails.pop()))
    with pytest.raises(OSError, match="no device"):
        collector.acquire("a")
    collector.acquire("b")
    collector.release("b")
    assert log == ["start", "stop"] * 2


def test_racing_users_alternate_starts_and_stops():
    log = []
    collector = Collector(lambda: Logged(log))

    def use():
        for user in [object() for _ in range(200)]:
            collector.acquire(user)
            assert log[-1] == "start"
            collector.release(user)

    race(use, use, use)
    assert log == ["start", "stop"] * (len(log) // 2)
