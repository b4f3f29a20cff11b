import json
import os
import signal
import subprocess
import sys
import textwrap
from importlib.metadata import version

import pytest

import gpuprof_nb as gp
from gpuprof_nb import Profile
from gpuprof_nb._formats import file
from gpuprof_nb._frontends.cli import main
from tests.formats.example import assert_same, full

GPUPROF = [sys.executable, "-m", "gpuprof_nb"]
# With no metrics there is no sampler process to wait for.
RUN = [*GPUPROF, "run", "--metrics", "none"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    return tmp_path


@pytest.fixture
def write(folder):
    def write(name, text):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text).lstrip())

    return write


def outcome(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    return done.returncode, done.stdout, done.stderr


def like_python(folder, *words):
    """Run both ways. The status and every byte of output must agree, and the profile must be kept."""
    expected = outcome(sys.executable, *words)
    assert outcome(*RUN, "--quiet", "--save", "kept.gpuprof", *words) == expected
    assert file.load(folder / "kept.gpuprof").duration_ns > 0
    return expected


SURROUNDINGS = """
    import atexit, os, pickle, sys, threading, time
    import secrets

    class Own: pass

    def late(who):
        print(who, type(pickle.loads(pickle.dumps(Own()))) is Own, sys.argv, sys.path)

    print(__name__, __file__, __package__, __spec__ and __spec__.name, sorted(globals()), secrets.TOKEN)
    atexit.register(late, "exit")
    threading.Thread(target=lambda: (threading.main_thread().join(), late("thread"))).start()
    os.chdir("job")
"""


@pytest.mark.parametrize("target", [["./job/work.py"], ["-m", "job.work"], ["job"]], ids=" ".join)
def test_the_script_sees_what_it_would_under_python(folder, write, target):
    write("job/work.py", SURROUNDINGS)
    write("job/__main__.py", SURROUNDINGS)
    for place in ("job", "."):
        write(f"{place}/secrets.py", "TOKEN = 'mine'")
    status, out, _ = like_python(folder, *target, "--quiet", "--", "-m", "--help", "", "--save=a b")
    assert status == 0 and "mine\nthread True" in out and "\nexit True" in out


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("def fail():\n    raise KeyError('k')\nfail()", 1),
        ("import sys\nsys.excepthook = lambda *error: print(error[2].tb_lineno)\n1 / 0", 1),
        ("raise SystemExit(7)", 7),
        ("raise SystemExit('words')", 1),
        ("def (", 1),
        ("import signal\nsignal.raise_signal(signal.SIGINT)", -signal.SIGINT),
        ("import signal, sys\nsignal.signal(15, lambda *_: sys.exit(3))\nsignal.raise_signal(15)", 3),
    ],
    ids=["exception", "own hook", "exit", "exit with words", "syntax", "Ctrl-C", "own SIGTERM handler"],
)
def test_the_script_ends_as_it_would_under_python(folder, write, text, status):
    write("work.py", text)
    assert like_python(folder, "work.py")[0] == status


def test_child_processes_work_and_save_nothing(folder, write):
    script = """
        import multiprocessing, os, sys, time, warnings

        def square(number):
            return number * number

        if __name__ == "__main__":
            warnings.simplefilter("ignore")  # about fork in a process with threads
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map(square, [2, 3]), flush=True)
            for _ in range(10):
                child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[100])
                child.start(), child.terminate(), child.join()
                assert child.exitcode == -15
            if os.fork() == 0:
                sys.exit()
            print(os.wait()[1], os.path.exists("kept.gpuprof"))
    """
    write("work.py", script)
    assert like_python(folder, "work.py") == (0, "[4, 9]\n0 False\n", "")


LAUNCHES = """
    import pyopencl as cl
    queue = cl.CommandQueue(context := cl.create_some_context(interactive=False))
    kernel = cl.Program(context, "kernel void idle() {}").build().idle
    def launch():
        kernel(queue, (1,), None).wait()
"""


def test_work_is_recorded_to_the_very_end_in_a_new_file(folder, write, any_opencl):
    ending = """
    import atexit, sys, threading
    launch(), atexit.register(launch)
    threading.Thread(target=lambda: (threading.main_thread().join(), launch())).start()
    print("mine")
    sys.stderr = sys.stdout
    """
    write("train.v2.py", LAUNCHES + ending)
    write("train.v2.gpuprof", "earlier")
    status, out, errors = outcome(*GPUPROF, "run", "--interval", "5ms", "--sources", "train.v2.py")
    kept = file.load(folder / "train.v2-2.gpuprof")
    assert (status, out, (folder / "train.v2.gpuprof").read_text()) == (0, "mine\n", "earlier")
    assert errors.endswith(f"{Profile(kept)!r}\ngpuprof: saved {folder / 'train.v2-2.gpuprof'}\n")
    script = str(folder / "train.v2.py")
    assert kept.commands[["name", "file", "line"]].values.tolist() == [["idle", script, 5]] * 3
    assert kept.sources[script].text.startswith("import pyopencl")
    assert kept.stats["interval_ns"] == 5_000_000


