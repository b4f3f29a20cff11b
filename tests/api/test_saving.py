"""No save and no export destroys a file, an earlier run or another rank's."""

import os
import shutil
import subprocess
import sys
import threading
import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

import gpuprof_nb as gp
from gpuprof_nb._api.profile import _ANALYSES, _TABLES
from gpuprof_nb._formats import file, writing
from gpuprof_nb._formats.journal import writer
from tests.formats.example import full
from tests.helpers import eventually
from tests.importers.written_traces import launch, torch_text

DATA = Path(__file__).parents[1] / "formats/data"
EXPORTS = ("a.html", "a.json", "a.json.gz", "a.speedscope.json", "a.csv", "a.coz")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def names():
    return sorted(found.name for found in Path().iterdir())


def session(path="run.gpuprof", **options):
    return gp.Session(metrics="none", backends="host", save=path, **options)


def run(mark, path="run.gpuprof", fails=False, marks=1):
    with suppress(ZeroDivisionError), session(path) as running:
        for _ in range(marks):
            gp.progress(mark)
        if fails:
            raise ZeroDivisionError
    return running.profile


def marks_in(path):
    return sorted(set(gp.load(path).marks["name"]))


def crash(cut=0):
    whole = (DATA / "version1.journal").read_bytes()
    Path("run.gpuprof.journal").write_bytes(whole[: len(whole) - cut])


@pytest.mark.parametrize("name", ["train.py", "run.gpuprof", "arrays.npz"])
def test_a_save_replaces_no_other_kind_of_file(name):
    Path(name).write_text("mine")
    if name.endswith(".npz"):
        with zipfile.ZipFile(name, "w") as archive:
            archive.writestr("weights1.npy", "mine")
    Path("link.gpuprof").symlink_to(name)
    before = Path(name).read_bytes()
    for path in (name, "link.gpuprof"):
        for attempt in (gp.Profile(full()).save, lambda path: session(path).start()):
            with pytest.raises(FileExistsError, match=f"{path}: the file is there already and is not a"):
                attempt(path)
    assert (Path(name).read_bytes(), len(names())) == (before, 2)


@pytest.mark.parametrize("size", [0, 500, None], ids=["empty", "cut off", "whole"])
def test_a_save_replaces_a_released_profile_or_an_empty_file(size):
    Path("run").write_bytes((DATA / "version1.gpuprof").read_bytes()[:size])
    gp.Profile(full()).save("run")
    assert (len(gp.load("run").commands), names()) == (3, ["run"])


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_replaces_only_an_export_of_its_kind(name):
    profile = gp.Profile(full())
    profile.export(name), profile.export(name)
    profile.save("saved")
    others = [
        Path("saved").read_bytes(),
        torch_text(launch("gemm", 1, 0, 10, 5)).encode(),
        b'\xef\xbb\xbf"id","name"\n1,"mine"\n',
        b'<!doctype html>\n<html lang="en"><head></head><body><p>On gpuprof</p>',
        b"\x1f\x8bdamaged",
    ]
    for content in others:
        Path(name).write_bytes(content)
        with pytest.raises(FileExistsError, match="that gpuprof exported"):
            profile.export(name)
        assert Path(name).read_bytes() == content


def test_any_table_replaces_any_other():
    profile = gp.load(DATA / "version1.gpuprof")
    for table in (*_TABLES, *_ANALYSES, "dependencies"):
        profile.export("a.csv", table)
    assert Path("a.csv").read_text("utf-8-sig").startswith('"id","after"')


def test_a_file_that_appears_in_mid_run_is_spared_and_the_profile_goes_beside_it(caplog):
    with session("out.txt") as running:
        gp.progress("work")
        Path("out.txt").write_text("mine")
    assert (Path("out.txt").read_text(), marks_in("out.gpuprof"), len(names())) == ("mine", ["work"], 2)
    assert "saved as out.gpuprof" in running.profile.notes[0] and "saved as out.gpuprof" in caplog.text


def test_reruns_that_succeed_leave_one_file(caplog):
    for _ in range(5):
        run("good")
    assert (names(), caplog.text) == (["run.gpuprof"], "")


