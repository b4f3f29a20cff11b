"""How much time this process loses because others have the cores. Only Linux tells."""

import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from gpuprof_nb._backends.host.processes import LINUX


class Turns(NamedTuple):
    """Running totals, in nanoseconds."""

    threads: dict[str, tuple[int, int]]  # on a core, and ready but waiting for one
    others_ns: float  # that other processes have spent on the cores


def turns() -> Turns:
    threads = {}
    with suppress(OSError):
        for folder in Path("/proc/self/task").iterdir() if LINUX else ():
            with suppress(OSError, ValueError):  # the thread has ended
                running_ns, waiting_ns, _ = map(int, (folder / "schedstat").read_bytes().split())
                threads[folder.name] = running_ns, waiting_ns
        spent = psutil.cpu_times()
        return Turns(threads, 1e9 * (spent.user + spent.nice + spent.system) - time.process_time_ns())
    return Turns({}, 0)


def crowded_share(first: Turns, last: Turns, elapsed_ns: int) -> float | None:
    """An estimate: the share of their turns that the working threads waited, of the time that they worked."""
    spent = [
        (running_ns - earlier[0], waiting_ns - earlier[1])
        for thread, (running_ns, waiting_ns) in last.threads.items()
        if running_ns > (earlier := first.threads.get(thread, (0, 0)))[0] and waiting_ns >= earlier[1]
    ]
    if not spent:
        return None
    share = sum(ran * waited / (ran + waited) for ran, waited in spent) / sum(ran for ran, _ in spent)
    # Threads that wait only for each other are the program's own doing.
    lost_ns = min(share * min(elapsed_ns, sum(map(sum, spent))), last.others_ns - first.others_ns)
    return round(max(0, lost_ns) / max(1, elapsed_ns), 3)
