"""Compiling the collector, once for each Python and each version of its source."""

import hashlib
import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from platformdirs import user_cache_path

from gpuprof_nb._backends.protocols import UnavailableError

SOURCES = Path(__file__).parent
FLAGS = ("-std=gnu11", "-O2", "-DNDEBUG", "-fPIC", "-fvisibility=hidden", "-pthread")
_NEWEST_PYTHON = (3, 14)  # whose frames places.c is known to read


def python_flags() -> list[str]:
    """Empty where the interpreter's frames cannot be read."""
    headers = Path(sysconfig.get_path("include"))
    known = sys.version_info[:2] <= _NEWEST_PYTHON and not sysconfig.get_config_var("Py_GIL_DISABLED")
    present = (headers / "internal/pycore_frame.h").exists()
    return ["-DWITH_PYTHON", f"-I{headers}"] if known and present else []


def built_library() -> Path:
    flags = [*FLAGS, *python_flags()]
    sources = sorted(SOURCES.glob("*.[ch]"))
    recipe = repr((sys.version, sysconfig.get_platform(), flags, [file.read_bytes() for file in sources]))
    folder = user_cache_path("gpuprof_nb")
    library = folder / f"collector-{hashlib.sha256(recipe.encode()).hexdigest()[:16]}.so"
    if not library.exists():
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder) as private:  # others may be building it too
                fresh = Path(private, library.name)
                _compile([*flags, "-shared", "-o", fresh, *(file for file in sources if file.suffix == ".c")])
                fresh.replace(library)
        except OSError as error:
            raise UnavailableError(
                f"its collector cannot be kept in {folder} ({error.strerror}). Set XDG_CACHE_HOME to a "
                "folder that can be written."
            ) from error
    return library


def _compile(arguments: list[str | Path]) -> None:
    compiler = shlex.split(os.environ.get("CC", "")) or ["cc"]
    cure = "Install gcc, or name a C compiler in CC."
    try:
        subprocess.run([*compiler, *arguments], capture_output=True, text=True, errors="replace", check=True)
    except OSError as error:
        raise UnavailableError(
            f"its collector needs a C compiler, and {compiler[0]} does not run. {cure}"
        ) from error
    except subprocess.CalledProcessError as error:
        said = next(
            (line for line in error.stderr.splitlines() if "error" in line), f"status {error.returncode}"
        )
        raise UnavailableError(
            f"{compiler[0]} could not compile its collector ({said[:200]}). {cure}"
        ) from error
