"""A crash at the end of a long C call, during which no Python thread could write the journal."""

import getpass
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import gpuprof_nb as gp
from tests.backends.opencl.conftest import edges
from tests.kernel import running_kernel

SCRIPT = """\
import ctypes, sys, time
import numpy as np, pyopencl as cl, pyopencl.array as cla
import gpuprof_nb as gp
queue = cl.CommandQueue(context := cl.Context(cl.get_platforms()[0].get_devices()[:1]))
numbers = cla.zeros(queue, 1000, np.float32) + 1
def secret_function(times):
    for _ in range(times):
        numbers + 1
    return numbers.get()
# A long C call that keeps the GIL until C has written twice, and then crashes.
watch = "until [ $(grep -ac 'native log' *.journal) -ge 2 ]; do sleep 0.1; done; kill -9 $PPID"
with gp.Session(save="run.gpuprof"):
    early = numbers * 2
    secret_function(3)
    time.sleep(float(sys.argv[1]))
    sys.setswitchinterval(100)
    secret_function(5)
    kept = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 10**6)
    cl.enqueue_marker(queue, wait_for=[gate := cl.UserEvent(context)])
    ctypes.PyDLL(None).system(watch.encode())
"""
FIXTURE = Path(__file__).parents[2] / "formats/data/version3-tail.journal"


def assert_whole(profile):
    commands = profile.commands
    assert commands["line"].tolist() == [13, 8, 8, 8, 9, *[8] * 5, 9, 19]
    assert commands["end_ns"].isna().tolist() == [False] * 11 + [True]
    assert (commands["start_ns"] >= commands["enqueued_ns"])[:-1].all()
    assert commands["file"].nunique() == commands["device"].nunique() == 1
    copies = commands.query("name == 'copy to host'")["id"].tolist()
    assert {(copy + 1, copy) for copy in copies} <= set(edges(profile))
    assert profile.samples.query("metric == 'device.buffer_bytes'")["value"].iloc[-1] == 10**6 + 8000
    assert profile.stats["partial"] and "Under way at that moment: marker (work.py line 19)." in profile.notes


@pytest.mark.parametrize("pause_s", [0, 1], ids=["before any entry of Python's", "after some"])
def test_the_work_before_the_call_is_in_the_journal(any_opencl, tmp_path, pause_s):
    (folder := tmp_path / "secret_folder").mkdir()
    (folder / "work.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, folder / "work.py", str(pause_s)], cwd=tmp_path, timeout=100)
    assert done.returncode == -signal.SIGKILL
    assert_whole(profile := gp.load(tmp_path / "run.gpuprof"))
    stacks = profile.stacks
    assert set(stacks.loc[stacks["line"].eq(8) & stacks["is_users"], "function"]) == {"secret_function"}
    assert profile.commands["stack"].notna().all()
    written = (tmp_path / "run.gpuprof.journal").read_bytes()
    assert not any(
        word.encode() in written for word in ("secret_folder", f"/{getpass.getuser()}/", sys.prefix)
    )


def test_a_journal_of_format_3_with_such_entries_opens():
    assert_whole(gp.load(FIXTURE))


CELL = """

%%gpuprof --save run.gpuprof
%%capture

%%time
def mark():
    cl.enqueue_marker(queue)
sys.setswitchinterval(100)
cl.enqueue_marker(queue)
mark()
ctypes.PyDLL(None).system(b"until grep -aq 'native log' *.journal; do sleep .1; done; cp *.journal a.copy")
sys.setswitchinterval(0.005)
"""
SET_UP = """%load_ext gpuprof_nb
import ctypes, sys, pyopencl as cl
queue = cl.CommandQueue(cl.Context(cl.get_platforms()[0].get_devices()[:1]))
"""


def test_its_lines_count_as_in_the_editor_under_stacked_magics(any_opencl, tmp_path):
    with running_kernel(tmp_path) as kernel:
        kernel.run(SET_UP).raise_on_error()
        kernel.run(CELL).raise_on_error()
    crashed, whole = (gp.load(tmp_path / name) for name in ("a.copy", "run.gpuprof"))
    assert crashed.commands["line"].tolist() == whole.commands["line"].tolist() == [10, 8]
    assert set(crashed.by_line().query("line in (8, 10)")["source"]) == {"In[2]"}
