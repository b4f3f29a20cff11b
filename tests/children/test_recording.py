"""Children's work in their parent's profile."""

import os
import shlex
import signal
import subprocess
import sys
import time

import pytest

import gpuprof_nb as gp
from tests import helpers
from tests.children.work import IMPORT, ROOT, assert_whole, launch, launched, python
from tests.faults.leftovers import leftovers
from tests.helpers import eventually

pytestmark = [
    pytest.mark.usefixtures("any_opencl"),
    pytest.mark.skipif(sys.platform != "linux", reason="forks and signals"),
]
SCRIPT = """\
import gpuprof_nb as gp
import pyopencl
with gp.region("batch"):
    launch(7)
gp.progress("items", 3)
"""


def session(**options):
    return gp.Session(backends="opencl", **options)


def has_sent(running, count):
    return eventually(lambda: running.profile.commands["duration_ns"].count() >= count)


def test_every_way_to_start_a_pool():
    pytest.importorskip("joblib")
    command = [sys.executable, "-m", "tests.children.pools"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, timeout=170)
    helpers.assert_clean(done)
    assert done.stdout.split("\n")[:-1] == [
        *("os.fork", "fork", "spawn", "forkserver", "earlier forkserver", "joblib")
    ]


def test_a_script_below_a_shell_is_a_worker_beside_its_parent(tmp_path):
    script = tmp_path / "train.py"
    launch(1)
    with gp.Session(save=tmp_path / "run.gpuprof") as running:
        script.write_text(IMPORT + SCRIPT)
        time.sleep(0.02)  # a file's times are coarser than the clock
        launch(2)
        with gp.region("child"):
            subprocess.run(f"{shlex.join([sys.executable, str(script)])} && true", shell=True, check=True)
        launch(2)
    for profile in running.profile, gp.load(tmp_path / "run.gpuprof"):
        assert launched(profile) == {"notebook": 4, "train.py": 7}
        assert_whole(profile)
        regions, own = profile.regions.set_index("name"), profile.commands.query("worker == 'train.py'")
        assert regions.loc["child", "start_ns"] < own["enqueued_ns"].min()
        assert own["end_ns"].max() < regions.loc["child", "end_ns"]
        assert set(own["region"]) == {regions.loc["batch", "id"]}
        assert profile.marks[["name", "count", "worker"]].to_numpy().tolist() == [["items", 3, "train.py"]]
        assert profile.commands["device"].nunique() == 1
        assert set(profile.samples.query("metric == 'host.cpu'")["device"]) == {"host"}
    lines = running.profile.by_line(inclusive=True).query("source == 'train.py' and line == 5")
    assert (lines["launches"].item(), lines["code"].item().strip()) == (7, "launch(7)")
    assert leftovers() == {}


def test_ranks_are_named_but_their_own_children_are_not():
    code = "import subprocess; launch(2); subprocess.run(python('launch(3)'))"
    with session() as running:
        subprocess.run(python(code), env=os.environ | {"RANK": "1", "WORLD_SIZE": "2"}, check=True)
    assert launched(running.profile) == {"rank 1": 2, "0": 3}


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("os._exit(3)", 3),
        ("os.kill(os.getpid(), 15); time.sleep(60)", -signal.SIGTERM),
        ("os.kill(os.getpid(), 15)\nwhile True: pass", -signal.SIGTERM),
        ("raise KeyboardInterrupt", -signal.SIGINT),
        ("os.closerange(0, 1024); sys.exit(4)", 4),
        ("os.execvp('sh', ['sh', '-c', 'exit 5'])", 5),
    ],
)
def test_however_it_ends_it_keeps_its_status_and_loses_nothing(ending, status):
    with session() as running:
        done = subprocess.run(python(f"launch()\n{ending}"), stderr=subprocess.DEVNULL, timeout=50)
    assert (done.returncode, launched(running.profile)) == (status, {"0": 5})
    assert_whole(running.profile)


