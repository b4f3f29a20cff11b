"""Profiled cells in a row, in a real kernel. The `leaks` benchmark runs 500, and weighs them."""

from ast import literal_eval

import pytest

from tests.helpers import eventually
from tests.kernel import running_kernel

SET_UP = """%load_ext gpuprof_nb
import sys, time, warnings; sys.path.append({root!r})
warnings.simplefilter("ignore")
import gpuprof_nb as gp
from gpuprof_nb._api import history
from gpuprof_nb._views.live import output
from tests.faults import census
from tests.faults.work import Work, build
history.entries._most = output._interactive._most = 2
work = Work(build())"""
# Long enough for a live update.
CELL = """%%gpuprof -o p --save run.gpuprof
with gp.region("step"):
    work.launch(5).wait()
time.sleep(0.11)"""


@pytest.fixture(scope="module")
def kernel(any_opencl, tmp_path_factory, pytestconfig):
    with running_kernel(tmp_path_factory.mktemp("leaks")) as kernel:
        kernel.run(SET_UP.format(root=str(pytestconfig.rootpath))).raise_on_error()
        yield kernel


def growth(kernel, what, before):
    now = literal_eval(kernel.run(f"print(census.{what}())").raise_on_error().printed)
    return {key: count - before.get(key, 0) for key, count in now.items() if count > before.get(key, 0)}


def assert_flat(kernel, cells=10, recorded=()):
    for _ in range(3):
        kernel.run(CELL).raise_on_error()
    objects, resources = (growth(kernel, what, {}) for what in ("objects", "resources"))
    for _ in range(cells):
        kernel.run(CELL).raise_on_error()
    # A running session has a few objects in passing; a leak is one a cell at least.
    grown = growth(kernel, "objects", objects)
    assert {kind: more for kind, more in grown.items() if more >= cells and kind not in recorded} == {}
    # ipykernel has a socket for each thread that has sent a message, and closes dead ones' every 10 s.
    eventually(lambda: growth(kernel, "resources", resources) == {})
    assert kernel.value("work.is_right(), p.notes") == "(True, [])"


def test_cells_in_a_row_leave_objects_threads_and_descriptors_flat(kernel):
    assert_flat(kernel)


def test_so_they_do_inside_a_session_that_goes_on(kernel):
    """It keeps the pipeline, while each cell starts a tracer and a sampler's client of its own."""
    kernel.run("outer = gp.Session(backends='host', metrics='none').start()").raise_on_error()
    assert_flat(kernel, recorded=("Frame", "Place", "Span", "_Node"))  # the stacks that it samples
    kernel.run("outer.stop();").raise_on_error()