def test_any_number_of_failures_keep_the_good_run_the_crash_and_the_largest_failure(caplog):
    run("good")
    Path("run.gpuprof").chmod(0o600)
    crash()
    notes = run("long", fails=True, marks=2000).notes
    for name in ("run.earlier-1.gpuprof", "run.crashed-1.gpuprof.journal"):
        assert all(f"kept as {name}" in told for told in (str(notes), caplog.text))
    assert gp.load("run.gpuprof").notes == notes
    for cut in range(1, 11):
        crash(cut)
        notes = run("short", fails=True).notes
    assert names() == [
        *("run.crashed-1.gpuprof.journal", "run.crashed-11.gpuprof.journal", "run.earlier-1.gpuprof"),
        *("run.failed-1.gpuprof", "run.failed-10.gpuprof", "run.gpuprof"),
    ]
    assert all(name in notes[0] for name in names()[:-1])
    kept = [marks_in(path) for path in ("run.earlier-1.gpuprof", "run.failed-1.gpuprof", ".")]
    assert kept == [["good"], ["long"], ["short"]]
    assert len(gp.load("run.crashed-1.gpuprof").commands) == 21
    assert Path("run.gpuprof").stat().st_mode & 0o777 == 0o600


def test_a_stop_in_a_finally_block_knows_of_the_failure():
    run("good")
    running = session().start()
    with suppress(KeyError):
        try:
            raise KeyError
        finally:
            running.stop()
    assert marks_in("run.earlier-1.gpuprof") == ["good"]


def test_a_run_that_gives_up_without_an_error_keeps_the_long_one():
    file.save(replace(full(), duration_ns=3600 * 10**9), Path("run.gpuprof"))
    run("short"), run("short")
    assert names() == ["run.earlier-1.gpuprof", "run.gpuprof"]
    assert len(gp.load("run.earlier-1.gpuprof").commands) == 3


def test_a_file_with_a_kept_runs_name_is_not_pruned():
    Path("run.earlier-1.gpuprof").write_text("mine")
    run("good"), run("bad", fails=True)
    assert (Path("run.earlier-1.gpuprof").read_text(), marks_in("run.earlier-2.gpuprof")) == (
        "mine",
        ["good"],
    )


def test_sessions_that_run_together_each_have_a_journal_and_a_profile():
    sessions = [session().start() for _ in range(5)]
    gp.progress("work")
    assert len(names()) == 5
    for name in names():
        eventually(lambda name=name: marks_in(name))
    stopping = [threading.Thread(target=one.stop) for one in sessions]
    [thread.start() for thread in stopping], [thread.join() for thread in stopping]
    origins = [
        sorted(one._recording.about["origin_ns"] for one in profiles)
        for profiles in (map(gp.load, names()), [one.profile for one in sessions])
    ]
    assert origins[0] == origins[1]


def test_the_second_sessions_journal_is_found_by_the_path():
    shutil.copy(DATA / "version1.journal", "run.gpuprof.2.journal")
    assert len(gp.load("run.gpuprof").commands) == len(gp.load(".").commands) == 21


def test_the_journal_is_synced_from_its_own_thread(monkeypatch):
    synced = set()
    monkeypatch.setattr(writer, "_SYNC_PERIOD_S", 0)
    monkeypatch.setattr(
        os, "fsync", lambda fd: synced.add((threading.current_thread().name, os.fstat(fd).st_ino))
    )
    with session():
        wanted = {("gpuprof-journal", Path(name).stat().st_ino) for name in ("run.gpuprof.journal", ".")}
        eventually(lambda: synced == wanted)


def test_a_lock_whose_process_died_is_taken_over(monkeypatch):
    dying = "import os, pathlib; from gpuprof_nb._formats.writing import locked\n"
    dying += "with locked(pathlib.Path('run.gpuprof')): os._exit(0)"
    subprocess.run([sys.executable, "-c", dying], check=True)
    assert len(names()) == 1
    monkeypatch.setattr(writing, "_ABANDONED_S", 0.05)
    run("work")
    assert names() == ["run.gpuprof"]


