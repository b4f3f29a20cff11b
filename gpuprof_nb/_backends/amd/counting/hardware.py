"""In the sampler: one session's hardware counters, as a stream for each card."""

import math
import time
from array import array
from collections.abc import Iterator
from pathlib import Path

from gpuprof_nb._backends.amd.cards import Card, text_of
from gpuprof_nb._backends.amd.counting import locking
from gpuprof_nb._backends.amd.counting.counter_process import CounterProcess
from gpuprof_nb._backends.amd.counting.libraries import worker_environment
from gpuprof_nb._backends.amd.counting.meter import CROWDED
from gpuprof_nb._backends.amd.metrics import HARDWARE
from gpuprof_nb._backends.protocols import Absent, Opened, Reports, UnavailableError
from gpuprof_nb._model.metrics import Metric
from gpuprof_nb._model.units import format_duration

START_TIMEOUT_S = 30.0
SILENCE_TIMEOUT_S = 5.0
_NOTED_SILENCE_S = 1.0
_GATED_FROM = 110000  # RDNA3
_TAKEN = "A profile that is already running has the counters, and does not count this one."

_link: CounterProcess | None = None


def _names(metrics: tuple[Metric, ...]) -> str:
    return ", ".join(metric.name for metric in metrics)


class Counting:
    """A counter that is switched off reads zero, so zeros are held back until it is seen to count."""

    def __init__(self, link: CounterProcess, card: Card, metrics: tuple[Metric, ...]) -> None:
        self.device, self.metrics, self.resolution_ns = card.label, metrics, link.period_ns
        self._link, self._plan = link, link.plans[card.label]
        self._level = Path(card.folder, "power_dpm_force_performance_level")
        self._columns = [self._plan.counted.index(metric.name) for metric in metrics]
        rows = link.listen(self, card.label)
        assert rows is not None  # the caller holds the link
        self._rows = rows
        self._zeros = {position: array("q") for position in range(len(metrics))}
        self._started_ns = self._newest_ns = self._intervals = 0
        self._silence_s = 0.0

    def start(self) -> None:
        self._started_ns = time.perf_counter_ns()

    def stop(self) -> None:
        self._silence_s = time.monotonic() - self._link.heard_at

    def take(self) -> Reports:
        if not self._rows:
            self._raise_if_broken()
        reports = Reports()
        while self._rows:
            time_ns, row = self._rows.popleft()
            began_ns, self._newest_ns = self._newest_ns, time_ns
            if began_ns >= self._started_ns:
                self._intervals += 1
                self._add(time_ns, [row[column] for column in self._columns], reports)
        return reports

    def _raise_if_broken(self) -> None:
        if failure := self._link.failures.get(self.device):
            raise UnavailableError(failure.removesuffix("."))
        if self._link.end is not None:
            raise UnavailableError(f"rocprofiler-sdk's process ended: {self._link.end}")
        if time.monotonic() - self._link.heard_at > SILENCE_TIMEOUT_S:
            raise UnavailableError("rocprofiler-sdk stopped answering")

    def _add(self, time_ns: int, values: list[float], reports: Reports) -> None:
        for position in list(self._zeros):
            if values[position] == 0:
                self._zeros[position].append(time_ns)
                values[position] = math.nan
            elif not math.isnan(values[position]):
                alone = [0.0 if other == position else math.nan for other in range(len(values))]
                for zero_ns in self._zeros.pop(position):
                    reports.add(zero_ns, alone)
        reports.add(time_ns, values)

    def afterword(self) -> Iterator[Absent]:
        if self._silence_s > _NOTED_SILENCE_S:
            silence = format_duration(self._silence_s * 1e9)
            yield Absent(self.device, (), "", f"rocprofiler-sdk gave no counters in the last {silence}.")
        if not self._intervals:
            return
        zero = tuple(self.metrics[position] for position, times in self._zeros.items() if times)
        undefined = tuple(self.metrics[position] for position, times in self._zeros.items() if not times)
        if zero:
            note = (
                f"{_names(zero)} of {self.device} stayed at zero: either there was no such work, "
                f"or nothing was counted. {self._cure()}"
            )
            yield Absent(
                self.device, zero, "It stayed at zero, and may not have counted; see the notes.", note
            )
        if undefined:
            reason = "Its counters stood still or overflowed in every interval."
            note = f"No hardware counter of {self.device} gave a value. {self._cure()}"
            yield Absent(self.device, undefined, reason, note if undefined == self.metrics else None)
        if self._is_gated() and not zero and undefined != self.metrics:
            yield Absent(self.device, (), "", f"The counters of {self.device} may be wrong. {self._cure()}")

    def _is_gated(self) -> bool:
        return self._plan.version >= _GATED_FROM and not text_of(self._level).startswith("profile_")

    def _cure(self) -> str:
        if self._is_gated():
            return (
                "This chip counts fully only at a fixed power level: "
                f"`echo profile_standard | sudo tee {self._level}`, and `auto` to undo it."
            )
        if locking.unlocked_agents(self._link.printed()).intersection(self._plan.agents):
            return locking.cure()
        needs = "Counting another process's work takes an amdgpu driver that can lock a card for profiling."
        return needs if locking.is_permitted() else f"{needs} {locking.PERMISSION_CURE}"

    def close(self) -> None:
        self._link.leave(self)


