"""Finding Level Zero's files without loading them: a cell may bring its own loader, of the same name."""

import os
import sys
from functools import cache
from pathlib import Path

_LOADER = "libze_loader.so.1"
_DRIVERS = ("libze_intel_gpu.so.1", "libze_intel_gpu_legacy1.so.1")
_FOLDERS = (
    *("/usr/local/lib", "/usr/local/lib64", "/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu"),
    *("/usr/lib64", "/usr/lib", "/run/opengl-driver/lib"),
)
_RENDER_NODES = Path("/sys/class/drm")
_VENDOR = "0x8086"


def _find(name: str) -> str | None:
    folders = [*os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep), *_FOLDERS, f"{sys.prefix}/lib"]
    files = (Path(folder, name).absolute() for folder in folders if folder)
    return next((str(file) for file in files if os.path.isfile(file)), None)  # noqa: PTH113 (never raises)


def loader_file() -> str:
    return _find(_LOADER) or _LOADER


def _has_gpu() -> bool:
    try:
        return any(
            file.read_text().strip() == _VENDOR for file in _RENDER_NODES.glob("render*/device/vendor")
        )
    except OSError:
        return False


def kernel_drivers() -> set[str]:
    """The names of those that run a GPU, of any vendor."""
    return {link.resolve().name for link in _RENDER_NODES.glob("render*/device/driver")}


@cache
def absence() -> str | None:
    if sys.platform != "linux":
        return "Intel GPUs are profiled only on Linux."
    if not os.environ.get("ZE_ENABLE_ALT_DRIVERS"):  # the loader's own way to name a driver
        if not _has_gpu():
            return "This machine has no Intel GPU."
        if not any(map(_find, _DRIVERS)):
            return (
                f"Intel's Level Zero driver, {_DRIVERS[0]}, is missing. "
                "Install libze-intel-gpu1, then restart Python."
            )
    if _find(_LOADER) is None:
        return f"The Level Zero loader, {_LOADER}, is missing. Install libze1, then restart Python."
    return None