@pytest.fixture
def job(monkeypatch):
    def job(name, size, ranks=None, path="run.gpuprof", by_hand=False, fails=False):
        """Its ranks begin together."""
        sessions = {}
        with monkeypatch.context() as patch:
            patch.setenv("WORLD_SIZE", str(size))
            for rank in ranks or range(size):
                patch.setenv("RANK", str(rank))
                sessions[rank] = session(None if by_hand else path.format(rank)).start()
            gp.progress(name)
            for rank, one in sessions.items():
                patch.setenv("RANK", str(rank))
                one.__exit__(None, KeyError() if fails else None, None)
                if by_hand:
                    one.profile.save(path.format(rank))

    return job


def ranks_in(path):
    return [int(name.split()[1]) for name in gp.load(path).by_worker()["worker"]]


@pytest.mark.parametrize("by_hand", [False, True])
def test_ranks_that_share_a_path_each_keep_a_file(job, by_hand):
    for name in ("old", "new"):
        job(name, 3, by_hand=by_hand)
        assert names() == [f"run.rank{rank}.gpuprof" for rank in range(3)]
        assert ranks_in("run.gpuprof") == ranks_in(".") == [0, 1, 2] and marks_in(".") == [name]


def test_ranks_that_do_not_overlap_are_kept_too(job):
    for rank in (2, 0, 1):
        job("work", 3, [rank])
    assert ranks_in("run.gpuprof") == [0, 1, 2] and len(names()) == 3


@pytest.mark.parametrize("path", ["r{}.gpuprof", "rank{}.gpuprof", "job.rank{}.gpuprof"])
def test_ranks_with_paths_of_their_own_use_them_as_given(job, path):
    job("old", 3, path=path), job("new", 2, path=path)
    assert names() == [path.format(rank) for rank in range(3)]
    assert (ranks_in("."), marks_in(".")) == ([0, 1], ["new"])


@pytest.mark.parametrize("size", [2, 4], ids=["a smaller job", "two ranks never began"])
def test_an_earlier_jobs_ranks_are_not_joined(job, size):
    job("old", 4), job("new", size, [0, 1])
    for place in ("run.gpuprof", "."):
        assert marks_in(place) == ["new"]
        assert "earlier run: run.rank2.gpuprof, run.rank3.gpuprof" in gp.load(place).notes[-1]
    assert marks_in("run.rank3.gpuprof") == ["old"]


def test_one_process_and_a_job_take_turns_at_a_path(job):
    run("first"), job("second", 2)
    assert (marks_in("run.gpuprof"), marks_in("run.earlier-1.gpuprof")) == (["second"], ["first"])
    run("third")
    assert marks_in("run.gpuprof") == marks_in(".") == ["third"]


def test_a_job_that_fails_keeps_the_earlier_job_whole(job):
    job("good", 2), job("bad", 2, fails=True), job("worse", 2, fails=True)
    assert (ranks_in("run.earlier-1.gpuprof"), marks_in("run.earlier-1.gpuprof")) == ([0, 1], ["good"])
    assert (ranks_in("."), marks_in(".")) == ([0, 1], ["worse"])


@pytest.mark.parametrize("name", EXPORTS)
def test_ranks_that_export_to_one_path_each_keep_a_file(monkeypatch, caplog, name):
    gp.Profile(full()).export(name)
    os.utime(name, (0, 0))  # an earlier job's
    monkeypatch.setenv("WORLD_SIZE", "3")
    for rank in (1, 0, 2, 1, 2):
        monkeypatch.setenv("RANK", str(rank))
        with session(None) as running, gp.region(f"of{rank}"):
            pass
        running.profile.export(name, "regions" if name == "a.csv" else "commands")
    files = {1: name, 0: name.replace("a.", "a.rank0.", 1), 2: name.replace("a.", "a.rank2.", 1)}
    assert names() == sorted(files.values()) and files[2] in caplog.text
    if name == "a.csv":
        assert all(f"of{rank}" in Path(own).read_text() for rank, own in files.items())
