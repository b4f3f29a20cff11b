"""Each of PyTorch's findings, on a loop that has the fault and on a like one that has not."""

from dataclasses import replace

import pytest

from gpuprof_nb import Profile
from gpuprof_nb._model.records import Site
from gpuprof_nb._model.tables import rows_of
from tests.analysis.framework.loops import ms
from tests.made_up import MS, MadeUp

STEPS = 12


def loop(step, length_ms, device="Acme One"):
    """`step(made, at, number)` makes one. `at` gives times from milliseconds into that step."""
    made = MadeUp()
    for number in range(STEPS):
        step(made, lambda *times, begun=number * length_ms: ms(*(begun + time for time in times)), number)
    recording = made.profile(STEPS * length_ms * MS)._recording
    return Profile(replace(recording, device_names={"a": device}))


def stakes(profile):
    """In milliseconds a step, with the line."""
    found = rows_of(profile.findings()[["kind", "at_stake_ns", "line"]])
    return {kind: (round(ns / STEPS / MS, 2), line) for kind, ns, line in found}


def evidence(profile):
    return profile.findings()["evidence"].iloc[0]


def loading(data_ms, kernel_ms):
    def step(made, at, _):
        made.step(*at(0, 10), data=(*at(0, data_ms), 3), forward=(*at(data_ms, 10), 4))
        if kernel_ms:
            made.command("k", *at(data_ms, data_ms + kernel_ms))

    return loop(step, 10)


@pytest.mark.parametrize("kernel_ms", [4, 0], ids=["on a device", "on the CPU"])
def test_waiting_for_the_loader(kernel_ms):
    profile = loading(6, kernel_ms)
    assert stakes(profile) == {"waiting for the DataLoader": (6, 3)}
    assert "from 100 to at most 250 steps a second" in evidence(profile)
    assert "Waiting for the DataLoader" in repr(profile.findings())


def test_a_wait_for_the_loader_that_is_short_or_hidden_behind_kernels_is_no_finding():
    assert stakes(loading(0.5, 0)) == stakes(loading(6, 9.9)) == {}


def test_the_loaders_start_is_warm_up():
    made = MadeUp()
    made.step(*ms(0, 110), data=ms(0, 100))
    for start in range(110, 200, 10):
        made.step(*ms(start, start + 10), data=ms(start, start + 0.1))
    assert made.profile(200 * MS).findings().empty


def reading(operators, copy="copy to host", frames=(), waits=True):
    """The host needs 4 ms to launch a kernel of 6, for which it then waits."""

    def step(made, at, number):
        parent = made.step(*at(0, 10), forward=(*at(0, 4), 4))["step"]
        made.command("k", *at(4, 9.9, 4) if waits else at(0, 9.9, 0))
        stack = made.stack(("<module>", "cell.py", 8, "loss.tolist"), *frames)
        if waits:
            made.command(copy, *at(9.9, 9.95, 4.1), kind="copy", line=8, stack=stack)
            made.wait(*at(4.1, 10), line=8, stack=stack)
        for name in operators if number == 5 else ():
            parent = made.span("operator", name, *(at(4.05, 10) if "mm" not in name else at(1, 2)), parent)

    return loop(step, 10)


@pytest.mark.parametrize(
    ("operators", "frames", "cause"),
    [
        (["aten::item", "aten::_local_scalar_dense"], (), ".item()"),
        (["aten::is_nonzero", "aten::item"], (), "a tensor used as a condition"),
        (["aten::to", "aten::_to_copy", "aten::copy_"], (), ".cpu()"),
        (["aten::item"], [("Tensor.__repr__", "lib/torch/_tensor.py", 5)], "printing a tensor"),
        ([], (), "loss.tolist"),
    ],
)
def test_a_hidden_synchronisation_is_named_and_replaces_the_general_finding(operators, frames, cause):
    profile = reading(operators, frames=frames)
    assert stakes(profile) == {"hidden synchronisation": (round(4.05 * (STEPS - 1) / STEPS, 2), 8)}
    assert f"12 times, most of all for {cause}." in evidence(profile)


def test_no_wait_or_a_wait_that_was_asked_for_is_not_hidden():
    assert stakes(reading([], waits=False)) == {}
    assert list(stakes(reading([], copy="copy on device"))) == ["wait in a loop"]


def test_a_synchronisation_is_blamed_only_for_the_lead_that_the_host_had():
    def step(made, at, _):
        made.step(*at(0, 10), forward=(*at(0, 8), 4))
        made.command("k", *at(8, 9.9))
        made.command("copy to host", *at(9.9, 10, 8), kind="copy", line=8)
        made.wait(*at(8, 10), line=8)

    found = stakes(loop(step, 10))
    assert found["hidden synchronisation"] == (round(2 * 11 / 12, 2), 8)
    assert sum(ms for ms, _ in found.values()) == pytest.approx(8, abs=0.011)


def copying(name, size=6_000_000):
    def step(made, at, _):
        made.step(*at(0, 10), forward=(*at(6, 7), 4))
        made.command(name, *at(0, 6), kind="copy", size=size, line=5)
        made.command("k", *at(6, 10))

    return loop(step, 10)


