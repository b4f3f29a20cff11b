import os
import textwrap
from typing import NamedTuple

import pytest

import gpuprof_nb as gp
from tests.backends.nvidia.building import build_stand_ins, require_tools
from tests.backends.nvidia.running import run_file

PRELUDE = """\
import ctypes, os, sys, threading, time
from ctypes import byref, c_size_t
import gpuprof_nb as gp
from gpuprof_nb._backends.nvidia.workload import Cuda
from tests.backends.nvidia.running import history, settle_in
MS = 1_000_000
"""


class Ran(NamedTuple):
    profile: gp.Profile
    printed: str
    source: list[str]

    def line(self, words):
        """The number of the one line that has these words."""
        [number] = [number for number, text in enumerate(self.source, 1) if words in text]
        return number

    def noted(self, words):
        return any(words in note for note in self.profile.notes)


@pytest.fixture(scope="session")
def stand_ins(tmp_path_factory):
    require_tools()
    folder = tmp_path_factory.mktemp("stand-ins")
    build_stand_ins(folder)
    return folder


@pytest.fixture
def machine(stand_ins, tmp_path, pytestconfig):
    """The environment of a process on a made-up machine. See stand_ins/machine.h for the settings."""

    def environment(**settings):
        own = {
            "LD_LIBRARY_PATH": stand_ins,
            "PYTHONPATH": os.pathsep.join(map(str, (stand_ins / "site", pytestconfig.rootpath))),
            "STAND_IN": "".join(f";{name}={value}" for name, value in settings.items()),
            "STAND_IN_STATE": tmp_path / "state",
        }
        inherited = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
        return inherited | {name: str(value) for name, value in own.items()}

    return environment


@pytest.fixture
def profiled(machine, tmp_path):
    """Runs a script there, and gives back its last profile."""

    def run(script, env=None, **settings):
        source = f"{PRELUDE}{textwrap.dedent(script)}\ngp.last().save('profile.gpuprof')\n"
        printed = run_file(tmp_path / "script.py", source, machine(**settings) | (env or {}))
        return Ran(gp.load(tmp_path / "profile.gpuprof"), printed, source.splitlines())

    return run
