"""Occupancy against NVIDIA's own calculator and real traces, and the finding about it."""

import gzip
import json
import sqlite3
from contextlib import closing
from itertools import product

import pytest

import gpuprof_nb as gp
from gpuprof_nb._analysis.findings import unfilled
from gpuprof_nb._analysis.kernel import Kernels
from gpuprof_nb._model.occupancy import MULTIPROCESSORS, REGISTERS, SHARED_MEMORY, fit
from gpuprof_nb._views.result.tables import kernel_details
from tests.backends.nvidia.building import CXX, require_tools, run
from tests.importers.written_traces import cells, launch, load, torch_trace

A100 = {"id": 0, "name": "A100", "computeMajor": 8, "computeMinor": 0, "warpSize": 32, "numSms": 108}
CALCULATOR = """
#include <cuda_occupancy.h>
#include <cstdio>
int main() {
    cudaOccDeviceProp gpu;
    cudaOccFuncAttributes kernel;
    cudaOccDeviceState state;
    gpu.maxThreadsPerBlock = kernel.maxThreadsPerBlock = 1024, gpu.warpSize = 32, gpu.numSms = 1;
    gpu.regsPerBlock = gpu.regsPerMultiprocessor = 65536, gpu.sharedMemPerBlock = 49152;
    kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN, kernel.numBlockBarriers = 1;
    for (int threads; scanf("%d %d %d %zu %d %d %zu", &gpu.computeMajor, &gpu.computeMinor,
            &gpu.maxThreadsPerMultiprocessor, &gpu.sharedMemPerMultiprocessor, &threads, &kernel.numRegs,
            &kernel.maxDynamicSharedSizeBytes) > 0;) {
        gpu.reservedSharedMemPerBlock = gpu.computeMajor >= 8 ? 1024 : 0;
        gpu.sharedMemPerBlockOptin = gpu.sharedMemPerMultiprocessor - gpu.reservedSharedMemPerBlock;
        cudaOccResult fit;
        if (cudaOccMaxActiveBlocksPerMultiprocessor(
                &fit, &gpu, &kernel, &state, threads, kernel.maxDynamicSharedSizeBytes)) return 1;
        printf("%d %u\\n", fit.activeBlocksPerMultiprocessor, fit.limitingFactors);
    }
}
"""


def test_it_agrees_with_nvidias_calculator(tmp_path):
    require_tools()
    run(*CXX, "-x", "c++", "-", "-o", tmp_path / "calculator", input=CALCULATOR)
    threads, registers = (1, 32, 33, 96, 128, 544, 1024), (0, 16, 33, 64, 65, 122, 168, 255)
    shared = (0, 1, 3000, 7169, 12_544, 32_768, 32_769, 49_152, 65_536, 101_376, 147_456)
    cases, lines = list(product(MULTIPROCESSORS, threads, registers, shared)), []
    for name, *kernel in cases:
        unit = MULTIPROCESSORS[name]
        gpu = (*divmod(int(name[3:]), 10), 32 * unit.warps, 1024 * unit.shared_kib)
        lines.append(" ".join(map(str, (*gpu, *kernel))))
    answers = run(tmp_path / "calculator", input="\n".join(lines)).splitlines()
    compared = 0
    for (name, *kernel), answer in zip(cases, answers, strict=True):
        ours, (blocks, factors) = fit(MULTIPROCESSORS[name], *kernel), map(int, answer.split())
        if blocks or name >= "sm_7" or len(name) > 5:  # older GPUs refuse more launches than we need to know
            compared += 1
            assert ours.blocks == blocks, (name, kernel)
        if blocks and ours.limited_by:
            found = REGISTERS in ours.limited_by, SHARED_MEMORY in ours.limited_by
            assert found == (bool(factors & 2), bool(factors & 4)), (name, kernel)
    assert compared > 9000


def kernels(*launches, gpu=A100, folder):
    """Each is a name, a start and a duration in µs, blocks, threads, and perhaps more of Kineto's fields."""
    events = []
    for number, (name, start, length, blocks, threads, *more) in enumerate(launches, 1):
        fields = {"grid": [blocks, 1, 1], "block": [threads, 1, 1], "stream": number}
        fields |= {"registers per thread": 32, "shared memory": 0} | dict(*more)
        events += launch(name, number, number, start, length, **fields)
    return load(torch_trace(folder, events, deviceProperties=[gpu]))


