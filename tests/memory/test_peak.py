"""The lines behind the peak, allocated against reserved, and the result after an out-of-memory error."""

import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import gpuprof_nb as gp
from gpuprof_nb._holders.errors import is_out_of_memory
from gpuprof_nb._model.metrics import ALLOCATED, Series
from gpuprof_nb._model.records import Site
from tests import made_up
from tests.helpers import here
from tests.made_up import MS, MadeUp

CELL = """
    %%gpuprof -o profile --no-live
    def make(size):
        return torch.empty(size, dtype=torch.uint8)
    del earlier
    kept = make(3_000_000)
    for size in (1_000_000, 5_000_000, 2_000_000):
        passing = torch.empty(size, dtype=torch.uint8)
        del passing
    after = make(4_000_000)
"""


def highest(notebook, metric, profile="profile"):
    samples = notebook.rows(f"{profile}.samples", "metric", "value")
    return max(value for name, value in samples if name == metric)


def test_the_peak_has_the_lines_of_what_was_alive_then_in_the_table_the_result_and_the_file(notebook):
    notebook.run("earlier = torch.empty(9_000_000)")
    shown = notebook.run(CELL).displays[-1]
    notebook.run("profile.save('peak.gpuprof'); loaded = gp.load('peak.gpuprof')")
    for profile in ("profile", "loaded"):
        assert notebook.rows(f"{profile}.peak_memory()", "device", "kind", "line", "bytes") == [
            ("cpu", "tensor", 7, 5_000_000),
            ("cpu", "tensor", 3, 3_000_000),
        ]
        assert highest(notebook, "device.allocated", profile) == 8_000_000
    assert dict(notebook.rows("profile.peak_memory(True)", "line", "bytes")) == {7: 5e6, 3: 3e6, 5: 3e6}
    assert notebook.get("profile.stacks['function'][profile.peak_memory()['stack'][1]]") == "make"
    for text in shown.values():
        assert "Peak memory on cpu: 8 MB allocated" in text and "passing = torch.empty(size" in text


def test_a_line_that_calls_a_library_says_which_of_its_functions_allocated(notebook):
    notebook.run("""
        model, batch = nn.Sequential(nn.Linear(1, 300), nn.ReLU()), torch.ones(100, 1)
        with gp.Session(metrics="none") as session:
            kept = model(batch), model[0](batch), model[0](batch), torch.empty(30_000)
    """)
    assert notebook.rows("session.profile.peak_memory()", "bytes", "within") == [
        (480_000, "Linear.forward 50%, relu 25%")
    ]


def test_a_session_inside_another_has_its_own_peak(notebook):
    notebook.run("""
        with gp.Session(metrics="none") as outer:
            torch.empty(9000, dtype=torch.uint8)
            kept = torch.empty(100, dtype=torch.uint8)
            with gp.Session(metrics="none") as inner:
                torch.empty(500, dtype=torch.uint8)
            with gp.Session(metrics="none") as idle:
                pass
        with gp.Session(backends="host") as unwatched:
            torch.empty(500)
    """)
    assert notebook.rows("outer.profile.peak_memory()", "line", "bytes") == [(2, 9000)]
    assert notebook.rows("inner.profile.peak_memory()", "line", "bytes") == [(5, 500), (3, 100)]
    assert notebook.get("[len(one.profile.peak_memory()) for one in (idle, unwatched)]") == [0, 0]
    assert notebook.get("len(outer.profile.samples)") == 0


def test_the_peak_of_a_training_step_is_torch_profilers_own_which_sees_no_difference(notebook):
    notebook.run("""
        def events():
            model = nn.Sequential(nn.Linear(300, 200), nn.ReLU(), nn.Linear(200, 1))
            with torch.profiler.profile(profile_memory=True) as own:
                model(torch.ones(64, 300)).sum().backward()
                model.zero_grad()
            return [one.nbytes() for one in own.profiler.kineto_results.events() if one.name() == "[memory]"]
        plain = events()
        with gp.Session(metrics="none") as session:
            watched = events()
    """)
    plain, parameters = notebook.get("plain"), 4 * (301 * 200 + 201)
    assert notebook.get("watched") == plain
    assert (
        notebook.get("int(session.profile.peak_memory()['bytes'].sum())")
        == max(np.cumsum(plain)) + parameters
    )


