"""Builds the C with the package, using the compiler in the `ziglang` package.

`python hatch_build.py` builds it in place. GPUPROF_TARGET names another platform to build a wheel for.
"""

import os
import platform
import runpy
import subprocess
import sys
import sysconfig
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).parent
SOURCES = runpy.run_path(str(ROOT / "gpuprof_nb/_native/sources.py"))
# Zig's name for each platform, and the tag of its wheel.
TARGETS = {
    "x86_64-linux-gnu.2.17": "manylinux_2_17_x86_64",
    "aarch64-linux-gnu.2.17": "manylinux_2_17_aarch64",
    "x86_64-macos.11.0": "macosx_11_0_x86_64",
    "aarch64-macos.11.0": "macosx_11_0_arm64",
    "x86_64-windows-gnu": "win_amd64",
}


def this_target() -> str:
    machine = platform.machine().lower().replace("amd64", "x86_64").replace("arm64", "aarch64")
    system = {"darwin": "macos", "win32": "windows"}.get(sys.platform, sys.platform)
    if system == "linux" and platform.libc_ver()[0] != "glibc":
        return "native"
    return next((target for target in TARGETS if target.startswith(f"{machine}-{system}")), "native")


def compile_for(target: str, library: Path, *flags: str) -> None:
    library.parent.mkdir(parents=True, exist_ok=True)
    # Under another name until it is whole: a library that is cut off kills the process that loads it.
    with TemporaryDirectory(dir=library.parent) as folder:
        draft = Path(folder, "core.dll" if "windows" in target else "core.so")
        caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(ROOT / "build/zig"))
        command = [sys.executable, "-m", "ziglang", "cc", "-target", target, "-shared", "-s", "-o", draft]
        subprocess.run(
            [*command, *SOURCES["FLAGS"], *flags, *SOURCES["c_files"]()], check=True, env=caches | os.environ
        )
        draft.replace(library)


def build_in_place() -> None:
    if not (library := SOURCES["library_path"]()).exists():
        for stale in library.parent.glob("core-*.so"):
            stale.unlink()
        compile_for(this_target(), library)


class NativeHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            build_in_place()
            return
        target, name = os.environ.get("GPUPROF_TARGET") or this_target(), SOURCES["library_path"]().name
        compile_for(target, library := ROOT / "build" / f"native-{target}" / name)
        tag = TARGETS.get(target) or sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{tag}")
        build_data["force_include"][str(library)] = f"gpuprof_nb/_native/{name}"


if __name__ == "__main__":
    build_in_place()
