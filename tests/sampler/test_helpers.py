"""Our processes are none of the user's: no wait sees them, and they end with their owner."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
from io import FileIO

import psutil
import pytest

from gpuprof_nb._capture import spawning, subprocesses
from tests.faults.leftovers import has_ended
from tests.helpers import assert_clean, eventually, python

clones = pytest.mark.skipif(not spawning._CAN_CLONE, reason="needs Linux with glibc")
PRELUDE = """
import ctypes, os, signal, sys, threading, time, psutil, gpuprof_nb as gp
from gpuprof_nb._capture import spawning, subprocesses
from gpuprof_nb._sampler import process

def waitable():
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True

def sampled(session):
    while "host.cpu" not in set(session.profile.samples["metric"]):
        assert not session.profile.notes, session.profile.notes
        time.sleep(0.02)
"""
HOLD_THE_GIL = "import ctypes; print(flush=True); ctypes.PyDLL(None).sleep(600)"


def printed(script):
    return python(PRELUDE + textwrap.dedent(script))


@clones
def test_no_wait_handler_or_listing_sees_any_process_of_ours():
    script = """
        signals, started = [], []
        signal.signal(signal.SIGCHLD, lambda *_: signals.append(1))
        sys.addaudithook(lambda name, _: name in ("subprocess.Popen", "os.system") and started.append(name))
        with gp.Session() as session:
            sampled(session)
            during = waitable(), psutil.Process().children(recursive=True)
        gp.devices(), gp.metrics(), session.profile.roofline()
        subprocesses.run("pass", 60)
        after = waitable(), psutil.Process().children(recursive=True)
        process.shut_down()
        print(during, after, signals, started, sum(os.times()[2:4]))
    """
    assert printed(script) == "(False, []) (False, []) [] [] 0.0"


@clones
def test_a_thread_that_is_already_waiting_gets_only_the_users_child():
    script = """
        child, reaped = os.posix_spawnp("sleep", ["sleep", "600"], os.environ), []
        def reap():
            try:
                while True:
                    reaped.append(os.wait()[0])
            except ChildProcessError:
                pass
        (thread := threading.Thread(target=reap)).start()
        with gp.Session(backends="host") as session:
            code = subprocesses.run("sys.exit(3)", 60).exit_code
            os.kill(child, 9)
            thread.join()
        print(reaped == [child], code)
    """
    assert printed(script) == "True 3"


@pytest.mark.parametrize(
    "setting",
    [
        "signal.signal(signal.SIGCHLD, signal.SIG_IGN)",
        "spawning._CAN_CLONE = False",
        "spawning._CAN_CLONE = False; signal.signal(signal.SIGCHLD, signal.SIG_IGN)",
        "os.close(0)",
        pytest.param("ctypes.CDLL(None).prctl(36, ctypes.c_ulong(1))", marks=clones, id="subreaper"),
    ],
)
def test_helpers_work_and_are_no_children_whatever_the_process_has_set(setting):
    script = f"""
        {setting}
        helper = subprocesses.PipedHelper("input()")
        done = subprocesses.run("print(input()); sys.exit('bad')", 60, "given")
        print(tuple(done), helper.wait(0), waitable(), psutil.Process().children())
    """
    assert printed(script) == "(1, 'given\\n', 'exit code 1: bad') None False []"


@clones
def test_a_subreaper_stays_one():
    script = """
        prctl, flag = ctypes.CDLL(None).prctl, ctypes.c_int()
        prctl(36, ctypes.c_ulong(1))
        subprocesses.run("pass", 60)
        prctl(37, ctypes.byref(flag))
        print(flag.value)
    """
    assert printed(script) == "1"


@clones
def test_the_first_process_of_a_container_neither_waits_for_ours_nor_counts_them():
    container = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if not shutil.which("unshare") or subprocess.run([*container, "true"], capture_output=True).returncode:
        pytest.skip("needs a PID namespace")
    script = """
        from gpuprof_nb._backends.host.descendants import descendants_of
        signals = []
        signal.signal(signal.SIGCHLD, lambda *_: signals.append(1))
        with gp.Session(backends="host") as session:
            sampled(session)
            subprocesses.run("import time\\nwhile time.process_time() < 0.1: pass", 60)
            print(os.getpid(), waitable(), descendants_of(1).pids)
        process.shut_down()
        while psutil.Process().children():
            time.sleep(0.01)
        print(signals, sum(os.times()[2:4]))
    """
    command = [*container, sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert_clean(done)
    assert done.stdout.splitlines() == ["1 False []", "[] 0.0"]


@pytest.mark.parametrize("ending", ["os.kill(os.getpid(), 9)", "os.execvp('cat', ['cat'])"])
def test_a_hung_helper_ends_with_its_owner_though_a_fork_has_all_its_files(ending):
    script = f"""
        helper = subprocesses.PipedHelper({HOLD_THE_GIL!r})
        helper.output.read(1)
        print(helper.pid, psutil.Process(helper.pid).ppid(), flush=True)
        if ctypes.PyDLL(None).fork() == 0:  # as C code does, with none of Python's hooks
            os.read(0, 1)
            os._exit(0)
        {ending}
    """
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        helper, supervisor = map(int, owner.stdout.readline().split())
        eventually(lambda: has_ended(helper) and has_ended(supervisor))


def test_killing_a_helper_ends_what_it_started():
    helper = subprocesses.PipedHelper(
        "import subprocess; print(subprocess.Popen(['sleep', '600']).pid, flush=True); input()"
    )
    below = int(helper.output.readline())
    helper.kill()
    assert helper.wait(0) == -signal.SIGKILL
    eventually(lambda: has_ended(below))


@clones
def test_a_helper_ends_with_its_supervisor():
    helper = subprocesses.PipedHelper(HOLD_THE_GIL)
    helper.output.read(1)
    psutil.Process(helper.pid).parent().kill()
    assert helper.wait(30) == -signal.SIGKILL
    eventually(lambda: has_ended(helper.pid))


def test_a_helper_holds_none_of_the_users_files_and_blocks_no_signal():
    reading, writing = os.pipe()
    os.set_inheritable(writing, True)
    helper = subprocesses.PipedHelper(HOLD_THE_GIL)
    os.close(writing)
    with FileIO(reading) as pipe:
        os.set_blocking(reading, False)
        eventually(lambda: pipe.read(1) == b"")
    os.kill(helper.pid, signal.SIGTERM)
    assert helper.wait(30) == -signal.SIGTERM


def test_a_helper_runs_this_copy_of_the_package(tmp_path, monkeypatch):
    (tmp_path / "gpuprof_nb").mkdir()
    (tmp_path / "gpuprof_nb/__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    done = subprocesses.run("import gpuprof_nb; print(gpuprof_nb.__file__)", 60)
    assert done.output.strip() == sys.modules["gpuprof_nb"].__file__
