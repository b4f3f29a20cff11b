"""Why the driver's lock for profiling was not granted.

rocprofiler-sdk asks for it only where the driver has one, carries on without it, and calls any refusal a
lack of permission.
"""

import re
from pathlib import Path

from gpuprof_nb._backends.amd.cards import text_of

STATUS = Path("/proc/self/status")
_PERFMON, _SYS_ADMIN = 1 << 38, 1 << 21  # the driver takes either, and ignores perf_event_paranoid
PERMISSION_CURE = "Run with CAP_PERFMON: as root, or in Docker with `--cap-add PERFMON`."


def is_permitted() -> bool:
    found = re.search(r"CapEff:\s*(\w+)", text_of(STATUS))
    return bool(found and int(found[1], 16) & (_PERFMON | _SYS_ADMIN))


def unlocked_agents(log: str) -> set[int]:
    return {
        int(agent) for agent in re.findall(r"(?i)device (\d+)\D[^\n]*PMC Counters may be inaccurate", log)
    }


def cure() -> str:
    return "Another profiler may hold the card; stop it." if is_permitted() else PERMISSION_CURE