def test_sigterm_keeps_the_profile_of_a_busy_script(folder, write, any_opencl):
    busy = """
    from gpuprof_nb._frontends.cli.ending import sigterm_is_one_shot
    launch()
    while sigterm_is_one_shot(): launch()  # the runtime's handler, which a second signal would get past
    print(flush=True)
    while True: launch()
    """
    write("work.py", LAUNCHES + busy)
    with subprocess.Popen([*RUN, "--quiet", "work.py"], stdout=subprocess.PIPE) as job:
        try:
            job.stdout.readline()
            job.terminate()
            job.terminate()  # `timeout` sends it twice
            assert job.wait(60) == -signal.SIGTERM
        finally:
            job.kill()
    assert set(file.load(folder / "work.gpuprof").commands["name"]) == {"idle"}


def test_a_failed_save_is_reported_and_the_status_stays_the_scripts(folder, write):
    (folder / "out").mkdir()
    write("work.py", "import shutil; shutil.rmtree('out')")
    status, _, errors = outcome(*RUN, "--save", "out/a.gpuprof", "work.py")
    assert status == 0 and errors.startswith("gpuprof: ")
    assert "the profile was not saved: cannot write" in errors.splitlines()[-1]


def test_sigkill_leaves_a_private_journal_that_the_next_run_keeps(folder, write):
    script = """
        import os, sys, time
        import gpuprof_nb as gp
        if sys.argv[1:]:
            gp.progress("step")
            while gp.load(sys.argv[1]).marks.empty:
                time.sleep(0.05)
            os.kill(os.getpid(), 9)
    """
    write("work.py", script)
    file.save(full(), folder / "work.gpuprof")
    journal = folder / "work-2.gpuprof.journal"
    status, _, errors = outcome(*RUN, "--quiet", "work.py", journal)
    assert (status, errors.split()[-1], journal.stat().st_mode & 0o777) == (-9, str(journal), 0o600)
    assert len(gp.load("work-2.gpuprof").marks) == 1
    assert "is kept as work.crashed-1.gpuprof.journal" in outcome(*RUN, "--quiet", "work.py")[2]
    assert len(gp.load("work.crashed-1.gpuprof.journal").marks) == 1
    assert_same(gp.load("work.gpuprof")._recording, full())
    assert len(list(folder.iterdir())) == 4 and not journal.exists()


@pytest.mark.parametrize(("text", "is_kept"), [("exit(1)", True), ("1 / 0", True), ("exit(0)", False)])
def test_a_script_that_fails_keeps_the_earlier_profile(folder, write, saved, text, is_kept):
    write("work.py", text)
    errors = outcome(*RUN, "--quiet", "--save", saved, "work.py")[2]
    assert ("is kept as run.earlier-1.gpuprof" in errors) == is_kept
    assert (folder / "run.earlier-1.gpuprof").exists() == is_kept


def test_ranks_that_share_a_path_are_joined_though_one_is_killed(folder, write):
    script = """
        import os, pathlib, time
        pathlib.Path(os.environ["RANK"] + ".began").touch()
        while len(list(pathlib.Path().glob("*.began"))) < 3:
            time.sleep(0.05)
        if os.environ["RANK"] == "1":
            os.kill(os.getpid(), 9)
    """
    write("work.py", script)
    command = [*RUN, "--quiet", "--save", "job.gpuprof", "work.py"]
    jobs = [subprocess.Popen(command, env=os.environ | {"RANK": rank, "WORLD_SIZE": "3"}) for rank in "012"]
    assert [job.wait(120) for job in jobs] == [0, -9, 0]
    for place in ("job.gpuprof", "."):
        assert gp.load(place).by_worker()["worker"].tolist() == ["rank 0", "rank 1", "rank 2"]


def test_help_and_version_need_no_pandas():
    for flag, text in (("--help", "report"), ("--version", f"gpuprof {version('gpuprof-nb')}\n")):
        status, out, imports = outcome(sys.executable, "-X", "importtime", *GPUPROF[1:], flag)
        assert status == 0 and text in out
        assert "argparse" in imports and "pandas" not in imports