def test_a_terminated_child_does_nothing_more():
    code = "import signal; launch(); say(signal.getsignal(15).name); signal.raise_signal(15); say('alive')"
    with session():
        done = subprocess.run(python(code), capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (-signal.SIGTERM, "SIG_DFL\n")


def test_sigterm_ends_a_child_that_never_lets_go_of_the_gil(start):
    code = "import ctypes; launch(); input(); ctypes.PyDLL(None).system(b'kill $PPID; exec cat >/dev/null')"
    with session() as running:
        child = start(code)
        has_sent(running, 5)
        print(file=child.stdin, flush=True)
        assert child.wait(50) == -signal.SIGTERM
    assert (launched(running.profile), running.profile.stats["partial"]) == ({"0": 5}, ["1 worker cut short"])


def test_a_killed_child_keeps_what_it_sent_also_in_the_journal(start, tmp_path):
    with session(save=tmp_path / "run.gpuprof") as running:
        launch(2)
        journal = running._journal.path
        eventually(lambda: len(gp.load(journal).commands) == 2)
        child = start("launch(); input()")
        has_sent(running, 7)
        child.kill()
        child.wait()

        def recovered():
            return running._journal._is_of_several and running._journal._is_whole and gp.load(journal)

        eventually(lambda: (profile := recovered()) and launched(profile) == {"notebook": 2, "0": 5})
    profile = running.profile
    assert (launched(profile), profile.stats["partial"]) == ({"notebook": 2, "0": 5}, ["1 worker cut short"])
    assert profile.notes[0].startswith("Worker 0 was killed, or crashed, by")
    assert [path.name for path in tmp_path.iterdir()] == ["run.gpuprof"]


def test_a_child_that_outlives_the_profile_stops_recording_and_carries_on(start):
    code = """
from tests.faults.leftovers import leftovers
from tests.helpers import eventually
launch(); say("launched"); input(); launch()
eventually(lambda: os._exit.__module__ == "posix" and not leftovers(processes=False))
say("clean")
"""
    with session() as running:
        child = start(code)
        assert child.stdout.readline() == "launched\n"
    assert (child.communicate("\n")[0], child.returncode) == ("clean\n", 0)
    assert launched(running.profile) == {"0": 5}
    assert_whole(running.profile)


def test_overlapping_sessions_each_get_the_children_of_their_time():
    before, first, second = dict(os.environ), session(), session()
    with first:
        second.start()
        subprocess.run(python("launch(2)"), check=True)
    subprocess.run(python("launch(3)"), check=True)
    assert (launched(first.profile), launched(second.stop())) == ({"0": 2}, {"0": 2, "1": 3})
    assert dict(os.environ) == before


def test_a_profile_within_a_child_has_its_own_work_and_so_has_the_outer_one(tmp_path):
    (script := tmp_path / "job.py").write_text(
        IMPORT + "import subprocess; launch(2); subprocess.run(python('launch(3)'))"
    )
    with session() as running:
        command = [sys.executable, "-m", "gpuprof_nb", "run", "--quiet", "--save", tmp_path / "in.gpuprof"]
        subprocess.run([*command, script], check=True)
    inner = gp.load(tmp_path / "in.gpuprof")
    assert (launched(inner), launched(running.profile)) == ({"notebook": 2, "0": 3}, {"job.py": 2, "0": 3})
    assert_whole(inner)
    assert_whole(running.profile)


def test_it_can_be_turned_off(tmp_path):
    before = dict(os.environ)
    with session(children=False) as running:
        assert dict(os.environ) == before
    (script := tmp_path / "job.py").write_text(
        IMPORT + "import subprocess; subprocess.run(python('launch()'))"
    )
    command = [sys.executable, "-m", "gpuprof_nb", "run", "--quiet", "--no-children", "--backends", "opencl"]
    subprocess.run([*command, "--save", tmp_path / "off.gpuprof", script], check=True)
    assert (len(running.profile.commands), len(gp.load(tmp_path / "off.gpuprof").commands)) == (0, 0)
