"""Measuring some variants against each other: a traced warm-up, then timed rounds with no tracer."""

import inspect
import math
import random
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from time import perf_counter_ns

import numpy as np

from gpuprof_nb._analysis.rounds import Measured, is_tight, settled
from gpuprof_nb._analysis.selection import between
from gpuprof_nb._api.benchmark import watching
from gpuprof_nb._api.benchmark.results import Copy, copy_of, difference
from gpuprof_nb._api.benchmark.waiting import Devices
from gpuprof_nb._backends.host.crowding import crowded_share, turns
from gpuprof_nb._session.running import Running

# Shares of the budget. Clocks take some milliseconds to rise, and a moment says little of a noisy machine.
_LEAST_WARM_UP, _MOST_WARM_UP, _LEAST_TIMED = 0.02, 0.1, 0.1
_STEADY_ROUNDS, _GAIN = 5, 0.95
_FEWEST_ROUNDS, _GROWTH = 20, 1.3
_OVERHEADS = 100  # that one timing of code on the host should last


@dataclass
class _Variant:
    name: str
    function: Callable[[], object]
    traced: list[tuple[int, int]] = field(default_factory=list)  # when each call began and ended
    times: list[float] = field(default_factory=list)
    calls: int = 1  # in each timing
    same_result: bool | None = None


class Trial:
    """All that it has measured stays readable after an exception."""

    def __init__(self, functions: dict[str, Callable[[], object]], devices: Devices) -> None:
        self._variants = [_Variant(name, function) for name, function in functions.items()]
        self._devices = devices
        self._shuffled = random.Random()  # not the user's generator, whose sequence must not change
        self._commands: Running | None = None
        self._clocks: Running | None = None
        self._overhead_ns = self._crowded = 0.0
        self._notes: list[str] = []
        self.began_ns = 0
        self.calling: str | None = None

    def run(self, budget_ns: float, after_round: Callable[[], None]) -> None:
        __tracebackhide__ = True
        commands, clocks = watching.of_commands(), watching.of_clocks()
        with nullcontext() if clocks is None else watching.started(clocks):
            with watching.started(commands):
                self._commands = commands
                self._first_calls()
                # Only now does the budget begin, since compiling may take longer than any.
                self._clocks, self.began_ns = clocks, perf_counter_ns()
                self._warm_up(budget_ns, after_round)
            self._choose_calls(commands)
            self._time_rounds(self.began_ns + budget_ns, budget_ns, after_round)

    def _round(self) -> list[_Variant]:
        return self._shuffled.sample(self._variants, len(self._variants))

    def _traced(self, variant: _Variant) -> object:
        __tracebackhide__ = True
        self.calling, began_ns = variant.name, perf_counter_ns()
        result = variant.function()
        if inspect.isgenerator(result) or inspect.iscoroutine(result):
            result.close()
            raise TypeError(f"{variant.name!r} returned a {type(result).__name__}, so its work has not run")
        if len(variant.traced) < _STEADY_ROUNDS:
            self._devices.look()
        self._devices.wait(result)
        variant.traced.append((began_ns, perf_counter_ns()))
        self.calling = None
        return result

    def _timed(self, function: Callable[[], object], calls: int) -> float:
        __tracebackhide__ = True
        wait, more = self._devices.wait, range(calls - 1)
        began_ns = perf_counter_ns()
        for _ in more:
            function()
        wait(result := function())
        ended_ns = perf_counter_ns()
        del result
        return max(1, ended_ns - began_ns) / calls

    def _first_calls(self) -> None:
        __tracebackhide__ = True
        first, *others = self._variants

        def result_of(variant: _Variant, is_wanted: bool) -> Copy:
            __tracebackhide__ = True
            result = self._traced(variant)
            return copy_of(result) if is_wanted else {}

        expected = result_of(first, bool(others))
        found = {
            other.name: difference(expected, own)
            for other in others
            if (own := result_of(other, bool(expected)))
        }
        if any(found.values()) and difference(expected, result_of(first, True)):
            self._notes.append(f"Results were not compared: that of {first.name!r} changes with each call.")
            return
        for other in others:
            other.same_result = found[other.name] is None if other.name in found else None
            if words := found.get(other.name):
                self._notes.append(f"{other.name!r} gives another result than {first.name!r}: {words}.")

    def _warm_up(self, budget_ns: float, after_round: Callable[[], None]) -> None:
        """Until no variant has beaten its best time for some rounds."""
        __tracebackhide__ = True
        began_ns, steady = perf_counter_ns(), 0
        best = {variant.name: math.inf for variant in self._variants}
        while True:
            steady += 1
            for variant in self._round():
                self._traced(variant)
                start_ns, end_ns = variant.traced[-1]
                if end_ns - start_ns < _GAIN * best[variant.name]:
                    best[variant.name], steady = end_ns - start_ns, 0
            after_round()
            spent = (perf_counter_ns() - began_ns) / budget_ns
            if spent >= (_LEAST_WARM_UP if steady >= _STEADY_ROUNDS else _MOST_WARM_UP):
                return

    def _choose_calls(self, commands: Running) -> None:
        """Quick code on the host is timed in a loop. On a device, the calls would then overlap."""
        self._overhead_ns = float(np.median([self._timed(lambda: None, 1) for _ in range(15)]))
        if self._devices.jax is None and not commands.store.snapshot().tables["commands"].size:
            for variant in self._variants:
                quickest_ns = min(end - start for start, end in variant.traced)
                own_ns = max(quickest_ns - self._overhead_ns, self._overhead_ns / 10)
                variant.calls = math.ceil(_OVERHEADS * self._overhead_ns / own_ns)

    def _time_rounds(self, deadline_ns: float, budget_ns: float, after_round: Callable[[], None]) -> None:
        """It stops for the interval's width alone. To stop at a difference would find one in the end."""
        __tracebackhide__ = True
        first_turns, began_ns, rounds, next_look = turns(), perf_counter_ns(), 0, float(_FEWEST_ROUNDS)
        while True:
            for variant in self._round():
                self.calling = variant.name
                variant.times.append(self._timed(variant.function, variant.calls))
            self.calling, rounds, spent_ns = None, rounds + 1, perf_counter_ns() - began_ns
            is_last = began_ns + spent_ns + spent_ns / rounds / 2 > deadline_ns
            if is_last or (rounds >= next_look and spent_ns >= _LEAST_TIMED * budget_ns):
                self._crowded = crowded_share(first_turns, turns(), spent_ns) or 0
                times = [np.array(one.times) for one in self._variants]
                if is_last or (settled(times).shape[1] >= _FEWEST_ROUNDS and is_tight(times, self._crowded)):
                    return
                next_look = _GROWTH * rounds
            after_round()

    def measured(self) -> Measured:
        """Call it last: making the tables takes long enough for a device to cool."""
        origin_ns = 0 if self._commands is None else self._commands.store.origin_ns
        clocks = None
        if self._clocks is not None:
            clocks = self._clocks.recording()
            clocks = between(clocks, self.began_ns - self._clocks.store.origin_ns, clocks.duration_ns)
        return Measured(
            names=[one.name for one in self._variants],
            times=[np.array(one.times) for one in self._variants],
            traced=[np.array(one.traced, np.int64).reshape(-1, 2) - origin_ns for one in self._variants],
            overheads_ns=[self._overhead_ns / one.calls for one in self._variants],
            same_results=[one.same_result for one in self._variants],
            commands=None if self._commands is None else self._commands.recording(),
            clocks=clocks,
            notes=self._notes,
            crowded=self._crowded,
        )
