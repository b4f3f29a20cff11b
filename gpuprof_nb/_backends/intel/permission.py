"""Why the driver may have refused its counters. It reports a denial as an unknown error."""

import os
from contextlib import suppress
from pathlib import Path

from gpuprof_nb._backends.intel.abi import Result
from gpuprof_nb._backends.intel.libraries import kernel_drivers
from gpuprof_nb._backends.intel.loader import CallError

_SETTINGS = Path("/proc/sys")
_SYSCTLS = {"i915": "dev.i915.perf_stream_paranoid", "xe": "dev.xe.observation_paranoid"}
LIBRARIES = (
    "Install Intel's Metrics Discovery and Metrics Library (libigdmd and libigdml), then restart Python."
)


def _sysctls() -> list[str]:
    """Linux often loads both drivers, but the setting of one that runs no GPU stops nothing."""
    running = kernel_drivers()
    return [name for driver, name in _SYSCTLS.items() if driver in running] or list(_SYSCTLS.values())


def sysctl_values() -> dict[str, str]:
    """Those that this kernel has."""
    found = {}
    for name in _sysctls():
        with suppress(OSError):
            found[name] = _SETTINGS.joinpath(*name.split(".")).read_text().strip()
    return found


def _commands(names: list[str]) -> str:
    return " or ".join(f"`sudo sysctl {name}=0`" for name in names)


def with_cure(error: CallError, otherwise: str) -> str:
    """`otherwise` is the advice for where permission is not known to be the cause."""
    if error.status == Result.ERROR_DEPENDENCY_UNAVAILABLE:
        return f"{error} {LIBRARIES}"
    values = sysctl_values()
    closed = [name for name, value in values.items() if value != "0"]
    if error.status == Result.ERROR_INSUFFICIENT_PERMISSIONS or (closed and os.geteuid()):
        return f"{error} Linux keeps them from ordinary users; run {_commands(closed or _sysctls())}."
    if values and not closed:
        return f"{error} {otherwise}"
    # Root in a container lacks the capability, and some containers hide the settings.
    return f"{error} If permission is lacking, run {_commands(closed or _sysctls())}. {otherwise}"
