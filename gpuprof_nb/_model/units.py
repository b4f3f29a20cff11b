"""Reading intervals, and writing quantities for people."""

import re
from collections.abc import Sequence
from fractions import Fraction
from numbers import Real

SHORTEST_INTERVAL_NS = 50_000
LONGEST_INTERVAL_NS = 3600 * 10**9

# Keyboards give either the micro sign or the Greek letter.
NS_PER_UNIT = {"ns": 1, "us": 10**3, "\u00b5s": 10**3, "\u03bcs": 10**3, "ms": 10**6, "s": 10**9}
_INTERVAL = re.compile(r"([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})(e[-+]?[0-9]{1,2})?\s*(\D*)")

_TIME_STEPS = ((1e9, "s"), (1e6, "ms"), (1e3, "µs"), (1.0, "ns"))
_BYTE_STEPS = ((1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1.0, "B"))
_PREFIXES = ("", "k", "M", "G", "T", "P", "E")
_COUNT_STEPS = ((1e9, "G"), (1e6, "M"), (1e3, "k"), (1.0, ""))


def parse_interval(interval: str | float, what: str = "interval") -> int:
    """Nanoseconds in `100us`, `10 ms`, `0.5s` or a plain number of seconds.

    >>> parse_interval("10 ms"), parse_interval(0.5)
    (10000000, 500000000)
    """
    if isinstance(interval, bool) or not isinstance(interval, str | Real):
        raise TypeError(f"the {what} is text such as '10ms' or a number of seconds, not {interval!r}")
    text = str(float(interval) if isinstance(interval, Fraction) else interval)
    match = _INTERVAL.fullmatch(text.strip().lower())
    if match is None or (match[3] and match[3] not in NS_PER_UNIT):
        raise ValueError(f"cannot read the {what} {interval!r}; write it as 100us, 10ms or 0.5s")
    nanoseconds = round(Fraction(match[1] + (match[2] or "")) * NS_PER_UNIT[match[3] or "s"])
    if not SHORTEST_INTERVAL_NS <= nanoseconds <= LONGEST_INTERVAL_NS:
        raise ValueError(f"the {what} {interval!r} is out of range; it must be from 50us to 3600s")
    return nanoseconds


def _scaled(value: float, steps: tuple[tuple[float, str], ...]) -> tuple[str, str]:
    # Round first, so that 999.7 ms becomes 1 s and not 1e+03 ms.
    rounded = float(f"{value:.3g}")
    size, suffix = next((step for step in steps if abs(rounded) >= step[0]), steps[-1])
    return f"{rounded / size:g}", suffix


def format_duration(nanoseconds: float) -> str:
    """
    >>> format_duration(1_234_567)
    '1.23 ms'
    """
    return " ".join(_scaled(nanoseconds, _TIME_STEPS))


def format_value(value: float, unit: str) -> str:
    """
    >>> format_value(2.5e9, "B/s"), format_value(12_000, "1/s"), format_value(99.6, "%")
    ('2.5 GB/s', '12k/s', '100%')
    """
    if unit == "%":
        return f"{value:.0f}%"
    if unit == "ns":
        return format_duration(value)
    if unit in ("B", "B/s"):
        return " ".join(_scaled(value, _BYTE_STEPS)) + unit[1:]
    if unit in ("Hz", "W", "J"):
        return " ".join(_scaled(value, _COUNT_STEPS)) + unit
    number = "".join(_scaled(value, _COUNT_STEPS))
    return number + "/s" if unit == "1/s" else f"{number} {unit}".rstrip()


def rate_text(value: float, unit: str) -> str:
    """
    >>> rate_text(1.5e12, "FLOP/s")
    '1.5 TFLOP/s'
    """
    rounded = float(f"{value:.3g}")
    step = sum(rounded >= 1000**power for power in range(1, len(_PREFIXES)))
    return f"{rounded / 1000**step:g} {_PREFIXES[step]}{unit}"


def format_names(names: Sequence[str]) -> str:
    """
    >>> format_names("abcdef")
    'a, b, c, d and 2 more'
    """
    return ", ".join(names[:4]) + (f" and {len(names) - 4:,} more" if len(names) > 4 else "")


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
