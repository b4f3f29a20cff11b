"""Finding an OpenCL runtime without calling OpenCL, whose loader looks only once."""

import importlib.util
import os
import platform
import site
import sys
from pathlib import Path


def cpu_runtime() -> Path | None:
    """The library that the `cpu` extra installs."""
    libraries = (Path(prefix, "lib", "libintelocl.so") for prefix in (sys.prefix, site.getuserbase()))
    return next((library for library in libraries if library.exists()), None)


def _has_platform() -> bool:
    if os.environ.get("OCL_ICD_FILENAMES"):
        return True
    vendors = os.environ.get("OCL_ICD_VENDORS")
    if vendors and not Path(vendors).is_dir():  # it names a single runtime
        return True
    folders = [Path(vendors or "/etc/OpenCL/vendors"), Path(sys.prefix, "etc", "OpenCL", "vendors")]
    spec = importlib.util.find_spec("pyopencl")
    if spec is not None and spec.origin is not None:
        folders.append(Path(spec.origin).parent / ".libs")
    # The extra's own files hold a placeholder for a path, and register nothing.
    placeholders = {folders[1] / "intel-cpu.icd", folders[1] / "intel-fpga_emu.icd"}
    return any(file not in placeholders for folder in folders for file in folder.glob("*.icd"))


def register_cpu_runtime() -> None:
    """Only where there is no other platform, since this one would come first and change the default."""
    library = cpu_runtime()
    if library is not None and not _has_platform():
        os.environ["OCL_ICD_FILENAMES"] = str(library)


def seems_absent() -> bool:
    return sys.platform == "linux" and not _has_platform()


def cure() -> str:
    """How to get a device on this machine."""
    if (library := cpu_runtime()) is not None:
        return (
            "Restart Python and import gpuprof_nb before the first OpenCL call, "
            f"or set OCL_ICD_FILENAMES={library} to use the CPU runtime."
        )
    if sys.platform != "linux":
        return "Install PoCL, which runs OpenCL on the CPU: conda install -c conda-forge pocl"
    if platform.machine() == "x86_64":
        return (
            "Install the CPU runtime (the `cpu` extra), then restart Python: "
            "pip install intel-opencl-rt intel-cmplr-lib-rt"
        )
    return "Install PoCL, which runs OpenCL on the CPU: sudo apt-get install pocl-opencl-icd"
