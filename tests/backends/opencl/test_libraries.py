"""Real libraries, each with its own way to OpenCL, on each runtime."""

import json
import re
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec

import pytest

from tests.backends.opencl.runtimes import HERE, RUNTIMES, compile_c, only

# Each function works on one line, and gives a result.
LIBRARIES = """
import ctypes, json, sys, warnings
import numpy as np
warnings.simplefilter("ignore")
image = np.arange(64 * 64, dtype=np.float32).reshape(64, 64)

def with_pyopencl(state=[]):
    import pyopencl as cl, pyopencl.array as cla
    state[:] = state or [context := cl.create_some_context(False), cl.CommandQueue(context)]
    return (cla.to_device(state[1], image) * 2 + 1).get().sum()

def with_pyclesperanto():
    import pyclesperanto as cle
    return np.asarray(cle.add_image_and_scalar(cle.absolute(cle.push(image)), scalar=1)).sum()

def with_opencv():
    import cv2
    return cv2.sqrt(cv2.add(cv2.UMat(image), cv2.UMat(image))).get().sum()

def with_tinygrad():
    from tinygrad import Tensor
    return ((Tensor(image) * 2).contiguous().realize() + 1).numpy().sum()

def with_c(state=[]):
    if not state:
        state.append(ctypes.CDLL("./library.so")), state[0].set_up()
    return state[0].work(7) * 0

def with_all():
    return [float(use()) for use in USES]

USES = [with_pyopencl, with_pyclesperanto, with_opencv, with_tinygrad, with_c]
"""
PROFILED = """
import gpuprof_nb as gp
with gp.Session() as first:  # no library is loaded yet
    results = [with_all()]
results.append(with_all())
with gp.Session() as second:
    results.append(with_all())
def facts(profile):
    rows = profile.commands[["name", "kind", "line", "duration_ns"]].astype(object).values.tolist()
    devices = profile.commands["device"].nunique()
    return dict(commands=rows, partial=profile.stats.get("partial"), notes=profile.notes, devices=devices)
told = [facts(first.profile), facts(second.profile)]
print(json.dumps([results, told]))
"""
LINES = [number for number, line in enumerate(LIBRARIES.splitlines(), 1) if line.startswith("    return")][:5]


@pytest.fixture(scope="session")
def c_library(tmp_path_factory):
    path = tmp_path_factory.mktemp("c") / "library.so"
    compile_c("-shared", "-fPIC", "-o", path, HERE / "library.c", "-lOpenCL")
    return path


