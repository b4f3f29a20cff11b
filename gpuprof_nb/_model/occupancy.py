"""How many of a kernel's blocks fit on one multiprocessor of an NVIDIA GPU.

The tests compare this with NVIDIA's own calculator, `cuda_occupancy.h`.
"""

from typing import NamedTuple

WARP = 32
REGISTERS, SHARED_MEMORY, BLOCK_SIZE = "registers", "shared memory", "block size"
_REGISTER_FILE, _REGISTER_UNIT = 65_536, 256


class Multiprocessor(NamedTuple):
    warps: int
    blocks: int
    shared_kib: int
    shared_unit: int = 128
    reserved_bytes: int = 1024  # of shared memory, which the driver takes for each block
    schedulers: int = 4  # each has its own part of the registers


MULTIPROCESSORS = {
    "sm_50": Multiprocessor(64, 32, 64, 256, 0),
    "sm_60": Multiprocessor(64, 32, 64, 256, 0, schedulers=2),
    **dict.fromkeys(("sm_52", "sm_61", "sm_70"), Multiprocessor(64, 32, 96, 256, 0)),
    "sm_75": Multiprocessor(32, 16, 64, 256, 0),
    "sm_80": Multiprocessor(64, 32, 164),
    **dict.fromkeys(("sm_86", "sm_88"), Multiprocessor(48, 16, 100)),
    "sm_87": Multiprocessor(48, 16, 164),
    **dict.fromkeys(("sm_89", "sm_120", "sm_121"), Multiprocessor(48, 24, 100)),
    **dict.fromkeys(("sm_90", "sm_100", "sm_103"), Multiprocessor(64, 32, 228)),
    "sm_110": Multiprocessor(48, 24, 228),
}


class Resources(NamedTuple):
    """The columns of `commands` that occupancy follows from, beside the launch's sizes."""

    registers: int | None = None
    shared_bytes: int | None = None
    architecture: str | None = None
    multiprocessors: int | None = None


class Fit(NamedTuple):
    blocks: int
    warps: int
    occupancy: float
    limited_by: str | None  # None where all warps are in use


def count_or_none(value: object) -> int | None:
    """A file can hold anything where a count belongs."""
    return value if type(value) is int and 0 <= value < 2**31 else None


def gpu_of(major: object, minor: object, multiprocessors: object) -> tuple[str | None, int | None]:
    """The last two of `Resources`.

    >>> gpu_of(9, 0, 132), gpu_of(None, 0, 0)
    (('sm_90', 132), (None, None))
    """
    is_known = count_or_none(major) and count_or_none(minor) is not None
    return f"sm_{major}{minor}" if is_known else None, count_or_none(multiprocessors) or None


def warps_of(threads: int) -> int:
    return -(-threads // WARP)


def fit(unit: Multiprocessor, threads: int, registers: int, shared_bytes: int) -> Fit:
    """With as much of the cache given to shared memory as it allows.

    >>> fit(MULTIPROCESSORS["sm_80"], 128, 122, 12_544)
    Fit(blocks=4, warps=16, occupancy=0.25, limited_by='registers')
    """
    warps = warps_of(threads)
    limits = {BLOCK_SIZE: min(unit.blocks, unit.warps // warps)}
    if of_warp := -(-registers * WARP // _REGISTER_UNIT) * _REGISTER_UNIT:
        limits[REGISTERS] = _REGISTER_FILE // unit.schedulers // of_warp * unit.schedulers // warps
    if of_block := -(-(shared_bytes + unit.reserved_bytes) // unit.shared_unit) * unit.shared_unit:
        limits[SHARED_MEMORY] = unit.shared_kib * 1024 // of_block
    blocks = min(limits.values())
    causes = " and ".join(cause for cause, most in limits.items() if most == blocks)
    resident = blocks * warps
    return Fit(blocks, resident, resident / unit.warps, causes if resident < unit.warps else None)
