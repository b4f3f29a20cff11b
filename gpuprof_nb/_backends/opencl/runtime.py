"""Finding an OpenCL runtime without calling OpenCL, whose loader looks only once."""

import ctypes
import importlib.util
import os
import platform
import site
import sys
from functools import cache
from pathlib import Path

_may_be_late = False


def cpu_runtime() -> Path | None:
    """The library that the `cpu` extra installs."""
    libraries = (Path(prefix, "lib", "libintelocl.so") for prefix in (sys.prefix, site.getuserbase()))
    return next((library for library in libraries if library.exists()), None)


def _bundled() -> list[Path]:
    """The folder in which pyopencl's wheel keeps its loader, if pyopencl is installed."""
    spec = importlib.util.find_spec("pyopencl")
    return [] if spec is None or spec.origin is None else [Path(spec.origin).parent / ".libs"]


def _variable() -> str:
    """The one that names a runtime's library. Wheels before pyopencl 2026.1.5 know only the older."""
    loaders = (loader for folder in _bundled() for loader in folder.glob("libOpenCL*"))
    knows = all(b"OCL_ICD_FILENAMES" in loader.read_bytes() for loader in loaders)
    return "OCL_ICD_FILENAMES" if knows else "OCL_ICD_VENDORS"


def _has_platform() -> bool:
    if os.environ.get("OCL_ICD_FILENAMES"):
        return True
    vendors = os.environ.get("OCL_ICD_VENDORS")
    if vendors and not Path(vendors).is_dir():  # it names a single runtime
        return True
    folders = [Path(vendors or "/etc/OpenCL/vendors"), Path(sys.prefix, "etc", "OpenCL", "vendors")]
    folders += _bundled()
    # The extra's own files hold a placeholder for a path, and register nothing.
    placeholders = {folders[1] / "intel-cpu.icd", folders[1] / "intel-fpga_emu.icd"}
    return any(file not in placeholders for folder in folders for file in folder.glob("*.icd"))


def register_cpu_runtime() -> None:
    """Only where there is no other platform, since this one would come first and change the default."""
    global _may_be_late
    library = cpu_runtime()
    if library is not None and not _has_platform():
        os.environ[_variable()] = str(library)
        _may_be_late = "pyopencl" in sys.modules


def came_too_late() -> str | None:
    """What to do, if pyopencl had already found no device when the CPU runtime was registered."""
    if not _may_be_late:
        return None
    from gpuprof_nb._backends.opencl.devices import all_devices

    return None if all_devices() else f"pyopencl has found no OpenCL device, and it looks only once. {cure()}"


def seems_absent() -> bool:
    return sys.platform == "linux" and not _has_platform()


def cure() -> str:
    """How to get a device on this machine."""
    if (library := cpu_runtime()) is not None:
        return (
            "Restart the kernel, and run `%load_ext gpuprof_nb` or `import gpuprof_nb` before the first "
            f"OpenCL call. Or set {_variable()}={library} before you start Python."
        )
    if sys.platform != "linux":
        return "Install PoCL, which runs OpenCL on the CPU: conda install -c conda-forge pocl"
    if platform.machine() == "x86_64":
        return (
            "Install the CPU runtime (the `cpu` extra), then restart Python: "
            "pip install intel-opencl-rt intel-cmplr-lib-rt"
        )
    return "Install PoCL, which runs OpenCL on the CPU: sudo apt-get install pocl-opencl-icd"


@cache
def pyopencls_runtime() -> ctypes.CDLL:
    """A library through which to find the OpenCL functions that pyopencl calls, once that is imported."""
    return ctypes.CDLL("OpenCL.dll" if sys.platform == "win32" else sys.modules["pyopencl._cl"].__file__)
