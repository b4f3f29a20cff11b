"""Reading a process and its descendants."""

import mmap
import os
import sys
import time
from typing import NamedTuple

import psutil

LINUX = sys.platform == "linux"
GONE = (OSError, psutil.Error)
# Listing processes may take a twentieth of the time, however many the machine has.
_REST_PER_SCAN = 20


class Usage(NamedTuple):
    """Running totals of CPU nanoseconds and page faults: a process's own, and its reaped children's."""

    own: tuple[int, int]
    reaped: tuple[int, int]


def _read(path: str) -> bytes:
    """In a third of the system calls that `open` would make."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 4096)
    finally:
        os.close(descriptor)


def usage(pid: int) -> Usage:
    if LINUX:
        # The command name, in brackets, may hold spaces. See proc_pid_stat(5) for the rest.
        fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
        minor, child_minor, major, child_major, _, _, child_user, child_system = map(int, fields[7:15])
        # The id that clock_getcpuclockid(3) would give: finer than the 10 ms ticks of that file.
        cpu_ns = time.clock_gettime_ns((~pid << 3) | 2)
        child_cpu_ns = (child_user + child_system) * 10**9 // os.sysconf("SC_CLK_TCK")
        return Usage((cpu_ns, minor + major), (child_cpu_ns, child_minor + child_major))
    process = psutil.Process(pid)
    times, memory = process.cpu_times(), process.memory_info()
    faults = getattr(memory, "num_page_faults" if sys.platform == "win32" else "pfaults")
    return Usage((round((times.user + times.system) * 1e9), faults), (0, 0))


class ResidentMemory:
    """Keeps its file open on Linux, which makes a read cheap enough for 10 kHz."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._descriptor = os.open(f"/proc/{pid}/statm", os.O_RDONLY) if LINUX else None

    def read(self) -> int:
        if self._descriptor is None:
            return psutil.Process(self._pid).memory_info().rss
        return int(os.pread(self._descriptor, 128, 0).split()[1]) * mmap.PAGESIZE

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)


def _is_ours(process: psutil.Process) -> bool:
    try:
        return os.getpid() in (process.pid, process.ppid())
    except GONE:
        return False


class Descendants:
    """The processes below one process, less the sampler and its own."""

    def __init__(self, pid: int) -> None:
        self._root = psutil.Process(pid)
        self._newest_pid: bytes | None = None
        self._next_scan = 0.0
        self.pids: list[int] = []

    def refresh(self) -> bool:
        """Whether `pids` is now up to date."""
        newest = _read("/proc/loadavg").split()[-1] if LINUX else None
        if newest is not None and newest == self._newest_pid:
            return True
        if time.monotonic() < self._next_scan:
            return False
        began = time.thread_time()
        self._newest_pid = newest
        self.pids = [child.pid for child in self._root.children(recursive=True) if not _is_ours(child)]
        self._next_scan = time.monotonic() + _REST_PER_SCAN * (time.thread_time() - began)
        return True
