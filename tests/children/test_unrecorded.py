"""Work that is not in the profile gets a note, and no idle time is claimed."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import gpuprof_nb as gp
from gpuprof_nb._processes.children import unrecorded
from gpuprof_nb._processes.children.folder import Outbox
from gpuprof_nb._session.children import hook
from gpuprof_nb._session.joined import JoinedRunning
from tests.children.work import assert_whole, launch, launched, python
from tests.helpers import eventually

pytestmark = [
    pytest.mark.usefixtures("any_opencl"),
    pytest.mark.skipif(sys.platform != "linux", reason="reads /proc"),
]
SPIN = "while :; do :; done"


def session():
    return gp.Session(backends="opencl")


def noticed(command, **options):
    """The profile of a program that is busy until it has been noticed."""
    with session() as running, subprocess.Popen(command, **options) as child:
        try:
            launch()
            eventually(lambda: any("not recorded" in note for note in running.profile.notes))
        finally:
            child.kill()
    return running.profile


def assert_unrecorded(profile, reason):
    assert profile.stats["partial"] == ["some child processes were not recorded"]
    assert any("of CPU time, and that work is not recorded" in n and reason in n for n in profile.notes)
    assert profile.by_line()["idle_ns"].isna().all()
    assert "worker" not in profile.commands


def test_a_program_that_is_not_python():
    assert_unrecorded(noticed(["sh", "-c", SPIN]), "Only Python programs")


def test_a_python_that_becomes_another_program():
    assert_unrecorded(noticed(python(f"os.execvp('sh', ['sh', '-c', {SPIN!r}])")), "Only Python programs")


@pytest.mark.parametrize(
    ("flags", "variables"), [(["-I"], None), ([], {})], ids=["isolated", "own variables"]
)
def test_a_python_that_does_not_hear_of_the_profile(flags, variables):
    assert_unrecorded(noticed(python("burn(60)", *flags), env=variables), "A child needs this package")


def test_an_environment_without_the_package(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    profile = noticed([tmp_path / "bin/python", "-c", "while True: pass"])
    assert_unrecorded(profile, "A child needs this package")


def test_a_child_whose_recording_cannot_start():
    profile = noticed(python("sys.modules['pyarrow'] = None; launch(); burn(60)"))
    assert profile.stats["partial"] == ["some child processes were not recorded"]


def test_an_earlier_pool_counts_only_when_it_works():
    script = """
import gpuprof_nb as gp, multiprocessing
from tests.helpers import eventually
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.apply(burn, [0.3])
    with gp.Session(backends="opencl") as idle:
        time.sleep(0.3)
    with gp.Session(backends="opencl") as busy:
        pool.apply_async(burn, [60])
        eventually(lambda: busy.profile.notes)
say(idle.profile.notes, busy.profile.stats["partial"], busy.profile.notes[0].rpartition(". ")[2])
"""
    assert subprocess.check_output(python(script), text=True) == (
        "[] ['some child processes were not recorded'] "
        "Only processes that start during the profile are recorded, so start a pool inside it.\n"
    )
    assert not JoinedRunning._watches_earlier_children  # which is why this needs a process of its own


def test_the_note_on_joblibs_earlier_workers_has_a_cure_that_works():
    script = """
import gpuprof_nb as gp, joblib
def profile(task, *arguments):
    with gp.Session(backends="opencl") as session:
        joblib.Parallel(2)([joblib.delayed(task)(*arguments)])
    return session.profile
profile(burn, 0)
[note] = profile(burn, 1).notes
exec(note.rpartition("first call ")[2].removesuffix("."))
say(launched(profile(launch)))
"""
    assert subprocess.check_output(python(script), text=True) == "{'0': 5}\n"


def test_a_compiler_does_not_count():
    assert all(
        map(unrecorded._TOOLS.fullmatch, ["ld", "x86_64-linux-gnu-ld", "cc1plus", "nvidia-smi", "ptxas"])
    )
    assert not any(map(unrecorded._TOOLS.fullmatch, ["build", "nbody", "python3", "gas-sim"]))


def test_a_child_that_is_killed_before_it_reports(start):
    with session() as running:
        child = start("import pyopencl; say(); input()")
        child.stdout.readline()
        child.kill()
        child.wait()
    assert running.profile.stats["partial"] == ["a child process was cut short"]
    assert running.profile.notes[0].startswith(f"Child process {child.pid} was killed, or crashed, before")


# Each stalls at one point of a child's start, with OpenCL loaded and CPU time used, until it is terminated.
STALL = """
import ctypes, threading
threading.Thread(target=time.sleep, args=[60], daemon=True).start()  # as a BLAS has, to take the signal
def stall():
    ctypes.CDLL("libOpenCL.so.1"), burn(1.3), say(), input()  # its maps are read each second
