"""`gpuprof check`."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest

from gpuprof_nb._frontends.cli import main
from gpuprof_nb._session.registry import BACKENDS


def check(*options, env=None):
    command = [sys.executable, "-m", "gpuprof_nb", "check", *options]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=170)
    return done.returncode, [" ".join(line.split()) for line in (done.stdout + done.stderr).splitlines()]


def starting(lines, words):
    return [line for line in lines if line.startswith(words)]


def test_every_opencl_device_passes_and_an_absent_back_end_gives_its_reason(any_opencl):
    status, lines = check("--backends", "opencl,torch")
    devices = len(starting(lines, "opencl · opencl:"))
    assert (status, lines[-1], devices > 0) == (0, "No comparison failed.", True)
    for comparison in ("kernels 20, expected 20", "kernel time", "bytes copied 2,097,152"):
        assert len(starting(lines, f"pass {comparison}")) == devices
    assert starting(lines, "torch")


def test_the_hosts_counters_match_the_systems_own():
    status, lines = check("--backends", "host")
    assert (status, len(starting(lines, "pass host."))) == (0, 2)


def test_each_nvidia_gpu_is_compared_with_its_driver(machine):
    status, lines = check("--backends", "nvidia", env=machine(boards=2))
    assert (status, len(starting(lines, "nvidia · nvidia:"))) == (0, 2)
    for comparison in ("kernels 21,", "kernel time", "bytes copied", "device.memory, rise"):
        assert len(starting(lines, f"pass {comparison}")) == 2
    assert len(starting(lines, "pass dram__bytes_")) == 4


def test_a_wrong_time_fails(machine):
    status, lines = check("--backends", "nvidia", env=machine(event_percent=110))
    assert (status, lines[-1], len(starting(lines, "FAIL kernel time"))) == (1, "1 comparison failed.", 1)


def test_a_tracer_that_sees_nothing_fails(machine):
    status, lines = check("--backends", "nvidia", env=machine(lose=1))
    assert (status, len(starting(lines, "FAIL kernels 0, expected 21"))) == (1, 1)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"cuptiSubscribe": 39}, "another profiler has CUPTI"),
        ({"cuMemAlloc_v2": 2}, "cuMemAlloc_v2 gave CUDA error 2"),
    ],
)
def test_a_gpu_that_cannot_be_traced_fails(machine, settings, said):
    status, lines = check("--backends", "nvidia", env=machine(**settings))
    assert (status, sum(said in line for line in lines), len(starting(lines, "FAIL"))) == (1, 1, 1)


def test_refused_counters_are_no_failure(machine):
    status, lines = check("--backends", "nvidia", env=machine(cuptiPmSamplingEnable=35))
    assert (status, sum("only to administrators" in line for line in starting(lines, "absent"))) == (0, 1)


def test_an_unknown_back_end_is_a_usage_error():
    status, [line] = check("--backends", "vulkan", env=os.environ)
    assert (status, "unknown back end 'vulkan'" in line) == (2, True)


def test_the_report_names_no_folder_of_the_users(monkeypatch, capsys):
    def devices():
        raise OSError("cannot read /scratch/trial/libcuda.so")

    monkeypatch.setitem(BACKENDS, "nvidia", replace(BACKENDS["nvidia"], devices=devices))
    main(["check", "--backends", "nvidia"])
    assert "cannot read …/libcuda.so" in capsys.readouterr().out
