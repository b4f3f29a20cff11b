"""A rate's window is the one in which it was measured. The clock and the counters here are made up."""

import math
import random
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest

from gpuprof_nb._backends import rates
from gpuprof_nb._backends.amd.counting.meter import Meter
from gpuprof_nb._backends.host import descendants, sources
from gpuprof_nb._backends.host.processes import Usage
from gpuprof_nb._backends.intel import telemetry as intel
from gpuprof_nb._backends.nvidia import telemetry as nvidia
from gpuprof_nb._capture.subprocesses import PipedHelper
from gpuprof_nb._model.metrics import Metric
from gpuprof_nb._sampler import pollers
from tests.helpers import eventually

MS = 10**6


class Clock:
    """Each look at a counter may lose the core, before or after."""

    def __init__(self):
        self.now, self.delays, self._random = 10**9, 0.0, random.Random(0)

    def delay(self):
        self.now += 5000 + (self._random.random() < self.delays) * self._random.randrange(5 * MS, 90 * MS)
        return self.now

    def look(self):
        moment = self.delay()
        self.delay()
        return moment

    def poll(self, read, period_ns, count=300):
        """The results of reads a period apart, of which a fifth of the steps are delayed."""
        results = [read()]
        self.delays = 0.2
        for _ in range(count):
            self.now += period_ns
            results.append(read())
        return results


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    for module in rates, pollers:
        monkeypatch.setattr(module, "time", SimpleNamespace(perf_counter_ns=lambda: clock.now))
    return clock


def stamped(results):
    """The times and first values of those that have one."""
    kept = [(one.time_ns, one[0]) for one in results if not math.isnan(one[0])]
    return np.array(kept).T