"""
STARTS = {
    "in the library's import": """
def stall_once(event, details):
    if event == "import" and details[0].startswith("pyopencl.") and not hasattr(stall, "is_done"):
        stall.is_done = True
        stall()
sys.addaudithook(stall_once)
""",
    "in our import": """
sys.addaudithook(lambda event, details: event == "import" and details[0] == "gpuprof_nb" and stall())
""",
    "after its first message": """
from gpuprof_nb._processes.children.folder import Outbox
def send(*arguments, original=Outbox.send):
    Outbox.send = original
    original(*arguments), stall()
Outbox.send = send
""",
}


@pytest.mark.parametrize("moment", STARTS)
def test_a_child_that_is_terminated_as_it_starts_has_lost_nothing(start, moment):
    with session() as running:
        child = start(f"{STALL}{STARTS[moment]}import pyopencl; say('went on')")
        assert child.stdout.readline() == "\n"
        child.terminate()
        with suppress(BrokenPipeError):
            os.write(child.stdin.fileno(), b"\n")
        assert (child.wait(), child.stdout.read()) == (-signal.SIGTERM, "")
    assert_whole(running.profile)


def test_nor_has_one_that_is_terminated_inside_an_import(start):
    with session() as running:
        child = start("import _imp, pyopencl; _imp.acquire_lock(); say(); burn(60)")
        child.stdout.readline()
        child.terminate()
        assert child.wait() == -signal.SIGTERM
    assert_whole(running.profile)


def test_a_child_whose_known_library_fails_to_import_is_still_watched(tmp_path):
    (tmp_path / "warp.py").write_text("raise ImportError")
    code = "import ctypes\ntry: import warp\nexcept ImportError: ctypes.CDLL('libOpenCL.so.1'), burn(60)"
    assert_unrecorded(noticed(python(code), cwd=tmp_path), "only once it imports a device library")


@pytest.mark.parametrize(
    ("send", "told"),
    [
        (lambda folder: (folder / "rubbish").write_bytes(b"\x80\x04."), "something that is no message"),
        (lambda folder: (folder / f"{os.getpid()}-0000000a.0").write_text("rubbish"), "checksum is wrong"),
        (lambda folder: os.mkfifo(folder / f"{os.getpid()}-0000000a.0"), "it is no file"),
        (lambda folder: Outbox(folder).send({"name": "x", "origin_ns": "soon"}), "could not be read"),
        (lambda folder: Outbox(folder).send({"name": "x", "origin_ns": 1}, b"rubbish"), "could not be read"),
    ],
    ids=["stray file", "no checksum", "pipe", "bad facts", "bad batch"],
)
def test_rubbish_is_cut_off(send, told, monkeypatch):
    monkeypatch.setattr("gpuprof_nb._api.session.IN_FLIGHT_TIMEOUT_S", 1000)  # so that a wait would show
    with session() as running:
        launch(3)
        send(Path(os.environ[hook.VARIABLE]))
    profile = running.profile
    assert (len(profile.commands), len(profile.stats["partial"])) == (3, 1)
    assert [told in note for note in profile.notes] == [True]


def test_a_flood_is_cut_off_and_the_others_go_on():
    with session() as running:
        flooder = Outbox(Path(os.environ[hook.VARIABLE]))
        while not flooder.is_closed():
            flooder.send({})
        subprocess.run(python("launch()"), check=True)
    assert launched(running.profile) == {"0": 5}
    assert running.profile.notes == [
        f"Child process {os.getpid()} was cut off, since it sent far more messages than a recording makes."
    ]


def test_without_a_temporary_folder_the_profile_goes_on(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    with session() as running:
        launch(3)
    assert len(running.profile.commands) == 3
    assert running.profile.notes[0].startswith("Child processes are not recorded")