@pytest.fixture
def run(tmp_path, c_library):
    def run(script, runtime, **more):
        (tmp_path / "script.py").write_text(script)
        (tmp_path / "library.so").write_bytes(c_library.read_bytes())
        environment = only(runtime, tmp_path) | {"CACHELEVEL": "0"} | more
        done = subprocess.run(
            [sys.executable, "script.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr[-3000:]
        return json.loads(done.stdout.splitlines()[-1])

    return run


def traced_by_pocl(path):
    """The names of the kernels that PoCL itself saw complete."""
    ended = (
        line for line in path.read_text().splitlines() if "ndrange_kernel" in line and "complete" in line
    )
    return Counter(re.search(r"name=(\w+)", line)[1] for line in ended)


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_every_librarys_kernels_are_seen_with_their_lines(run, runtime, tmp_path):
    for name in ("pyclesperanto", "cv2", "tinygrad"):
        if not find_spec(name):
            pytest.skip("needs the `dev` extra")
    results, told = run(LIBRARIES + PROFILED, runtime)
    assert results[0] == results[1] == results[2]
    for profile in told:
        assert (profile["partial"], profile["notes"], profile["devices"]) == (None, [], 1)
        assert all(isinstance(duration, int) for *_, duration in profile["commands"])
        kernels = Counter(line for _, kind, line, _ in profile["commands"] if kind == "kernel")
        assert kernels == dict(zip(LINES, [2, 2, 2, 2, 7], strict=True))
    if runtime != "intel":
        log = tmp_path / "pocl.log"
        plain = run(f"{LIBRARIES}print(with_all())", runtime, POCL_TRACING="text", POCL_TRACING_OPT=str(log))
        assert plain == results[0]
        for profile in told:
            assert Counter(
                name for name, kind, *_ in profile["commands"] if kind == "kernel"
            ) == traced_by_pocl(log)


IN_C = """
import ctypes, json, time, gpuprof_nb as gp
library = ctypes.CDLL("./library.so")
library.set_up()
library.new_queue.restype = ctypes.c_void_p
older = ctypes.c_void_p(library.new_queue(False))
with gp.Session() as session:
    {}
profile, commands = session.profile, session.profile.commands.dropna(subset="end_ns")
print(json.dumps([commands["name"].tolist(), int(commands["line"].count()), profile.notes, repr(profile)]))
"""


def test_the_markers_and_barriers_of_opencl_1_1(run):
    names, lines, notes, _ = run(IN_C.format("library.work_as_in_opencl_1_1(older)"), "intel")
    assert (names, lines, notes) == (["marker", "barrier", "barrier"], 3, [])


def test_an_older_queue_that_cannot_be_fenced_gives_na_with_the_cure(run):
    script = IN_C.format("library.work_as_in_opencl_1_1(older)")
    names, _, notes, shown = run(
        script.replace("with gp", "library.remove_barriers_with_wait_lists()\nwith gp"), "intel"
    )
    assert names == [] and "3 commands" in shown and "Make it with PROFILING_ENABLE" in notes[0]


def test_a_queue_from_an_extension_is_not_taken_for_an_earlier_one(run):
    body = "library.drop_queue(ctypes.c_void_p(library.new_queue(False)))"
    body += "; assert all(library.extensions_queue_has_times() for _ in range(8))"
    assert run(IN_C.format(body), "pocl 7")[0] == ["marker"] * 8


def test_a_thread_that_python_does_not_know(run):
    names, lines, *_ = run(IN_C.format("library.work_on_another_thread(3)"), "pocl")
    assert (names, lines) == (["count"] * 3 + ["barrier", "copy to host"], 0)


def test_an_extension_that_enqueues_makes_the_profile_partial(run):
    body = "assert library.has_extension(b'clEnqueueMemcpyINTEL'); library.work(1); time.sleep(0.2)"
    _, _, notes, shown = run(IN_C.format(body), "intel")
    assert "clEnqueueMemcpyINTEL" in notes[0] and "partial" in shown and "Idle device" not in shown


WRAPPED = """
import json, numpy as np, gpuprof_nb as gp, ctypes
from gpuprof_nb._backends.opencl import tracer
tracer.WRAPS_PYOPENCL = True
def work(queue):
    return float((cla.to_device(queue, np.ones(9, np.float32)) + 1).get().sum())
library = ctypes.CDLL("./library.so")
with gp.Session() as first:
    import pyopencl as cl, pyopencl.array as cla
    results = [work(cl.CommandQueue(context := cl.create_some_context(False)))]
    library.set_up(), library.work(3)
older = cl.CommandQueue(context)
with gp.Session() as second:
    results.append(work(older))
timed = [session.profile.commands.dropna(subset="end_ns") for session in (first, second)]
rows = [commands[["kind", "line"]].values.tolist() for commands in timed]
print(json.dumps([results, rows, first.profile.notes, repr(first.profile)]))
"""


@pytest.mark.parametrize("runtime", ["pocl", "intel"])
def test_without_dispatch_tables_pyopencl_is_wrapped(run, runtime):
    results, rows, notes, shown = run(WRAPPED, runtime)
    assert results == [18, 18] and rows == [[["copy", 6], ["kernel", 6], ["copy", 6]]] * 2
    assert notes == ["On this system only the OpenCL calls of pyopencl are traced."] and "partial" in shown


@pytest.mark.parametrize("fault", ["EMPTY_TABLE", "BYPASSED"])
def test_a_driver_whose_hooks_are_not_reached_makes_the_profile_partial(run, tmp_path, fault):
    name = {"EMPTY_TABLE": "libdriver.so", "BYPASSED": "libOpenCL-private.so"}[fault]
    compile_c("-shared", "-fPIC", f"-D{fault}", "-o", tmp_path / name, HERE / "unreached.c")
    body = f"ctypes.CDLL('./{name}'); library.work(1)"
    _, _, notes, shown = run(IN_C.format(body), "pocl")
    assert "cannot be traced" in notes[0] and "partial" in shown and "nothing lost" not in shown
