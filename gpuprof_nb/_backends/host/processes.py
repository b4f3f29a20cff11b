"""Reading one process's counters."""

import mmap
import os
import sys
import time
from typing import NamedTuple

import psutil

LINUX = sys.platform == "linux"
GONE = (OSError, psutil.Error)


class Usage(NamedTuple):
    """Running totals of CPU nanoseconds and page faults: a process's own, and its reaped children's."""

    own: tuple[int, float]  # the faults are NaN where the system does not count them
    reaped: tuple[int, int]


def stat_fields(pid: int) -> list[bytes]:
    """On Linux: the fields of proc_pid_stat(5), from the third on."""
    # In a third of the system calls that `open` would make.
    descriptor = os.open(f"/proc/{pid}/stat", os.O_RDONLY)
    try:
        # The command name, in brackets, may hold spaces.
        fields = os.read(descriptor, 4096).rpartition(b")")[2].split()
    finally:
        os.close(descriptor)
    if fields[0] == b"X":  # its parent is reaping it, and may have its totals already
        raise ProcessLookupError(pid)
    return fields


def parent_and_usage(pid: int) -> tuple[int | None, Usage]:
    """The parent is None where reading it would cost more."""
    if LINUX:
        fields = stat_fields(pid)
        minor, child_minor, major, child_major, _, _, child_user, child_system = map(int, fields[7:15])
        # The id that clock_getcpuclockid(3) would give: finer than the 10 ms ticks of that file.
        cpu_ns = time.clock_gettime_ns((~pid << 3) | 2)
        child_cpu_ns = (child_user + child_system) * 10**9 // os.sysconf("SC_CLK_TCK")
        return int(fields[1]), Usage((cpu_ns, minor + major), (child_cpu_ns, child_minor + child_major))
    process = psutil.Process(pid)
    times = process.cpu_times()
    if hasattr(process, "page_faults"):  # from psutil 8
        faults = sum(process.page_faults())
    else:
        name = "num_page_faults" if sys.platform == "win32" else "pfaults"
        faults = getattr(process.memory_info(), name, float("nan"))
    # Neither macOS nor Windows tells of reaped children.
    return None, Usage((round((times.user + times.system) * 1e9), faults), (0, 0))


def shared_bytes(pid: int) -> int:
    """How much of its resident memory other processes have too; 0 where the system does not tell."""
    try:
        memory = psutil.Process(pid).memory_full_info()
    except GONE:
        return 0
    return max(0, memory.rss - memory.uss)


class ResidentMemory:
    """Keeps its file open on Linux, which makes a read cheap enough for 10 kHz."""

    def __init__(self, pid: int) -> None:
        self._source = os.open(f"/proc/{pid}/statm", os.O_RDONLY) if LINUX else psutil.Process(pid)

    def read(self) -> int:
        if isinstance(self._source, int):
            return int(os.pread(self._source, 128, 0).split()[1]) * mmap.PAGESIZE
        return self._source.memory_info().rss

    def close(self) -> None:
        if isinstance(self._source, int):
            os.close(self._source)