@pytest.mark.parametrize("name", ["copy to device (pageable)", "Memcpy HtoD (Pageable -> Device)"])
def test_pageable_copies_replace_the_general_findings(name):
    assert stakes(copying(name)) == {"pageable copies": (6, 5)}
    assert "at 1 GB/s" in evidence(copying(name))


def test_a_few_bytes_are_not_cured_by_pinning_a_batch():
    (large,), (tiny,) = (copying("copy to device (pageable)", size).findings().advice for size in (10**6, 8))
    assert "pin_memory" in large and "pin_memory" not in tiny and "torch.full" in tiny


def test_pinned_copies_keep_the_general_findings():
    assert set(stakes(copying("Memcpy HtoD (Pinned -> Device)"))) == {
        "transfer-bound",
        "copies could overlap",
    }


def launching(kernel_ms):
    def step(made, at, _):
        made.step(*at(0, 1), forward=(*at(0, 1), 4))
        for launch in range(10):
            made.command("k", *at(launch / 10, launch / 10 + kernel_ms), line=7)

    return loop(step, 1)


def test_launch_bound_steps():
    profile = launching(0.02)
    assert stakes(profile) == {"launch-bound steps": (0.79, 7)}
    assert "A step of 1 ms launched 10 kernels" in evidence(profile)
    assert "CUDA graphs" in profile.findings()["advice"][0]
    assert stakes(launching(0.095)) == {}


def compiling(numbers, file="lib/torch/_dynamo/convert_frame.py"):
    def step(made, at, number):
        made.step(*at(0, 10), forward=(*at(0, 9), 4))
        if number in numbers:
            stack = made.stack(("<module>", "cell.py", 4), ("_compile", file, 1))
            made.batch.compilations.add(
                made.catalog.sites.code(Site(1, "cell.py", 4, stack=stack)), *at(0, 9)
            )

    return loop(step, 10)


def test_recompilation_is_told_from_the_first_compilation():
    assert stakes(compiling([0, 1, 5, 7, 9])) == {"recompilation": (2.25, 4), "compilation": (1.5, 4)}
    assert "in 3 steps after the first two, the last time in step 9" in evidence(compiling([5, 7, 9]))
    assert stakes(compiling([0, 1])) == {"compilation": (1.5, 4)}
    assert stakes(compiling([5, 7], "lib/cupy/compiler.py")) == {"compilation": (1.5, 4)}


def multiplying(kernel, device):
    def step(made, at, _):
        made.step(*at(0, 10), forward=(*at(0, 1), 4))
        made.command(kernel, *at(0, 8), line=11)
        made.command("relu", *at(8, 10))

    return loop(step, 10, device)


@pytest.mark.parametrize(
    ("kernel", "device", "cure"),
    [
        ("ampere_sgemm_128x64_tn", "NVIDIA A100-SXM4-80GB", "TF32"),
        ("sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_tilesize128x128x8_ffma", "NVIDIA H100 80GB HBM3", "TF32"),
        ("volta_sgemm_128x64_nn", "Tesla T4", "torch.float16"),
        ("volta_sgemm_128x64_nn", "NVIDIA GeForce RTX 2080 Ti", "torch.float16"),
        ("Cijk_Alik_Bljk_SB_MT64x64x16_MI32x32x2x1", "AMD Instinct MI250X", "torch.bfloat16"),
    ],
)
def test_float32_products_on_tensor_cores(kernel, device, cure):
    profile = multiplying(kernel, device)
    assert stakes(profile) == {"float32 matrix products": (8, 11)}
    assert cure in profile.findings()["advice"][0] and "from 100 to at most 167" in evidence(profile)


@pytest.mark.parametrize(
    ("kernel", "device"),
    [
        ("sm90_xmma_gemm_f32f32_tf32f32_f32_tn_n_tilesize128x128x32", "NVIDIA H100"),
        ("cutlass_80_tensorop_s1688gemm_128x128_32x3_tn_align4", "NVIDIA A100"),
        ("ampere_bf16_s16816gemm_bf16_128x64_ldg8_f2f_tn", "NVIDIA A100"),
        ("Cijk_Alik_Bljk_BBS_BH_MT64x64x16", "AMD Instinct MI250X"),
        ("maxwell_sgemm_128x64_nn", "Tesla P100-PCIE-16GB"),
    ],
)
def test_lower_precision_or_no_tensor_cores_is_no_finding(kernel, device):
    assert stakes(multiplying(kernel, device)) == {}


def with_settings(profile, **facts):
    return Profile(replace(profile._recording, stats={**profile.stats, "framework": facts}))


@pytest.mark.parametrize(
    ("loaders", "advice"),
    [
        ([{"line": 3, "num_workers": 0}, {"line": 9, "num_workers": 2}], "With num_workers=0"),
        ([{"line": 9, "num_workers": 2}], "Raise the DataLoader's num_workers from 2"),
        ([None, {"num_workers": []}], "Give the DataLoader more num_workers"),
    ],
)
def test_the_advice_knows_the_loaders_workers(loaders, advice):
    assert with_settings(loading(6, 0), data_loaders=loaders).findings()["advice"][0].startswith(advice)


def test_recompilation_names_its_guard():
    profile = with_settings(compiling([5, 7]), recompilations={"n == 3": 1, "x size mismatch": 2})
    assert "most often was `x size mismatch`" in evidence(profile)