@pytest.fixture
def saved(folder):
    file.save(full(), folder / "run.gpuprof")
    return folder / "run.gpuprof"


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ("", 2, "required: COMMAND"),
        ("run", 2, "name a script"),
        ("run --bogus work.py", 2, "--bogus"),
        ("run absent.py", 2, "cannot open the script absent.py: No such file"),
        ("run -m absent.work", 2, "no module named 'absent.work'"),
        ("run --interval soon work.py", 2, "cannot read the interval 'soon'"),
        ("run --backends abacus work.py", 2, "unknown back end 'abacus'"),
        ("run --save absent/a.gpuprof work.py", 2, "there is no folder"),
        ("run --save work.py work.py", 2, "would overwrite the input"),
        ("run --save other.py work.py", 2, "other.py: the file is there already and is not a profile"),
        ("report run.gpuprof -o data.csv", 1, "is not a table that gpuprof exported"),
        ("report absent.json", 1, "no file or folder 'absent.json'"),
        ("report cut.gpuprof", 1, "cut off"),
        ("report work.py", 1, "work.py"),
        ("report run.gpuprof -o ./run.gpuprof", 1, "would overwrite the input"),
        ("report run.gpuprof -o link.json", 1, "would overwrite the input"),
        ("report . -o cut.gpuprof", 1, "would overwrite the input"),
        ("report run.gpuprof -o a.pdf", 1, ".html"),
        ("report run.gpuprof --table waits", 1, "--table needs"),
        ("report run.gpuprof -o a.csv --table chairs", 1, "chairs"),
    ],
)
def test_an_error_is_one_line_and_changes_nothing(
    folder, write, saved, capfd, monkeypatch, words, status, cause
):
    monkeypatch.setattr(sys, "path", list(sys.path))
    write("work.py", "raise AssertionError('it must not run')")
    write("other.py", "mine"), write("data.csv", "a,b")
    (folder / "cut.gpuprof").write_bytes(saved.read_bytes()[:500])
    (folder / "link.json").symlink_to(saved)
    before = {found: found.read_bytes() for found in folder.iterdir()}
    with pytest.raises(SystemExit) as ended:
        main(words.split())
    out, errors = capfd.readouterr()
    assert (ended.value.code, out, errors.count("\n")) == (status, "", 1)
    assert errors.startswith("gpuprof: ") and cause in errors
    assert {found: found.read_bytes() for found in folder.iterdir()} == before


def test_report_prints_the_summary_in_any_encoding(saved):
    status, out, errors = outcome(*GPUPROF, "report", saved, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (status, errors) == (0, "")
    assert out == repr(Profile(full())).encode("ascii", "backslashreplace").decode() + "\n"


def test_report_is_silent_when_its_reader_has_gone(saved):
    with subprocess.Popen([*GPUPROF, "report", saved], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as job:
        job.stdout.close()
        assert (job.stderr.read(), job.wait(60)) == (b"", 0)


def test_report_converts(folder, saved, capfd):
    for words in ("-o copy.gpuprof --sources", "-o a.json", "-o a.csv --table dependencies", "-o a.html"):
        assert main(["report", "run.gpuprof", *words.split()]) == 0
    assert capfd.readouterr().out == ""
    assert_same(file.load(folder / "copy.gpuprof"), full())
    assert "upload" in [
        event["name"] for event in json.loads((folder / "a.json").read_bytes())["traceEvents"]
    ]
    assert (folder / "a.csv").read_text("utf-8-sig") == '"id","after"\n1,0\n2,1\n'
    assert "upload" in (folder / "a.html").read_text("utf-8")


@pytest.mark.parametrize(
    "start",
    [
        'os.environ["OMP_NUM_THREADS"] = "1"',
        'os.environ.update(OPENBLAS_NUM_THREADS="99", OMP_NUM_THREADS="1")',
        'from numpy import array; os.environ["OMP_NUM_THREADS"] = "1"',
    ],
    ids=["above the imports", "overruled", "too late"],
)
def test_numpy_has_the_threads_that_it_would_under_python(folder, write, start):
    script = f"""
        import ctypes, os
        {start}
        from numpy.linalg import _umath_linalg
        blas = ctypes.CDLL(_umath_linalg.__file__)
        for name in ("scipy_openblas_get_num_threads64_", "openblas_get_num_threads64_"):
            print(getattr(blas, name, str)(), end="")
    """
    write("work.py", script)
    if not like_python(folder, "work.py")[1]:
        pytest.skip("needs NumPy with OpenBLAS")
