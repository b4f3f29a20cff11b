import textwrap
from importlib.util import find_spec

import pytest

import gpuprof_nb as gp
from tests.backends.amd.building import build_rocm, environment
from tests.backends.amd.sysfs import write_cards
from tests.backends.nvidia.conftest import Ran
from tests.backends.nvidia.running import run_file

PRELUDE = """\
import ctypes, os, sys, threading, time
import gpuprof_nb as gp
from hip import hip, hiprtc
from tests.backends.amd.scripts import *
from tests.helpers import eventually
"""


def has_recent_bindings():
    """Before 7.14, hip-python hides a structure's pointers, lacks some calls, and blocks with the GIL."""
    pytest.importorskip("hip")
    return find_spec("rocm") is not None


@pytest.fixture
def recent_bindings():
    if not has_recent_bindings():
        pytest.skip("needs hip-python 7.14 or later")


@pytest.fixture(scope="session")
def rocm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rocm")
    build_rocm(folder)
    return folder


@pytest.fixture
def hip_machine(rocm, tmp_path):
    """HIP's device 0 is the last card on the bus."""

    def make(devices=1, **settings):
        addresses = ["0000:c3:00.0", "0000:83:00.0"][: max(1, devices)]
        return environment(rocm, write_cards(tmp_path / "sys", *addresses), devices=devices, **settings)

    return make


@pytest.fixture
def traced(hip_machine, tmp_path):
    """Runs a script there, and gives back its last profile."""

    def run(script, prelude=PRELUDE, **settings):
        source = f"{prelude}{textwrap.dedent(script)}\ngp.last().save('profile.gpuprof')\n"
        printed = run_file(tmp_path / "script.py", source, hip_machine(**settings))
        return Ran(gp.load(tmp_path / "profile.gpuprof"), printed, source.splitlines())

    return run
