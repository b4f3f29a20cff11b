"""How the collector is compiled."""

import sys
import sysconfig
from pathlib import Path

from gpuprof_nb._backends.compiling import compiled

SOURCES = Path(__file__).parent
_NEWEST_PYTHON = (3, 14)  # whose frames places.c is known to read


def python_flags() -> list[str]:
    """Empty where the interpreter's frames cannot be read."""
    headers = Path(sysconfig.get_path("include"))
    known = sys.version_info[:2] <= _NEWEST_PYTHON and not sysconfig.get_config_var("Py_GIL_DISABLED")
    present = (headers / "internal/pycore_frame.h").exists()
    return ["-DWITH_PYTHON", f"-I{headers}"] if known and present else []


def built_library() -> Path:
    return compiled("collector", SOURCES, python_flags())