def build_cuda_allocator(folder):
    torch, library = Path(find_spec("torch").origin).parent, folder / "libc10_cuda.so"
    flags = ["-std=c++20", "-shared", "-fPIC", f"-I{torch}/include", f"-L{torch}/lib", "-lc10"]
    subprocess.run(["g++", Path(__file__).with_name("cuda_allocator.cpp"), *flags, "-o", library], check=True)
    return library


@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
def test_on_cuda_the_peak_has_earlier_and_reserved_memory_and_the_line_of_the_backward_pass(
    notebook, tmp_path
):
    library = build_cuda_allocator(tmp_path)
    notebook.run(f"""
        import ctypes
        report = ctypes.CDLL({str(library)!r}).report
        report.argtypes = [ctypes.c_long] * 4 + [ctypes.c_int]
        # On a GPU, this function of autograd's allocates the first gradient on the caller's thread.
        exec(compile("def _make_grads(): report(4, 8, 1508, 4000, 0)", "/site-packages/autograd.py", "exec"))
    """)
    shown = notebook.run("""
        %%gpuprof -o profile --no-live
        report(1, -100, 1000, 2000, 0)
        report(2, 470, 1470, 2000, 0)
        report(3, 30, 1500, 4000, 1)
        _make_grads()
        report(5, 692, 2200, 4000, 1)
        report(2, -470, 1730, 4000, 1)
    """).displays[-1]["text/plain"]
    assert notebook.rows("profile.peak_memory()", "device", "kind", "line", "bytes") == [
        ("cuda:1", "earlier", "", 1000),
        ("cuda:1", "tensor", 5, 700),
        ("cuda:1", "tensor", 3, 470),
        ("cuda:1", "tensor", "", 30),
        ("cuda:1", "cached", "", 1800),
    ]
    assert [highest(notebook, f"device.{name}") for name in ("allocated", "reserved")] == [2200, 4000]
    assert "device.reserved" in shown
    sections = "gp._views.result.memory.sections(profile._recording)"
    assert notebook.get(f"{sections}[0].title").startswith(
        "Peak memory on cuda:1: 2.2 kB allocated of 4 kB reserved"
    )


def test_opencl_gives_the_same_table(device):
    import pyopencl as cl

    context = cl.Context([device])
    with gp.Session(metrics="none", backends="opencl") as session:
        kept, line = cl.Buffer(context, 1, 3000), here()
        for size in (1000, 5000, 2000):
            cl.Buffer(context, 1, size).release()
    peak = session.profile.peak_memory()
    assert peak[["kind", "line", "bytes"]].values.tolist() == [
        ["buffer", line + 2, 5000],
        ["buffer", line, kept.size],
    ]
    assert session.profile.stacks["line"][peak["stack"]].tolist() == [line + 2, line]


def test_after_an_out_of_memory_error_the_result_has_both_and_the_error_is_unchanged(notebook):
    notebook.run("""
        cache = {"secret": torch.empty(7000, dtype=torch.uint8)}
        def train():
            batch = torch.empty(5000, dtype=torch.uint8)
            torch.empty(2**60, dtype=torch.uint8)
    """)
    plain = notebook.attempt("train()")
    notebook.attempt("1 / 0")
    reply = notebook.attempt("%%gpuprof -o profile --no-live\ngc.collect(); train()")
    assert [reply.content[key] for key in ("ename", "evalue")] == ["RuntimeError", plain.content["evalue"]]
    assert len(reply.content["traceback"]) == len(plain.content["traceback"])
    for text in reply.displays[-1].values():
        assert "Out of memory. Held after the error: 12 kB on cpu" in text and "secret" in text
        assert "last traceback, train(): batch" in text and "Peak memory on cpu: 5 kB" in text
    assert "secret" not in notebook.get("repr(gp.Profile(profile._for_file(True)))")
    notebook.run("traceback.clear_frames(sys.last_traceback)")
    assert notebook.held() == {"cache['secret']": 7000}
    other = notebook.attempt("%%gpuprof --no-live\nraise RuntimeError('out of luck')")
    assert "Out of memory" not in other.displays[-1]["text/plain"]


