import subprocess
import sys
import textwrap
from typing import NamedTuple

import pytest

import gpuprof_nb as gp
from tests.backends.intel.building import build_stand_ins, environment, what_is_missing
from tests.helpers import assert_clean

PRELUDE = """\
import os, sys, time
from pathlib import Path
import gpuprof_nb as gp
from tests.backends.intel.scripts import *
"""


class Ran(NamedTuple):
    profiles: dict[str, gp.Profile]  # saved there and loaded here, where there is no driver
    printed: list[str]
    calls: list[str]  # what the driver did, in the last process that it served

    def noted(self, name, words):
        return any(words in note for note in self.profiles[name].notes)


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    if reason := what_is_missing():
        pytest.skip(reason)
    folder = tmp_path_factory.mktemp("level-zero")
    build_stand_ins(folder)
    return folder


@pytest.fixture
def machine(built, tmp_path):
    """The environment of a made-up machine. The test fails if its driver saw a wrong call."""
    (tmp_path / "log").touch()
    yield lambda **settings: environment(built, tmp_path, **settings)
    assert "WRONG" not in (tmp_path / "log").read_text()


@pytest.fixture
def ran(machine, tmp_path):
    def run(script, env=None, **settings):
        (tmp_path / "script.py").write_text(PRELUDE + textwrap.dedent(script), "utf-8")
        command, variables = [sys.executable, "script.py"], machine(**settings) | (env or {})
        done = subprocess.run(
            command, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=150
        )
        assert_clean(done)
        log = [line.split(" ", 1) for line in (tmp_path / "log").read_text().splitlines()]
        return Ran(
            {file.stem: gp.load(file) for file in tmp_path.glob("*.gpuprof")},
            done.stdout.splitlines(),
            [call for process, call in log if process == log[-1][0]],
        )

    return run


@pytest.fixture
def opencl_device():
    """One that has a UUID, which the stand-in can claim as its own."""
    from gpuprof_nb._backends.opencl.devices import all_devices, label, uuid_of

    for device in all_devices():
        if uuid := uuid_of(device):
            return label(device), uuid
    pytest.skip("needs an OpenCL device with cl_khr_device_uuid, such as that of the `cpu` extra")
