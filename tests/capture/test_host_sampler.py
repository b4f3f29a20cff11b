import asyncio
import ctypes
import os
import platform
import sys
import threading
import time
from pathlib import Path

import pytest

import gpuprof_nb as gp
from gpuprof_nb._capture import host_sampler
from gpuprof_nb._model.tables import rows_of
from gpuprof_nb._native.sources import FLAGS, FOLDER
from tests.backends.nvidia.building import require_tools, run
from tests.helpers import here

pytestmark = pytest.mark.alone

CHURN = Path(__file__).with_name("churn.py")
linux = pytest.mark.skipif(sys.platform != "linux", reason="it uses Linux's C library")


def sampled(work, thread=None):
    """The distinct stacks of a thread's samples, each as its frames' function, line and call."""
    with gp.Session(metrics="none") as session:
        work()
    profile = session.profile
    frames = rows_of(profile.stacks[["parent", "function", "line", "call"]])
    samples, stacks = profile.host_samples, []
    for code in samples.loc[
        samples["thread"] == (thread or threading.current_thread()).ident, "stack"
    ].unique():
        stacks.append([])
        while code is not None:
            code, function, *rest = frames[code]
            stacks[-1].insert(0, (function.rpartition(".")[2], *rest))
    return stacks


@linux
def test_a_c_call_that_holds_the_gil_is_seen():
    library, lines = ctypes.PyDLL(None), []

    def work():
        lines.append(here()), library.usleep(200_000)

    innermost = [stack[-1] for stack in sampled(work)]
    assert ("work", lines[0], "library.usleep") in innermost


def test_tasks_and_generators_have_their_callers():
    def numbers():
        yield time.sleep(0.2)

    async def task():
        await asyncio.sleep(0)
        return list(numbers())

    def work():
        asyncio.run(task())

    (stack,) = (stack for stack in sampled(work) if stack[-1][2] == "time.sleep")
    calls = [(function, call) for function, _, call in stack if call]
    assert calls[-3:] == [("work", "asyncio.run"), ("task", "list"), ("numbers", "time.sleep")]


def test_a_deep_recursion_is_whole():
    def deep(depth):
        return deep(depth - 1) if depth else time.sleep(0.2)

    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + 1000)
    try:
        (stack,) = (stack for stack in sampled(lambda: deep(1000)) if stack[-1][2] == "time.sleep")
    finally:
        sys.setrecursionlimit(limit)
    assert [function for function, *_ in stack].count("deep") == 1001


def test_a_thread_that_wakes_is_seen_at_each_place():
    def waits():
        time.sleep(0.15)
        threading.Event().wait(0.15)

    thread = threading.Thread(target=waits)
    calls = {stack[-1][2] for stack in sampled(lambda: (thread.start(), thread.join()), thread)}
    assert {"time.sleep", "waiter.acquire"} <= calls


def test_samples_are_of_the_program_and_of_its_own_session(tmp_path):
    def earlier():
        time.sleep(0.1)

    with gp.Session(save=tmp_path / "run.gpuprof") as outer:
        ours = {thread.ident for thread in threading.enumerate() if thread.name.startswith("gpuprof")}
        earlier()
        with gp.Session() as inner:
            time.sleep(0.1)
    for profile, has_earlier in ((outer.profile, True), (inner.profile, False)):
        samples = profile.host_samples
        assert profile.stacks["function"].str.endswith("earlier").any() == has_earlier
        assert samples["time_ns"].between(0, profile.stats["duration_ns"]).all()
        assert len(samples) and ours and not samples["thread"].isin(ours).any()


def test_too_many_frames_get_a_note_and_a_later_session_starts_afresh(monkeypatch):
    def deep(depth):
        return deep(depth - 1) if depth else time.sleep(0.1)

    monkeypatch.setattr(host_sampler, "MOST_FRAMES", 500)
    with gp.Session(metrics="none") as outer:
        deep(600)
        assert any(stack[-1][2] == "time.sleep" for stack in sampled(lambda: deep(1)))
    assert any("samples with new ones are left out" in note for note in outer.profile.notes)


@linux
def test_where_the_system_refuses_there_is_a_note_and_the_rest_works(tmp_path):
    require_tools()
    (source := tmp_path / "refuse.c").write_text("long process_vm_readv(void) { return -1; }")
    run("gcc", "-shared", "-fPIC", "-o", library := tmp_path / "refuse.so", source)
    code = (
        "import gpuprof_nb as gp\n"
        "with gp.Session() as session: gp.progress('step')\n"
        "own = session.profile\n"
        "print(len(own.marks), len(own.host_samples), 'host_sampling' in own.stats, own.notes)"
    )
    printed = run(sys.executable, "-c", code, env=os.environ | {"LD_PRELOAD": str(library)})
    assert printed.startswith("1 0 False") and "allow the process_vm_readv call" in printed


@linux
@pytest.mark.parametrize(("sanitizers", "runtime"), [("address,undefined", "asan"), ("thread", "tsan")])
def test_threads_and_code_come_and_go_under_the_sanitizers(tmp_path, sanitizers, runtime):
    require_tools()
    checked = [f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all", "-g", "-O1"]
    run("gcc", *FLAGS, *checked, "-shared", "-o", library := tmp_path / "core.so", *FOLDER.glob("core/*.c"))
    settings = (
        f"LD_PRELOAD={run('gcc', f'-print-file-name=lib{runtime}.so').strip()}",
        f"PYTHONPATH={FOLDER.parents[1]}",
        *("PYTHONMALLOC=malloc", "ASAN_OPTIONS=detect_leaks=0", "TSAN_OPTIONS=report_thread_leaks=0"),
    )
    # Older sanitizers cannot cope with how widely newer kernels randomise addresses.
    printed = run("setarch", platform.machine(), "-R", "env", *settings, sys.executable, CHURN, "1", library)
    assert int(printed.split()[0]) > 0
