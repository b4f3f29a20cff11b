"""Which tool NVTX reports to. A library looks that up at its first range, and never again."""

import os
from pathlib import Path

VARIABLE = "NVTX_INJECTION64_PATH"
is_ours = False


def other_tool() -> str | None:
    """The library that another tool has named. A process of ours may have left its own."""
    path = os.environ.get(VARIABLE)
    return path if path and Path(path).parts[-3:-1] != ("gpuprof_nb", "_native") else None


def _has_offer_through_the_driver() -> bool:
    """NVTX falls back on a tool that has left one of these files."""
    own = (
        "/run/nvidia/nvtx/user.0" if os.geteuid() == 0 else f"{os.environ.get('XDG_RUNTIME_DIR')}/nvidia/nvtx"
    )
    return any(os.access(f"{folder}/nvtx-cuda.yaml", os.F_OK) for folder in ("/run/nvidia/nvtx", own))


def become_the_tool() -> None:
    """Unless there is one. `os.environ` stays as it is, so a later tool finds the place free."""
    from gpuprof_nb._native.sources import library_path

    global is_ours
    if not (other_tool() or os.environ.get("CUDA_INJECTION64_PATH") or _has_offer_through_the_driver()):
        os.putenv(VARIABLE, library_path())
        is_ours = True
