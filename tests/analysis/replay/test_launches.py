"""Launch calls that leave the device idle."""

import json

import pytest
from pytest import approx

import gpuprof_nb as gp
from tests.analysis.replay.simulated import gains

MS = 1_000_000


def load(tmp_path, launches, call="cudaLaunchKernel"):
    """Each is a kernel's name, and in microseconds: the call's start and length, and the kernel's."""
    events = []
    for number, (name, called, call_us, start, kernel_us) in enumerate(launches, 1):
        shared = {"ph": "X", "args": {"correlation": number, "device": 0, "stream": 7}}
        events += [
            shared
            | {"cat": "cuda_runtime", "name": call, "pid": 9, "tid": 9, "ts": 10**9 + called, "dur": call_us},
            shared
            | {"cat": "kernel", "name": name, "pid": 0, "tid": 7, "ts": 10**9 + start, "dur": kernel_us},
        ]
    (path := tmp_path / "trace.json").write_text(json.dumps({"traceEvents": events}))
    return gp.load(path)


def around(name, start):
    return [("a", 0, 5, 0, 1000), (name, 1000, 40_000, start, 1000), ("c", 49_000, 5, 49_000, 1000)]


@pytest.mark.parametrize(
    ("name", "call", "advice"),
    [
        ("b", "cudaLaunchKernel", "CUDA_MODULE_LOADING=EAGER"),
        ("b", "hipLaunchKernel", "HIP_ENABLE_DEFERRED_LOADING=0"),
        ("a", "cudaLaunchKernel", "not first launches"),
    ],
)
def test_the_finding_names_the_call_and_its_advice_fits(tmp_path, name, call, advice):
    first, second = load(tmp_path, around(name, 41_000), call).findings().itertuples()
    assert (first.kind, first.at_stake_ns) == ("slow launch", 40 * MS)
    assert f"{call} for {name}, which took 40 ms" in first.evidence and advice in first.advice
    assert (second.kind, second.at_stake_ns) == ("idle device", 7 * MS)


@pytest.mark.parametrize(("start", "idle_ms"), [(41_000, 40), (2000, 39)], ids=["after it", "within it"])
def test_the_breakdown_and_the_replay_follow_the_call_wherever_its_kernel_ran(tmp_path, start, idle_ms):
    profile = load(tmp_path, around("b", start))
    assert profile.breakdown().set_index("kind")["time_ns"]["launch"] == idle_ms * MS
    assert profile.findings()["at_stake_ns"][0] == idle_ms * MS
    assert gains(profile, "cudaLaunchKernel", [0.5, 1]) == approx([0.4, 0.8])
    assert "Best target: cudaLaunchKernel · launch" in repr(profile)


def test_a_slow_call_behind_a_busy_device_costs_nothing(tmp_path):
    profile = load(tmp_path, [("a", 0, 5, 0, 50_000), ("b", 10, 40_000, 50_000, 1000)])
    assert profile.findings().empty and gains(profile, "cudaLaunchKernel", [1]) == [0]


@pytest.mark.parametrize(
    ("name", "share"), [("hta/mi250", 0.68), ("tracelens/normalization_layer_test", 0.92)]
)
def test_real_traces(traces, name, share):
    profile = gp.load(traces / f"{name}.json.gz")
    first = profile.findings().iloc[0]
    assert first["kind"] == "slow launch" and "HIP_" in first["advice"]
    assert first["at_stake_ns"] / profile.stats["duration_ns"] == approx(share, abs=0.01)