class Family:
    """Process 1 is idle. Each of its children keeps one core busy from its birth until it is reaped."""

    root = 1

    def __init__(self, clock, monkeypatch, lives, blind=(0, 0), passes_on=True):
        self.pids, self._clock, self._lives, self._blind, self._passes_on = [], clock, lives, blind, passes_on
        monkeypatch.setattr(sources, "parent_and_usage", self.usage)

    def refresh(self):
        now = self._clock.now
        if self._blind[0] <= now < self._blind[1]:
            return False
        born = [pid for pid, (birth, end) in enumerate(self._lives, 2) if birth <= now < end]
        self.pids = sorted({*self.pids, *born})
        return True

    def usage(self, pid):
        now = self._clock.look()
        if pid == self.root:
            reaped = sum(end - birth for birth, end in self._lives if end <= now) * self._passes_on
            return 0, Usage((0, 0), (reaped // (10 * MS) * 10 * MS, 0))
        birth, end = self._lives[pid - 2]
        if now >= end:
            raise ProcessLookupError
        return self.root, Usage((now - birth, 0), (0, 0))

    def truth(self, times):
        """The percentages between these times."""
        done = sum(np.clip(times, birth, end) for birth, end in self._lives)
        return 100 * np.diff(done) / np.diff(times)


def test_host_cpu_is_right_though_the_reader_loses_its_core(clock, monkeypatch):
    source = sources.RateSource(Family(clock, monkeypatch, [(0, 10**12)] * 2))
    times, values = stamped(clock.poll(source.read, 40 * MS))
    assert len(times) > 100
    assert values == pytest.approx(200, rel=0.02)


@pytest.mark.parametrize("blind", [(0, 0), (1500 * MS, 2600 * MS)], ids=["seen", "found late or never"])
@pytest.mark.parametrize("life_ms", [7, 33, 450, 3000])
def test_childrens_work_is_in_the_windows_in_which_they_did_it(clock, monkeypatch, life_ms, blind):
    lives = [(birth * MS, (birth + life_ms) * MS) for birth in range(1600, 4600, life_ms)]
    family = Family(clock, monkeypatch, lives, blind)
    source, results = sources.RateSource(family), []
    while clock.now < 6000 * MS:
        results.append(source.read())
        clock.now += 40 * MS
    times, values = stamped(results)
    assert values[1:] == pytest.approx(family.truth(times), abs=6)
    assert values[1:] @ np.diff(times) / 100 == pytest.approx(len(lives) * life_ms * MS, rel=0.02)


def test_a_child_whose_totals_pass_to_nobody_takes_nothing_from_the_others(clock, monkeypatch):
    family = Family(clock, monkeypatch, [(0, 10**12), (0, 2000 * MS)], passes_on=False)
    _, values = stamped(clock.poll(sources.RateSource(family).read, 40 * MS, 100))
    assert values.min() > 98 and values[-1] == pytest.approx(100, rel=0.02)


def test_a_read_just_after_another_gives_no_rate(clock, monkeypatch):
    source = sources.RateSource(Family(clock, monkeypatch, [(0, 10**12)]))
    assert all(math.isnan(source.read()[0]) for _ in range(3))


def test_a_late_read_does_not_crowd_the_next(clock):
    times = []
    source = SimpleNamespace(resolution_ns=250 * MS, read=lambda: times.append(clock.now) or [0])
    lateness = random.Random(0)

    def sleep(_, seconds):
        clock.now += round(seconds * 1e9) + lateness.randrange(600 * MS)
        return len(times) == 200

    channel = SimpleNamespace(keep=lambda *_: None, send=list, writer=SimpleNamespace(together=nullcontext))
    poller = pollers.Poller(source, channel, 250 * MS)
    poller._go_on = SimpleNamespace(acquire=sleep)
    poller._read_until_finished()
    assert np.diff(times).min() >= 125 * MS


def test_intels_power_is_right_though_the_driver_loses_its_core(clock):
    def fill(*_):
        return SimpleNamespace(timestamp=clock.delay() // 1000, energy=1 + 50 * clock.look() // 1000)

    _, watts = stamped(clock.poll(*intel._power(SimpleNamespace(fill=fill), None)))
    assert len(watts) > 100
    assert watts == pytest.approx(50, rel=0.02)


def test_nvidias_means_are_stamped_with_the_ends_of_their_windows(clock, monkeypatch):
    def window_of(query):
        query.metrics[0].value = query.sample2.time - query.sample1.time

    made_up = {
        "nvmlGpmSampleAlloc": SimpleNamespace,
        "nvmlGpmSampleGet": lambda _, sample: setattr(sample, "time", clock.look()),
        "c_nvmlGpmMetricsGet_t": lambda: SimpleNamespace(metrics=[SimpleNamespace(nvmlReturn=0)]),
        "nvmlGpmMetricsGet": window_of,
    }
    for name, function in made_up.items():
        monkeypatch.setattr(nvidia.nvml, name, function)
    times, windows = stamped(clock.poll(nvidia._Gpm(None, None, (nvidia.own.SM_ACTIVE,)).read, 250 * MS))
    assert len(times) > 100
    assert windows[1:] == pytest.approx(np.diff(times), rel=0.02)


def test_amds_rates_are_right_though_the_worker_loses_its_core(clock, monkeypatch):
    monkeypatch.setattr("gpuprof_nb._backends.amd.counting.meter.Service.counter_of", lambda *_: "WAVES")
    counter = SimpleNamespace(expression="", block="SQ")
    service = MagicMock(counters=lambda: {"WAVES": counter}, sample=lambda: {0: clock.look() / 1000})
    service.agent.gfx_target_version = 90402
    meter = Meter([service], [Metric("WAVES", "1/s", "")])
    meter.start()
    per_second = [row[1][0] for row in clock.poll(meter.read, 10 * MS) if row]
    assert len(per_second) > 100
    assert per_second == pytest.approx([1e6] * len(per_second), rel=0.02)


@pytest.mark.parametrize("kind", [descendants.Descendants, descendants.descendants_of])
def test_children_and_their_children_are_found_but_no_thread_or_helper(kind):
    script = """
import subprocess, sys, threading
from gpuprof_nb._capture import subprocesses
input()
threading.Thread(target=threading.Event().wait, daemon=True).start()
ours = subprocess.Popen([sys.executable, "-c", "input()", subprocesses.MARK], stdin=-1, stderr=-3)
child = subprocess.Popen(["sh", "-c", "exec 3<&0; cat <&3 & echo $$ $!; wait"], stdin=-1)
input()"""
    root = PipedHelper(script)
    below = kind(root.pid)
    root.input.write(b"\n")
    expected = list(map(int, root.output.readline().split()))
    eventually(below.refresh)
    assert below.pids == expected
    root.kill()
