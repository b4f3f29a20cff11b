"""Compiling a back end's C, once for each Python and each version of its source."""

import hashlib
import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path

from platformdirs import user_cache_path

from gpuprof_nb._backends.protocols import UnavailableError

FLAGS = ("-std=gnu11", "-O2", "-DNDEBUG", "-fPIC", "-fvisibility=hidden", "-pthread")


def compiled(name: str, source_folder: Path, own_flags: Sequence[str]) -> Path:
    """The shared library made of a folder's C. An error speaks of it as "its `name`"."""
    flags = [*FLAGS, *own_flags]
    sources = sorted(source_folder.glob("*.[ch]"))
    recipe = repr((sys.version, sysconfig.get_platform(), flags, [file.read_bytes() for file in sources]))
    folder = user_cache_path("gpuprof_nb")
    library = folder / f"{source_folder.name}-{hashlib.sha256(recipe.encode()).hexdigest()[:16]}.so"
    try:
        if not library.exists():
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder) as private:  # others may be building it too
                fresh = Path(private, library.name)
                _compile(name, [*flags, "-shared", "-o", fresh, *(f for f in sources if f.suffix == ".c")])
                with fresh.open("rb") as written:  # loading one that a power cut left short would crash
                    os.fsync(written.fileno())
                fresh.replace(library)
    except OSError as error:
        raise UnavailableError(
            f"its {name} cannot be kept in {folder} ({error.strerror}). Set XDG_CACHE_HOME to a "
            "folder that can be written."
        ) from error
    return library


def _compile(name: str, arguments: list[str | Path]) -> None:
    cure = "Install gcc, or name a C compiler in CC."
    try:
        compiler = shlex.split(os.environ.get("CC", "")) or ["cc"]
    except ValueError as error:
        raise UnavailableError(
            f"its {name} needs a C compiler, and CC is no command ({error}). {cure}"
        ) from error
    try:
        subprocess.run([*compiler, *arguments], capture_output=True, text=True, errors="replace", check=True)
    except OSError as error:
        raise UnavailableError(
            f"its {name} needs a C compiler, and {compiler[0]} does not run. {cure}"
        ) from error
    except subprocess.CalledProcessError as error:
        said = next(
            (line for line in error.stderr.splitlines() if "error" in line), f"status {error.returncode}"
        )
        raise UnavailableError(
            f"{compiler[0]} could not compile its {name} ({said[:200]}). {cure}"
        ) from error
