import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gpuprof_nb._capture.clock import ClockFit


def observe(fit, random, now, offset):
    truth = now - random.integers(20_000, 1_000_000, 20)
    before, after = truth - random.integers(500, 9000, 20), truth + random.integers(500, 9000, 20)
    fit.observe(before, truth - offset, after, now)


@given(st.integers(-(2**61), 2**61), st.floats(-15e-6, 15e-6), st.integers(0, 99))
def test_follows_a_drifting_clock_within_its_stated_uncertainty(offset, drift, seed):
    fit, random = ClockFit(), np.random.default_rng(seed)
    for now in range(10**9, 100 * 10**9, 10**9):
        true_offset = offset + round(drift * now)
        observe(fit, random, now, true_offset)
        assert abs(fit.offset_ns - true_offset) <= fit.uncertainty_ns < 10_000


def test_starts_afresh_when_a_clock_is_stepped():
    fit, random = ClockFit(), np.random.default_rng(0)
    assert fit.uncertainty_ns is None
    for now, offset in enumerate((0, 230_000_000, -(10**9)), start=5):
        observe(fit, random, now * 10**9, offset)
        assert abs(fit.offset_ns - offset) < 5000


def test_a_wide_bracket_does_not_move_a_good_fit():
    fit = ClockFit()
    fit.observe(np.array([1000]), np.array([0]), np.array([2000]), 2000)
    fit.observe(np.array([3000]), np.array([500_000]), np.array([900_000]), 900_000)
    assert fit.offset_ns == 1000
