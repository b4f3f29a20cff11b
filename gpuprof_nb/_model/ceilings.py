"""What is known of a device and its ceilings, and reading that from files that may hold anything."""

from typing import Any, NamedTuple

HIGHEST_PEAK = 1e30


class Hardware(NamedTuple):
    """One device of a machine."""

    address: str  # `uuid:HEX`, `pci:BUS:DEVICE.FUNCTION`, or a description that only it fits
    driver: str  # and whatever else changes its speed


class Ceilings(NamedTuple):
    flops: float  # a second, in single precision
    bandwidth: float  # bytes a second
    measured_on: str
    date: str
    cache_too_large: bool  # for the buffer that there was room for
    cores_were_busy: bool


class Found(NamedTuple):
    ceilings: Ceilings | None
    # Ends of sentences.
    why_unmeasured: str | None = None  # beside ceilings, it says why they were not measured again
    why_uncached: str | None = None


def read_ceilings(fields: Any) -> Ceilings | None:
    """None for anything but the fields of sound ceilings."""
    kinds = Ceilings.__annotations__
    if not isinstance(fields, dict) or any(type(fields.get(name)) is not kinds[name] for name in kinds):
        return None
    found = Ceilings(*(fields[name] for name in kinds))
    return found if all(1 <= peak <= HIGHEST_PEAK for peak in (found.flops, found.bandwidth)) else None
