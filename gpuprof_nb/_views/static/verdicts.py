"""A ratio of times, in words."""

import math

from gpuprof_nb._analysis.verdicts import CANNOT_TELL, SAME, Estimate

_LARGE = 3  # times as long, beyond which a percentage is hard to read


def _percent(share: float) -> str:
    """Never 0% or 100% for what is not."""
    size = abs(share)
    digits = 2 if 0.9995 <= size < 1 else 1 if size < 0.0095 or 0.995 <= size < 1 else 0
    return f"{min(size, 0.9999) if size < 1 else size:.{digits}%}"


def change_text(ratio: float) -> str:
    """
    >>> change_text(0.66), change_text(1.25), change_text(12)
    ('34% less time', '25% more time', '12 times as long')
    """
    if ratio >= _LARGE:
        return f"{float(f'{ratio:.2g}'):,g} times as long"
    return f"{_percent(ratio - 1)} {'less' if ratio < 1 else 'more'} time"


def range_text(estimate: Estimate) -> str:
    """
    >>> range_text(Estimate(0.66, 0.6, 0.71)), range_text(Estimate(1.1, 0.9, 1.3))
    ('29% to 40%', '10% less to 30% more')
    """
    value, low, high = estimate
    if value >= _LARGE:
        return f"{float(f'{low:.2g}'):,g} to {float(f'{high:.2g}'):,g} times"
    if low <= 1 <= high:
        return f"{_percent(1 - low)} less to {_percent(high - 1)} more"
    return " to ".join(_percent(end - 1) for end in ((high, low) if high < 1 else (low, high)))


def verdict_text(estimate: Estimate) -> str:
    if estimate.verdict != SAME:
        return estimate.verdict
    return f"the same within {max(1, math.ceil(round(100 * estimate.margin, 6)))}%"


def clause(estimate: Estimate, of: str = "") -> str:
    """
    >>> clause(Estimate(0.66, 0.6, 0.71), " for each step")
    'faster: 34% less time for each step (29% to 40%)'
    """
    if estimate.verdict == SAME:
        return verdict_text(estimate) + of
    measured = "measured " * (estimate.verdict == CANNOT_TELL) + change_text(estimate.value)
    return f"{estimate.verdict}: {measured}{of} ({range_text(estimate)})"


def ratio_text(ratio: float | None) -> str:
    return "" if ratio is None else f"{float(f'{ratio:.3g}'):,g}×"


def interval_text(estimate: Estimate) -> str:
    return f"{ratio_text(estimate.low)[:-1]}–{ratio_text(estimate.high)[:-1]}"
