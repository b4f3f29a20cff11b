"""How large a buffer in the host's memory must be to pass the caches, and how large it may be."""

from contextlib import suppress
from pathlib import Path

import psutil

_CPUS, _CGROUP = Path("/sys/devices/system/cpu"), Path("/sys/fs/cgroup")
_LIMITS = (("memory.max", "memory.current"), ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes"))


def last_level_cache_bytes() -> int:
    """Summed over chiplets and sockets; 0 where the system does not say."""
    by_sharers = {}
    for cache in _CPUS.glob("cpu[0-9]*/cache/index3"):
        with suppress(OSError, ValueError):
            kibibytes = int((cache / "size").read_text().strip().removesuffix("K"))
            by_sharers[(cache / "shared_cpu_list").read_text()] = 1024 * kibibytes
    return sum(by_sharers.values())


def _reclaimable_bytes(statistics: Path) -> int:
    """Cached files count as a container's use, but give way."""
    counts = dict(line.split() for line in statistics.read_text().splitlines())
    return sum(int(counts.get(name, 0)) for name in ("active_file", "inactive_file"))


def spare_bytes() -> int:
    """In a container, psutil sees the whole machine's memory."""
    spare = [int(psutil.virtual_memory().available)]
    for limit, used in ((_CGROUP / name for name in names) for names in _LIMITS):
        with suppress(OSError, ValueError):  # no such version of cgroups, or a limit of `max`
            free = int(limit.read_text()) - int(used.read_text())
            spare.append(free + _reclaimable_bytes(limit.with_name("memory.stat")))
    return min(spare)
