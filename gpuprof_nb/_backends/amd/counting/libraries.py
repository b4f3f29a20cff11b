"""Where rocprofiler-sdk may be, and the environment to load it in."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

_NAMES = ("librocprofiler-sdk.so.1", "librocprofiler-sdk.so.0")
_PREFIXES = ("ROCM_", "ROCR_", "ROCP", "HSA_")
_OTHER_TOOLS = ("ROCP_TOOL_LIBRARIES", "HSA_TOOLS_LIB")


def candidates() -> list[str]:
    """It is loaded in a process of its own, so it need not be of the ROCm that the user's code runs on."""
    roots = [Path(root) for name in ("ROCM_PATH", "ROCM_HOME") if (root := os.environ.get(name))]
    roots += [Path(entry, "_rocm_sdk_core") for entry in sys.path]
    roots.append(Path("/opt/rocm"))
    files = (str((root / "lib" / name).absolute()) for root in roots for name in _NAMES)
    return [*dict.fromkeys(filter(os.path.exists, files)), *_NAMES]


def rocm_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.startswith(_PREFIXES)}


def worker_environment(variables: Mapping[str, str]) -> dict[str, str]:
    """This process's, with the user's `rocm_variables`, but with no other tool to claim the SDK first."""
    own = {name: value for name, value in os.environ.items() if not name.startswith(_PREFIXES)}
    # Or newer releases lock the card at each restart of the counters, which takes longer than an interval.
    own["ROCPROFILER_DEVICE_LOCK_AT_START"] = "1"
    return own | {name: value for name, value in variables.items() if name not in _OTHER_TOOLS}