def test_a_session_in_a_script_names_the_variables_of_the_function_that_failed(notebook):
    notebook.run("""
        def main():
            mine = torch.empty(5000, dtype=torch.uint8)
            with session:
                raise torch.OutOfMemoryError("no room")
        session = gp.Session(metrics="none")
        try:
            main()
        except torch.OutOfMemoryError:
            pass
    """)
    assert "main(): mine" in notebook.get("repr(session.profile)")


def because_of(cause):
    error = ValueError("the step failed")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (type("OutOfMemoryError", (MemoryError,), {})("as CuPy's"), True),
        (RuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 4398046511104 bytes."), True),
        (RuntimeError("CUDA error: out of memory"), True),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"), True),
        (because_of(MemoryError()), True),
        (because_of(KeyError()), False),
        (RuntimeError("CUDA error: an illegal memory access was encountered"), False),
        (ValueError("CUDA out of memory"), False),
    ],
)
def test_which_errors_are_out_of_memory(error, expected):
    assert is_out_of_memory(error) == expected


def test_which_of_pyopencls_errors_are_out_of_memory():
    import pyopencl as cl

    kinds = ((cl.MemoryError, -4), (cl.RuntimeError, -6), (cl.LogicError, -30))
    errors = [kind(cl._cl._ErrorRecord(msg="", code=code, routine="create_buffer")) for kind, code in kinds]
    assert list(map(is_out_of_memory, errors)) == [True, True, False]


@pytest.mark.parametrize(("steps", "found"), [("train", [7]), ("generate", []), (None, [])])
def test_pytorchs_memory_is_found_to_grow_only_over_the_steps_of_a_loop(steps, found, monkeypatch):
    monkeypatch.setattr(made_up, "METRICS", [ALLOCATED])
    made, ends = MadeUp(), np.arange(1, 31) * 10 * MS
    tensors, cached = (
        Site(1, *place, kind=kind, device="cpu")
        for kind, place in (("tensor", ("cell.py", 7)), ("cached", (None, None)))
    )
    for end in ends.tolist():
        made.batch.allocations.add(made.catalog.sites.code(tensors), end, 10**6)
        made.batch.allocations.add(made.catalog.sites.code(cached), end, 10**7)
        if steps:
            made.step(end - 10 * MS, end, steps)
    made.store.describe(Series("cpu", ALLOCATED, 10 * MS))
    made.store.add_samples("cpu", ALLOCATED.name, ends, ends / 10)
    assert made.profile(300 * MS).findings().query("kind == 'growing memory'")["line"].tolist() == found


def test_ranks_that_share_a_device_each_have_their_own_peak(notebook):
    notebook.run("""
        import os
        from unittest import mock
        os.mkdir("ranks")
        for rank, size in enumerate((3000, 2000)):
            with mock.patch.dict(os.environ, RANK=str(rank), WORLD_SIZE="2"):
                with gp.Session(metrics="device.allocated", save=f"ranks/rank{rank}.gpuprof"):
                    kept = torch.empty(size, dtype=torch.uint8)
        job = gp.load("ranks")
    """)
    expected = {"rank 0/cpu": 3000, "rank 1/cpu": 2000}
    assert dict(notebook.rows("job.peak_memory()", "device", "bytes")) == expected
    assert dict(notebook.rows("job.samples", "device", "value")) == expected


def test_small_tensors_are_all_followed_while_memory_rises_and_large_ones_always(notebook):
    notebook.run("""
        def churn(count):
            for _ in range(count):
                torch.empty(1000, dtype=torch.uint8)
        with gp.Session(metrics="none") as rising:
            kept = [churn(100) or torch.empty(10, dtype=torch.uint8) for _ in range(200)]
        with gp.Session(metrics="none") as steady:
            churn(20_000)
            torch.empty(64_000, dtype=torch.uint8)
    """)
    assert notebook.rows("rising.profile.peak_memory()", "line", "bytes") == [(5, 1990), (3, 1000)]
    assert notebook.get("'small_tensors_sampled' in rising.profile.stats") is False
    assert notebook.rows("steady.profile.peak_memory()", "line", "bytes") == [(8, 64_000)]