def _unavailable(card: Card, metrics: tuple[Metric, ...], cause: str) -> Absent:
    reason = f"AMD's hardware counters cannot be sampled: {cause}"
    return Absent(card.label, metrics, reason, note=reason)


def _of_card(link: CounterProcess, card: Card, metrics: tuple[Metric, ...]) -> Iterator[Opened]:
    if (plan := link.plans.get(card.label)) is None:
        yield Absent(card.label, metrics, _TAKEN, note=_TAKEN)
        return
    if plan.failure is not None:
        yield _unavailable(card, metrics, plan.failure)
        return
    unlocked = locking.unlocked_agents(link.printed())
    locked = [str(number) for number, agent in enumerate(plan.agents) if agent not in unlocked]
    if 0 < len(locked) < len(plan.agents):
        cause = (
            f"of the {len(plan.agents)} partitions of {card.label}, the driver lets only number "
            f"{', '.join(locked)} count, so the card's totals would be too low. Show the process one "
            "partition with ROCR_VISIBLE_DEVICES, or update the driver."
        )
        yield _unavailable(card, metrics, cause)
        return
    if counted := tuple(metric for metric in metrics if metric.name in plan.counted):
        yield Counting(link, card, counted)
        if not locked:
            note = f"AMD's driver did not grant its counters, so they may miss work. {locking.cure()}"
            yield Absent(card.label, (), "", note)
    reasons = {metric: plan.refused.get(metric.name, _TAKEN) for metric in metrics if metric not in counted}
    for reason in dict.fromkeys(reasons.values()):
        absent = tuple(metric for metric in reasons if reasons[metric] == reason)
        note = f"Left out on {card.label}: {_names(absent)}. {reason}"
        yield Absent(card.label, absent, reason, note if reason in (CROWDED, _TAKEN) or not counted else None)


def open_sources(
    cards: dict[Card, list[int]], wanted: list[str], libraries: list[str], variables: dict[str, str]
) -> Iterator[Opened]:
    """`cards` has the render minors of each one's partitions."""
    global _link
    metrics = tuple(metric for metric in HARDWARE if metric.name in wanted)
    if not metrics or not cards:
        return
    hold = object()
    if _link is None or _link.end is not None or _link.listen(hold) is None:
        nodes = {card.label: own for card, own in cards.items()}
        _link = CounterProcess(
            {"cards": nodes, "metrics": metrics, "libraries": libraries}, worker_environment(variables)
        )
        _link.listen(hold)
    link, deadline = _link, time.monotonic() + START_TIMEOUT_S
    try:
        while not link.answered.wait(0.5) and time.monotonic() < deadline:
            yield Absent("", (), "")  # nothing, but it shows the session that the sampler is alive
        for card in cards:
            if link.plans:
                yield from _of_card(link, card, metrics)
            elif link.end is not None:
                yield _unavailable(card, metrics, f"rocprofiler-sdk's process ended ({link.end}).")
            else:
                yield _unavailable(card, metrics, f"rocprofiler-sdk did not start in {START_TIMEOUT_S:g} s.")
    finally:
        link.leave(hold)
