"""The figures of two runs side by side: overall, and for each kernel."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from gpuprof_nb._analysis.comparison import noise
from gpuprof_nb._analysis.comparison.noise import PIECES, Assumed, Parts, ratio_of
from gpuprof_nb._analysis.comparison.side import BUSY, ELAPSED, NO_CALLS, WAITING, Calls, Side
from gpuprof_nb._analysis.intervals import length
from gpuprof_nb._analysis.verdicts import CANNOT_TELL, FASTER, SAME, SLOWER, Estimate
from gpuprof_nb._model.missing import ENDS_EARLY, has_holes, is_our_own
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.tables import plain


class Figure(NamedTuple):
    before: float | None
    after: float | None
    estimate: Estimate | None = None
    is_whole: bool = True  # neither run lacks any of it

    @property
    def ratio(self) -> float | None:
        return self.after / self.before if self.before and self.after is not None else None

    @property
    def verdict(self) -> str:
        if not self.is_whole or self.before is None or self.after is None:
            return CANNOT_TELL
        if self.estimate is not None:
            return self.estimate.verdict
        return SAME if self.before == self.after else FASTER if self.before else SLOWER

    @property
    def within_noise(self) -> bool | None:
        if self.estimate is not None and self.is_whole:
            return self.estimate.within_noise
        return None if self.verdict == CANNOT_TELL else self.verdict == SAME

    @property
    def bounds(self) -> tuple[float | None, float | None]:
        return self.estimate[1:] if self.estimate is not None and self.is_whole else (None, None)

    def divided(self, before: float, after: float) -> "Figure":
        """By the amount of work in each run."""
        times = (
            time / by if by and time is not None else None
            for time, by in zip(self[:2], (before, after), strict=True)
        )
        estimate = self.estimate and Estimate(*(one * before / after for one in self.estimate))
        return Figure(next(times), next(times), estimate, self.is_whole)


def _on_the_host(assumed: Assumed, before: Side, after: Side) -> Assumed:
    # A trace may be a short piece of a long run, in which the smallest difference adds up.
    is_ours = is_our_own(before.recording) and is_our_own(after.recording)
    return assumed._replace(stall_ns=assumed.stall_ns * is_ours, crowded=(before.crowded, after.crowded))


def _of_commands(is_on_host: bool, mean_ns: float, before: Side, after: Side) -> Assumed:
    assumed = noise.OF_SHORT_COMMANDS if mean_ns < noise.SHORT_COMMAND_NS else noise.ON_THE_HOST
    return _on_the_host(assumed, before, after) if is_on_host else noise.ON_A_DEVICE


def _is_whole(before: Side, after: Side, is_of_commands: bool) -> bool:
    missing = before.missing + after.missing
    ends_early = ENDS_EARLY in missing or before.has_failed or after.has_failed
    return not ((is_of_commands and has_holes(missing)) or (ends_early and not before.is_a_part))


def of_calls(old: Calls, new: Calls, before: Side, after: Side) -> Figure:
    counts, estimate = (len(old.durations), len(new.durations)), None
    if old.total_ns and new.total_ns:
        first, second = (Parts.of_calls(one.durations, min(PIECES, *counts)) for one in (old, new))
        mean_ns = min(old.total_ns / counts[0], new.total_ns / counts[1])
        assumed = _of_commands(old.is_on_host or new.is_on_host, mean_ns, before, after)
        if not (is_same_work := counts[0] == counts[1] and old.sizes == new.sizes):
            assumed = assumed._replace(stall_ns=0)
        estimate = ratio_of(first, second, assumed, is_same_work=is_same_work)
    return Figure(old.total_ns, new.total_ns, estimate, _is_whole(before, after, True))


def of_time(measure: str, before: Side, after: Side) -> Figure:
    """For each unit of work, where the sides are parts."""
    pair = before, after
    pieces = min(PIECES, *(len(one.work.times) - 1 if one.work else 0 for one in pair))
    old, new = (one.parts(measure, pieces) for one in pair)
    totals = [
        None if measure == BUSY and (one.commands["end_ns"] == MISSING).any() else own.total
        for one, own in zip(pair, (old, new), strict=True)
    ]
    estimate = None
    if all(totals):
        on_host = any(one.recording.host_devices for one in pair)
        each_ns = min(
            own.total / max(1, len(one.commands)) for one, own in zip(pair, (old, new), strict=True)
        )
        if measure == BUSY:
            assumed = _of_commands(on_host, each_ns, before, after)
        else:
            is_short = on_host and each_ns < noise.SHORT_LOOP_NS
            assumed = _on_the_host(noise.IN_A_SHORT_LOOP if is_short else noise.ON_THE_HOST, before, after)
        estimate = ratio_of(old, new, assumed)
        builds = [one.recording.compilations for one in pair]
        if measure == ELAPSED and len(builds[0]) == len(builds[1]) > 0:
            # The same builds take longer only as long as a cache is cold.
            built = [length(plain(one["start_ns"]), plain(one["end_ns"])) for one in builds]
            estimate = estimate.including(
                max(1, new.total - built[1] + min(built)) / max(1, old.total - built[0] + min(built))
            )
    figure = Figure(totals[0], totals[1], estimate, _is_whole(before, after, measure != ELAPSED))
    return figure.divided(before.units, after.units)


def _whole(value: float | None) -> int | None:
    return None if value is None else round(value)


def time_row(measure: str, figure: Figure, is_judged: bool) -> tuple[Any, ...]:
    judged = (figure.ratio, figure.within_noise, *figure.bounds, figure.verdict if is_judged else None)
    return measure, "ns", _whole(figure.before), _whole(figure.after), *judged


def overall(before: Side, after: Side) -> dict[str, Figure]:
    old, new = before.calls("kind"), after.calls("kind")
    return {
        **{measure: of_time(measure, before, after) for measure in (ELAPSED, BUSY)},
        **{
            f"{kind} time": of_calls(old.get((kind,), NO_CALLS), new.get((kind,), NO_CALLS), before, after)
            for kind in ("kernel", "copy")
        },
        WAITING: of_time(WAITING, before, after),
    }


def count_rows(before: Side, after: Side) -> Iterator[tuple[Any, ...]]:
    for row, (measure, unit) in enumerate([("launches", ""), ("bytes copied", "B")]):
        old, new = before.counts[row], after.counts[row]
        is_same = None if None in (old, new) else old == new
        yield measure, unit, old, new, Figure(old, new).ratio, is_same, None, None, None


class Kernel(NamedTuple):
    name: str
    kind: str
    calls: tuple[int, int]
    total: Figure

    @property
    def mean(self) -> Figure:
        return self.total.divided(*self.calls)

    def row(self, per_call: bool) -> tuple[Any, ...]:
        mean, total = self.mean, self.total
        means = (_whole(mean.before), _whole(mean.after), mean.ratio)
        verdict = (mean if per_call and all(self.calls) else total).verdict
        judged = (total.ratio, total.within_noise, *total.bounds, *mean.bounds, verdict)
        return self.name, self.kind, *self.calls, *means, *total[:2], *judged


def kernels(before: Side, after: Side, per_call: bool) -> list[Kernel]:
    """The largest change first."""
    old, new = before.calls("name", "kind"), after.calls("name", "kind")
    found = []
    for key in old | new:
        pair = old.get(key, NO_CALLS), new.get(key, NO_CALLS)
        calls = len(pair[0].durations), len(pair[1].durations)
        found.append(Kernel(key[0], key[1], calls, of_calls(*pair, before, after)))

    def rank(one: Kernel) -> tuple[Any, ...]:
        scale = one.calls[0] / one.calls[1] if per_call and all(one.calls) else 1
        return None in one.total[:2], -abs(scale * (one.total.after or 0) - (one.total.before or 0)), one[:2]

    return sorted(found, key=rank)
