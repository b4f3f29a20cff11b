"""`pytest -m gpu`: the NVIDIA back end on real hardware.

Each test has a process of its own, since torch.profiler keeps CUPTI once it has run.
"""

import json
import shutil
import subprocess
import sys
import textwrap
from importlib.util import find_spec

import pytest

import gpuprof_nb as gp
from tests.backends.nvidia.test_check import check, starting

pytestmark = pytest.mark.gpu

PRELUDE = """\
import ctypes, json, sys
import gpuprof_nb as gp
from gpuprof_nb._backends.nvidia.workload import Cuda
"""


@pytest.fixture(autouse=True)
def needs_a_gpu():
    found = gp.devices().query("backend == 'nvidia'")
    if not found["available"].any():
        pytest.skip(found["reason"].iloc[0])


@pytest.fixture
def measured(tmp_path, pytestconfig):
    def run(script, needs=None):
        """The script's last `result`."""
        if needs and find_spec(needs) is None:
            pytest.skip(f"needs {needs}")
        path = tmp_path / "script.py"
        root = f"sys.path.append({str(pytestconfig.rootpath)!r})\n"
        path.write_text(f"{PRELUDE}{root}{textwrap.dedent(script)}\nprint(json.dumps(result))")
        done = subprocess.run([sys.executable, path], capture_output=True, text=True, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    return run


SQUARE = "values = torch.randn(4096, 4096, device='cuda'); step = lambda: (values @ values).sin().sum()"
STEPS = {
    "eager": "from benchmarks.training import warm_training_step; step = warm_training_step()",
    "compiled": f"{SQUARE}; step = torch.compile(step)",
    "graph": f"{SQUARE}; step(); graph = torch.cuda.CUDAGraph()\n"
    "with torch.cuda.graph(graph): step()\nstep = graph.replay",
    "triton": "from tests.backends.nvidia.triton_kernel import run as step",
}


@pytest.mark.parametrize("kind", STEPS)
def test_kernels_equal_torch_profilers_in_number_and_time(measured, kind):
    ours, theirs = measured(
        f"""
        import torch
        exec({STEPS[kind]!r})
        def train():
            for _ in range(50):
                step()
            torch.cuda.synchronize()
        train()
        with gp.Session(backends="nvidia") as session:
            train()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as theirs:
            train()
        theirs.export_chrome_trace("trace.json")
        kernels = (one.commands.query("kind == 'kernel'") for one in (session.profile, gp.load("trace.json")))
        result = [(len(own), int(own["duration_ns"].sum())) for own in kernels]
        """,
        needs="torch",
    )
    assert ours[0] == theirs[0] > 0
    assert ours[1] == pytest.approx(theirs[1], rel=0.02)


def test_a_copy_gives_its_bytes_and_its_wait(measured):
    assert measured("""
        cuda, size = Cuda(), ctypes.c_size_t(12_345_678)
        on_device, on_host = cuda.make("cuMemAlloc_v2", size), ctypes.create_string_buffer(size.value)
        with gp.Session() as session:
            cuda.call("cuMemcpyDtoH_v2", on_host, on_device, size)
        result = [session.profile.commands["bytes"].tolist(), len(session.profile.dependencies)]
        """) == [[12_345_678], 1]


def test_check_passes_and_dram_counters_are_within_a_tenth_of_a_known_stream():
    status, lines = check("--backends", "nvidia")
    assert status == 0, "\n".join(lines)
    assert starting(lines, "pass kernel time")
    if refused := [line for line in starting(lines, "absent") if "dram__" in line]:
        pytest.skip(refused[0])
    assert starting(lines, "pass dram__bytes_read")
    assert starting(lines, "pass dram__bytes_write")


def test_fifty_profiles_in_a_row_lose_nothing(measured):
    assert (
        measured("""
        cuda, result = Cuda(), []
        for _ in range(50):
            with gp.Session() as session:
                for _ in range(1000):
                    cuda.spin(1000)
            profile = session.profile
            timed = int(profile.commands["end_ns"].count())
            result.append([timed, sum(profile.dropped.values()), profile.notes])
        """)
        == [[1000, 0, []]] * 50
    )


def test_kernels_arrive_while_the_device_stays_busy(measured):
    assert measured("""
        import time
        cuda = Cuda()
        with gp.Session() as session:
            for _ in range(400):
                cuda.spin(10_000_000)
            time.sleep(2)
            result = 0 < len(session.profile.commands) < 400
        """)


def test_a_graph_from_before_the_profile_is_traced_again_and_again(measured):
    counts = measured(
        """
        import torch
        values, graph, result = torch.zeros(1000, device="cuda"), torch.cuda.CUDAGraph(), []
        with torch.cuda.graph(graph):
            values.add_(1).mul_(1)
        for _ in range(3):
            with gp.Session() as session:
                for _ in range(10):
                    graph.replay()
            result.append(int(session.profile.commands["line"].count()))
        result.append(values[0].item())
        """,
        needs="torch",
    )
    assert counts == [20, 20, 20, 30]


def test_torch_profiler_inside_a_profile_still_sees_kernels(measured):
    seen, notes = measured(
        """
        import torch
        values = torch.zeros(1000, device="cuda")
        with gp.Session() as session, torch.profiler.profile() as theirs:
            values.add_(1)
        theirs.export_chrome_trace("trace.json")
        result = [len(gp.load("trace.json").commands), session.profile.notes]
        """,
        needs="torch",
    )
    assert (seen, any("torch.profiler started" in note for note in notes)) == (1, True)


def test_tracing_leaves_cuda_uninitialised_for_a_cell_that_forks_or_hides_devices(measured):
    assert measured("""
        import os
        driver = ctypes.CDLL("libcuda.so.1")
        with gp.Session(metrics="all"):
            if not (child := os.fork()):
                os._exit(driver.cuInit(0))
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
            result = [os.waitpid(child, 0)[1], driver.cuInit(0)]
        """) == [0, 100]  # CUDA_ERROR_NO_DEVICE


FRAMEWORKS = {
    "torch": "import torch; torch.ones(1000, device='cuda').sum().item()",
    "cupy": "import cupy; cupy.ones(1000).sum().item()",
    "jax": "import jax.numpy; jax.numpy.ones(1000).sum().item()",
    "numba": "from numba import cuda; cuda.jit(lambda: None)[1, 32](); cuda.synchronize()",
    "triton": "import tests.backends.nvidia.triton_kernel as own; own.run()",
}


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_framework_imported_inside_the_profile_is_traced_with_lines(measured, framework):
    backends, placed = measured(
        f"""
        with gp.Session() as session:
            {FRAMEWORKS[framework]}
        kernels = session.profile.commands.query("kind == 'kernel'")
        result = [list(kernels["backend"].unique()), bool(kernels["line"].notna().all())]
        """,
        needs=framework,
    )
    assert (backends, placed) == (["nvidia"], True)


def test_registers_and_occupancy_equal_the_drivers_own(measured):
    ours, theirs = measured("""
        cuda, theirs, value = Cuda(), [], ctypes.c_uint64(1000)
        arguments, number = (ctypes.c_void_p * 1)(ctypes.addressof(value)), {"kind": ctypes.c_int}
        registers = cuda.make("cuFuncGetAttribute", 4, cuda.kernel, **number).value
        most = cuda.make("cuDeviceGetAttribute", 39, 0, **number).value  # threads on a multiprocessor
        with gp.Session() as session:
            for threads, shared in (32, 0), (64, 3000), (256, 40_000), (1024, 0):
                sizes = 1, 1, 1, threads, 1, 1, shared
                cuda.call("cuLaunchKernel", cuda.kernel, *sizes, None, arguments, None)
                asked = cuda.kernel, threads, ctypes.c_size_t(shared)
                blocks = cuda.make("cuOccupancyMaxActiveBlocksPerMultiprocessor", *asked, **number).value
                theirs.append([threads, registers, shared, blocks * threads / most])
        table = session.profile.occupancy().sort_values("threads")
        result = [table[["threads", "registers", "shared_bytes", "occupancy"]].values.tolist(), theirs]
        """)
    assert ours == theirs


def test_the_peak_has_the_drivers_blocks_and_not_pytorchs_twice(measured):
    kinds = measured(
        """
        import torch
        cuda = Cuda()
        with gp.Session() as session:
            cuda.make("cuMemAlloc_v2", ctypes.c_size_t(3 * 2**20))
            values = torch.empty(2**28, dtype=torch.uint8, device="cuda")
        sizes = session.profile.peak_memory().groupby("kind")["bytes"].sum()
        result = {kind: int(size) for kind, size in sizes.items()}
        """,
        needs="torch",
    )
    assert (kinds["buffer"], kinds["tensor"]) == (3 * 2**20, 2**28)


def test_managed_memory_migrates_to_the_host_that_reads_it(measured):
    moved, notes = measured("""
        cuda, size = Cuda(), 2**24
        for _ in range(2):
            with gp.Session() as session:
                block = cuda.make("cuMemAllocManaged", ctypes.c_size_t(size), 1)
                cuda.call("cuMemsetD8_v2", block, 1, ctypes.c_size_t(size))
                cuda.call("cuCtxSynchronize")
                ctypes.string_at(block, size)
        copies = session.profile.commands.query("name == 'copy to host (migration)'")
        result = [int(copies["bytes"].sum()) / size, session.profile.notes]
        """)
    if refused := [note for note in notes if "are not recorded" in note]:
        pytest.skip(refused[0])
    assert moved == pytest.approx(1, abs=0.1)


def test_other_streams_arrive_while_one_kernel_runs_on(measured):
    arrived, count = measured("""
        import time
        cuda = Cuda()
        slow, quick = (cuda.make("cuStreamCreate", 1) for _ in range(2))
        cuda.spin(0)
        with gp.Session() as session:
            cuda.spin(5_000_000_000, slow)
            for _ in range(1000):
                cuda.spin(1000, quick)
                time.sleep(0.001)
            time.sleep(1)
            arrived = len(session.profile.commands)
        result = [arrived, len(session.profile.commands)]
        """)
    assert (arrived > 500, count) == (True, 1001)


def test_cuptis_own_time_is_reported_and_small(measured):
    share = measured("""
        cuda = Cuda()
        with gp.Session() as session:
            for _ in range(100_000):
                cuda.spin(0)
        result = session.profile.stats.get("overhead_ns", 0) / session.profile.stats["duration_ns"]
        """)
    assert 0 < share < 0.2


def test_pytorchs_nvtx_ranges_hold_their_kernels(measured):
    names = measured(
        """
        import torch
        values = torch.ones(1000, device="cuda")
        with gp.Session() as session:
            with torch.cuda.nvtx.range("mine"):
                values.add_(1)
            with torch.autograd.profiler.emit_nvtx():
                values.mul_(2)
        regions = session.profile.regions.set_index("id")["name"]
        result = regions[session.profile.commands["region"]].tolist()
        """,
        needs="torch",
    )
    assert names == ["mine", "aten::mul_"]


def test_nsight_systems_gets_our_regions(tmp_path):
    if not (nsys := shutil.which("nsys")):
        pytest.skip("needs nsys")
    (script := tmp_path / "script.py").write_text(f"{PRELUDE}with gp.region('mine'): Cuda().spin(1000)")
    command = [nsys, "profile", "--trace=cuda,nvtx", "-o", tmp_path / "run", sys.executable, script]
    subprocess.run(command, check=True, capture_output=True)
    assert "mine" in gp.load(tmp_path / "run.nsys-rep").regions["name"].tolist()
