"""Telling new processes of a running profile, and taking that back."""

import multiprocessing
import os
import site
import threading
from pathlib import Path
from typing import Any

from gpuprof_nb._session.children import hook

BOOT = Path(__file__).with_name("boot") / "sitecustomize.py"
# An installation's `gpuprof_nb.pth` puts GPUPROF_BOOT on a child's path. A bare clone has only PYTHONPATH.
_SITES = (*site.getsitepackages(), site.getusersitepackages())
PATH = "GPUPROF_BOOT" if any(Path(one, "gpuprof_nb.pth").is_file() for one in _SITES) else "PYTHONPATH"
_JOIN = """
import os
os.environ.update(variables)
with open(__file__, "rb") as file:
    exec(file.read())
"""
_lock = threading.Lock()
_were_empty: set[str] = set()


class _Invitation:
    """A fork server may be older than the profile. Its children unpickle this with their settings."""

    def __reduce__(self) -> tuple[Any, ...]:
        variables = {name: os.environ[name] for name in (hook.VARIABLE, PATH) if name in os.environ}
        return exec, (_JOIN, {"__name__": "joining", "__file__": str(BOOT), "variables": variables})


def _inherited_settings() -> dict[str, object]:
    return vars(multiprocessing.current_process())["_config"]  # type: ignore[no-any-return]


def _entries(folder: Path) -> dict[str, str]:
    return {hook.VARIABLE: str(folder), PATH: str(BOOT.parent)}


def announce(folder: Path) -> None:
    with _lock:
        for name, entry in _entries(folder).items():
            if (before := os.environ.get(name)) == "":
                _were_empty.add(name)
            os.environ[name] = f"{entry}{os.pathsep}{before}" if before else entry
        hook.owners[str(folder)] = os.getpid()
        hook.folders.append(str(folder))
        hook.follow_forks()
        _inherited_settings()["gpuprof"] = _Invitation()


def withdraw(folder: Path) -> None:
    """Only our own entries go, since the cell or another profile may have changed the variables meanwhile."""
    with _lock:
        if str(folder) not in hook.folders:
            return
        hook.folders.remove(str(folder))
        del hook.owners[str(folder)]
        if not hook.folders:
            _inherited_settings().pop("gpuprof", None)
        for name, entry in _entries(folder).items():
            if entry in (entries := os.environ.get(name, "").split(os.pathsep)):
                entries.remove(entry)
                if entries or name in _were_empty:
                    os.environ[name] = os.pathsep.join(entries)
                else:
                    del os.environ[name]
                if not entries:
                    _were_empty.discard(name)