def found(profile):
    return cells(profile.findings().query("kind == 'unfilled device'"), "at_stake_ns", "evidence", "advice")


def test_the_table_has_a_row_for_each_kernel_and_size(tmp_path):
    heavy = {"registers per thread": 122, "shared memory": 12_544}
    launches = ("b", 10, 1, 108, 32), ("a", 20, 5, 864, 128, heavy), ("a", 30, 5, 864, 128, heavy)
    profile = kernels(*launches, ("a", 40, 2, 864, 256), folder=tmp_path)
    assert cells(profile.occupancy(), *profile.occupancy().columns) == [
        ("a", "cuda:0", 2, 10_000, 864, 128, 122, 12_544, 0.25, "registers", 2, None),
        ("a", "cuda:0", 1, 2000, 864, 256, 32, 0, 1, None, 1, None),
        ("b", "cuda:0", 1, 1000, 108, 32, 32, 0, 0.5, "block size", 1 / 32, None),
    ]
    shown = kernel_details(Kernels(profile._recording), "a")["sizes"][0][0]
    assert shown.endswith("122 registers, 12.5 kB shared · occupancy up to 25% (registers)")
    profile.save(tmp_path / "saved.gpuprof")
    assert gp.load(tmp_path / "saved.gpuprof").occupancy().equals(profile.occupancy())


@pytest.mark.parametrize(
    ("gpu", "fields", "reason"),
    [
        ({}, {}, "does not describe the GPU"),
        (A100 | {"warpSize": 64}, {}, "does not describe the GPU"),
        (A100 | {"computeMajor": 19}, {}, "limits of sm_190"),
        (A100, {"registers per thread": None}, "registers and shared memory were not recorded"),
        (A100, {"registers per thread": 2**40, "shared memory": "many"}, "were not recorded"),
        (A100, {"shared memory": 10**6}, "would not fit"),
        (A100, {"grid": None}, "sizes were not recorded"),
    ],
)
def test_what_cannot_be_worked_out_has_a_reason_and_no_finding(tmp_path, gpu, fields, reason):
    profile = kernels(("a", 10, 9000, 1, 32, fields), gpu=gpu, folder=tmp_path)
    [(occupancy, said)] = cells(profile.occupancy(), "occupancy", "reason")
    assert (occupancy, reason in said, found(profile)) == (None, True, [])


@pytest.mark.parametrize(
    ("shape", "cause", "cure"),
    [
        ((2, 512), "at most 2% of it: it has 2 blocks of 512 threads, for 108", "at least 108 blocks"),
        ((108, 32), "at most 25% of it: it has 108 blocks of 32 threads", "128 threads or more"),
        ((100_000, 1), "at most 3% of it: it has 100,000 blocks of 1 thread, and a warp", "128 or 256"),
        ((5000, 32, {"shared memory": 100_000}), "a multiprocessor holds only 1 warp", "less shared memory"),
    ],
)
def test_a_launch_that_cannot_fill_the_device_is_found_with_its_cause(tmp_path, shape, cause, cure):
    [(at_stake_ns, evidence, advice)] = found(kernels(("a", 10, 9000, *shape), folder=tmp_path))
    assert (at_stake_ns, cause in evidence, cure in advice) == (9_000_000, True, True)


def test_only_time_alone_on_the_worst_device_is_at_stake(tmp_path):
    launches = ("a", 10, 9000, 2, 512), ("full", 2010, 3000, 9999, 256), ("b", 8010, 3000, 1, 64)
    [(at_stake_ns, evidence, _)] = found(
        kernels(*launches, ("c", 10, 9000, 1, 1, {"device": 1}), folder=tmp_path)
    )
    assert (at_stake_ns, "for 5 ms" in evidence, "1 other kernel took 2 ms" in evidence) == (
        7e6,
        True,
        True,
    )


@pytest.mark.parametrize(
    "launches",
    [
        [("gemm", 10, 9000, 108, 128, {"registers per thread": 255, "shared memory": 160_000})],
        [("ncclKernel_AllReduce", 10, 9000, 2, 512)],
        [("short", 200 + 40 * at, 40, 1, 32) for at in range(100)],
        [("on streams", 10, 9000, 20, 256)] * 4,
        [("minor", 10, 600, 1, 32), ("full", 610, 9000, 9999, 256)],
    ],
    ids=lambda launches: launches[0][0],
)
def test_what_an_expert_would_leave_alone_is_no_finding(tmp_path, launches):
    assert found(kernels(*launches, folder=tmp_path)) == []


