"""Compiling the stand-in driver against Level Zero's own headers, and the environment that selects it."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from gpuprof_nb._backends.intel.libraries import loader_file

STAND_INS = Path(__file__).with_name("stand_ins")
CC = ("gcc", "-std=gnu11", "-O2", "-Wall", "-Wextra", "-Werror")
DRIVER = "libstand_in.so"


def _headers():
    """Their text, or None."""
    command = [*CC, "-E", "-P", STAND_INS / "machine.h", "-Wno-error"]
    done = subprocess.run(command, capture_output=True, text=True) if shutil.which("gcc") else None
    return done.stdout if done is not None and done.returncode == 0 else None


def what_is_missing():
    if _headers() is None or not Path(loader_file()).is_absolute():
        return "needs Linux, gcc, and Level Zero's loader and headers (Debian: libze1 and libze-dev)"
    return None


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


def build_stand_ins(folder):
    headers = _headers()
    has_zes_init = "zesInit(" in headers
    # The loader refuses a driver that lacks any table, even an empty one.
    tables = re.findall(r"(ze[st]?Get\w+ProcAddrTable)\(\s*ze_api_version_t version,\s*(\w+)\s*\*", headers)
    empty = (
        f"__attribute__((weak)) TABLE({name}, {kind}) {{ return table ? 0 : 1; }}" for name, kind in tables
    )
    (folder / "tables.c").write_text("\n".join(['#include "machine.h"', *empty]))
    sources = [folder / "tables.c", *(STAND_INS / name for name in ("core.c", "metrics.c", "sysman.c"))]
    library = (*CC, "-shared", "-fPIC", f"-I{STAND_INS}", *["-DHEADERS_HAVE_ZES_INIT"] * has_zes_init)
    run(*library, "-Wl,-Bsymbolic", "-o", folder / DRIVER, *sources)
    (folder / "newer").mkdir()
    if not has_zes_init:
        # The wrapper has the loader's name, so it must be linked to the real one by its path.
        run(*library, f"-Wl,-soname,{loader_file()}", "-o", folder / "by_path.so", "-xc", os.devnull)
        links = ("-Wl,--no-as-needed", folder / "by_path.so", folder / DRIVER)
        run(*library, "-o", folder / "newer/libze_loader.so.1", STAND_INS / "zes_init.c", *links)


def environment(built, folder, zes_init=False, **settings):
    """Of a process on a made-up machine. See stand_ins/machine.h for the settings."""
    settings |= {"no_zes_init": int(not zes_init)}
    libraries = [*[built / "newer"] * bool(zes_init), os.environ.get("LD_LIBRARY_PATH")]
    own = {
        "ZE_ENABLE_ALT_DRIVERS": built / DRIVER,
        "ZE_ENABLE_VALIDATION_LAYER": 1,
        "ZE_ENABLE_PARAMETER_VALIDATION": 1,
        "LD_LIBRARY_PATH": os.pathsep.join(map(str, filter(None, libraries))),
        "PYTHONPATH": Path(__file__).parents[3],
        "STAND_IN": "".join(f";{name}={value}" for name, value in settings.items()),
        "STAND_IN_FOLDER": folder,
    }
    inherited = {name: value for name, value in os.environ.items() if name != "ZE_AFFINITY_MASK"}
    return inherited | {name: str(value) for name, value in own.items()}
