"""The units in which NVIDIA's tools scale their figures."""

from fractions import Fraction
from functools import lru_cache

_PREFIXES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "ki": 2**10, "mi": 2**20, "gi": 2**30}
_SECONDS = {"": 10**9, "m": 10**6, "u": 10**3, "\u00b5": 10**3, "\u03bc": 10**3, "n": 1}
_UNITS = {
    **{prefix + name: ("ns", scale) for prefix, scale in _SECONDS.items() for name in ("s", "sec", "second")},
    **{prefix + name: ("B", scale) for prefix, scale in _PREFIXES.items() for name in ("b", "byte")},
    **{prefix + "hz": ("Hz", scale) for prefix, scale in _PREFIXES.items()},
}


@lru_cache(256)
def in_base_unit(unit: str) -> tuple[str, Fraction]:
    """The unit without its prefixes, and the factor that takes a figure there.

    >>> in_base_unit("Gbyte/second"), in_base_unit("cycle/usecond")
    (('B/s', Fraction(1000000000, 1)), ('Hz', Fraction(1000000, 1)))
    """
    above, slash, below = unit.partition("/")
    (above, times), (below, per) = (_UNITS.get(part.lower(), (part, 1)) for part in (above, below))
    if below == "ns":
        return "Hz" if above == "cycle" else f"{above}/s", Fraction(times * 10**9, per)
    return above + slash + below, Fraction(times, per)