def test_nsight_computes_rounded_shared_memory_does_not_halve_the_occupancy(tmp_path):
    head = '"ID","Process ID","Kernel Name","Block Size","Grid Size","Device","CC","Section Name"'
    metrics = (
        '"Registers Per Thread","register/thread","32"',
        '"Static Shared Memory Per Block","Kbyte/block","32.77"',
        '"Dynamic Shared Memory Per Block","byte/block","0"',
        '"# SMs","SM","40"',
    )
    rows = [f'"0","9","k","(256, 1, 1)","(80, 1, 1)","0","7.5","Launch Statistics",{one}' for one in metrics]
    (tmp_path / "ncu.csv").write_text(
        "\n".join([f'{head},"Metric Name","Metric Unit","Metric Value"', *rows, ""])
    )
    table = load(tmp_path / "ncu.csv").occupancy()
    assert cells(table, "shared_bytes", "occupancy", "limited_by", "waves") == [
        (32_768, 0.5, SHARED_MEMORY, 1)
    ]


TORCH_TRACES = ("tracelens/h100", "hta/alexnet", "hta/nccl_data", "kineto/resnet50_num_workers_0")


@pytest.mark.traces
@pytest.mark.parametrize("name", TORCH_TRACES)
def test_real_torch_traces_agree_with_kinetos_estimate_and_raise_no_alarm(traces, name):
    raw = json.loads(gzip.decompress((path := traces / f"{name}.json.gz").read_bytes()))
    profile, gpu = load(path), raw["deviceProperties"][0]
    unit = MULTIPROCESSORS[profile.commands["architecture"].dropna().iloc[0]]
    limits = gpu["maxThreadsPerMultiprocessor"], gpu["sharedMemPerMultiprocessor"]
    assert (32 * unit.warps, 1024 * unit.shared_kib) == limits
    table = profile.occupancy()
    ours = {row[:5]: row[5:] for row in cells(table, "name", *table.columns[4:9], "waves")}
    compared = 0
    for event in raw["traceEvents"]:
        if str(event.get("cat")).lower() == "kernel":
            own = event["args"]
            sizes = (x * y * z for x, y, z in (own["grid"], own["block"]))
            occupancy, waves = ours[event["name"], *sizes, own["registers per thread"], own["shared memory"]]
            # Kineto leaves out the driver's shared memory, and gives 0 for a kernel that opted in to more.
            if own["shared memory"] <= 48 * 1024:
                compared += 1
                assert 100 * occupancy * min(1, waves) == pytest.approx(
                    own["est. achieved occupancy %"], abs=1
                )
    assert (compared > 0.8 * table["calls"].sum(), found(profile)) == (True, [])


@pytest.mark.traces
def test_real_nsight_compute_figures_are_met(traces):
    profile = load(traces / "nsightful/copy_blocked.ncu.csv")
    theirs = dict(cells(profile.command_counters, "metric", "value"))
    [(occupancy, waves)] = cells(profile.occupancy(), "occupancy", "waves")
    assert (100 * occupancy, waves) == (theirs["Theoretical Occupancy"], theirs["Waves Per SM"])


@pytest.mark.traces
@pytest.mark.parametrize(
    ("name", "heaviest", "at_stake_ns"),
    [
        ("nsightful/power_iteration", (40_960, 128, 75, 5120, 0.75), []),
        ("pipit/saxpy", (2, 512, 26, 0, 1), [88_573_480]),
    ],
)
def test_real_nsight_exports(traces, name, heaviest, at_stake_ns):
    profile = load(path := traces / f"{name}.sqlite")
    with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as database:
        query = "SELECT maxWarpsPerSm, maxBlocksPerSm, maxShmemPerSm / 1024 FROM TARGET_INFO_GPU"
        limits = database.execute(query).fetchone()
    assert MULTIPROCESSORS[profile.commands["architecture"].dropna().iloc[0]][:3] == limits
    assert cells(profile.occupancy(), *profile.occupancy().columns[4:9])[0] == heaviest
    assert [one.at_stake_ns for one in unfilled.find(profile._recording)] == at_stake_ns
