"""The benchmark's statistics, on simulated timings."""

import numpy as np
import pytest

from gpuprof_nb._analysis import rounds
from gpuprof_nb._analysis.verdicts import Estimate, median_of, warm_up_of
from gpuprof_nb._views.static.verdicts import change_text, clause


def noisy_rounds(random, ratio, count):
    """A speed that wanders and trends, jitter, and stalls that hit one call in five."""
    wandering = np.convolve(random.normal(0, 0.05, 2 * count + 29), np.ones(30), "valid")
    speed = np.exp(wandering + np.linspace(0, 0.5, 2 * count)).reshape(count, 2)
    speed = random.permuted(speed, axis=1).T  # the order within each round
    times = speed * [[1], [ratio]] * random.lognormal(0, 0.03, (2, count))
    return times + (random.random((2, count)) < 0.2) * random.exponential(3, (2, count))


def stopped_when_tight(times):
    count = 20
    while count < times.shape[1] and not rounds.is_tight(times[:, :count]):
        count = round(1.3 * count)
    first, second = rounds.settled(times[:, :count])
    return median_of(second / first)


@pytest.mark.parametrize(("ratio", "count"), [(1, 30), (1, 1000), (1.1, 200), (1 / 1.1, 200)])
def test_stopping_early_keeps_the_error_rates(ratio, count):
    random = np.random.default_rng(0)
    found = [stopped_when_tight(noisy_rounds(random, ratio, count)) for _ in range(100)]
    called = [one.verdict for one in found if one.verdict in ("faster", "slower")]
    assert sum(one.low <= ratio <= one.high for one in found) >= 96
    assert len(called) <= 2 if ratio == 1 else called.count("slower" if ratio > 1 else "faster") >= 96


def test_spells_of_slow_calls_widen_the_interval():
    values = np.repeat([1.0, 1.2, 1.0, 1.2], 50) + np.linspace(0, 0.01, 200) + np.tile([0, 0.001], 100)
    values = np.sort(np.random.default_rng(0).lognormal(0, 0.1, 200)) * values
    in_spells, mixed = median_of(values), median_of(np.random.default_rng(0).permutation(values))
    assert in_spells.high - in_spells.low > 2 * (mixed.high - mixed.low)


@pytest.mark.parametrize("count", [1, 2, 3, 7])
def test_a_few_rounds_tell_a_threefold_change_and_not_a_small_one(count):
    assert [median_of(np.full(count, ratio)).verdict for ratio in (3, 1 / 3)] == ["slower", "faster"]
    assert median_of(np.full(count, 1.05)).verdict == "cannot tell"


def test_a_warm_up_ends_at_the_first_ordinary_time():
    assert [warm_up_of(np.array(one)) for one in ([5], [5, 5], [50, 5], [9] * 4 + [3] * 6)] == [0, 0, 1, 4]


@pytest.mark.parametrize(
    ("estimate", "words", "within_noise"),
    [
        (Estimate(0.66, 0.6, 0.71), "faster: 34% less time (29% to 40%)", False),
        (Estimate(12, 9, 16), "slower: 12 times as long (9 to 16 times)", False),
        (Estimate(1.005, 1.001, 1.009), "the same within 1%", True),
        (Estimate(1.01, 0.94, 1.085), "the same within 9%", True),
        (Estimate(1.02, 0.7, 1.5), "cannot tell: measured 2% more time (30% less to 50% more)", True),
        (Estimate(1.6, 0.9, 2.8), "cannot tell: measured 60% more time (10% less to 180% more)", None),
    ],
)
def test_each_verdict_in_words(estimate, words, within_noise):
    assert (clause(estimate), estimate.within_noise) == (words, within_noise)


def test_a_gain_is_never_rounded_to_all_of_the_time():
    assert [change_text(one) for one in (0.003, 1e-7)] == ["99.7% less time", "99.99% less time"]


def test_a_cost_in_every_fifth_call_is_told_and_one_stall_is_not():
    def notes(times):
        return list(rounds.notes(rounds.Measured([*"ab"], times, [], [0, 0], [], None, None, [])))

    steady = np.full(80, 1e6)
    [note] = notes([steady, np.tile([1e6, 1e6, 1e6, 1e6, 11e6], 16)])
    assert note.startswith("Some calls of 'b' are much slower than the rest: its mean is 3 ms.")
    assert notes([steady, np.where(np.arange(80) == 30, 500e6, 1e6)]) == []


@pytest.mark.parametrize("ratio", [1, 1.1])
def test_where_other_processes_hit_most_calls_the_quickest_decide(ratio):
    random = np.random.default_rng(0)

    def row(crowded):
        times = 2e6 * random.lognormal(0, 0.004, (2, 80)) * [[1], [ratio]]
        times += (random.random((2, 80)) < 0.7) * random.gamma(2, 3e6, (2, 80))
        measured = rounds.Measured([*"ab"], times, [[], []], [0, 0], [None] * 2, None, None, [], crowded)
        return rounds.rows(measured)[1][8]

    assert [row(0.6) for _ in range(50)].count("same" if ratio == 1 else "slower") >= 47
    assert [row(0) for _ in range(50)].count("cannot tell") >= 40
