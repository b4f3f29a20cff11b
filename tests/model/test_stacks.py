"""Frames and host samples on their way through the store, the file, the journal and the merge."""

from dataclasses import replace

import pandas as pd
import pytest

import gpuprof_nb as gp
from gpuprof_nb._analysis.selection import between
from gpuprof_nb._formats.journal.writer import Journal
from gpuprof_nb._model.records import MISSING, Site
from gpuprof_nb._model.run import Run
from gpuprof_nb._model.tables import rows_of
from tests.made_up import MS, MadeUp

CELL = "/scratch/secret/cell.py"
LAUNCH = [("<module>", CELL, 2, "step"), ("step", CELL, 7, "kernel")]
SLEEP = [("<module>", CELL, 1, "event.wait"), ("Event.wait", "/scratch/lib/threading.py", 9, None)]


def made_up():
    made = MadeUp()
    made.stack(("private", "another_session.py", 1))
    made.command("k", MS, 2 * MS, stack=made.stack(*LAUNCH))
    made.wait(MS, 2 * MS)
    made.host_samples([-MS, 3 * MS, 8 * MS], made.stack(*SLEEP))
    return made


def calls(recording, table):
    """For each row, its frames' functions, lines and calls, outermost first."""
    frames = rows_of(recording.stacks[["parent", "function", "line", "call"]])

    def stack(frame):
        return [] if frame is None else [*stack(frames[frame][0]), frames[frame][1:]]

    return [stack(frame) for (frame,) in rows_of(recording.tables[table][["stack"]])]


def check(recording, processes=1):
    launch, sleep = ([(function, *rest) for function, _, *rest in one] for one in (LAUNCH, SLEEP))
    assert calls(recording, "commands") == [launch] * processes
    assert calls(recording, "waits") == [[]] * processes
    assert calls(recording, "host_samples") == [sleep] * 2 * processes
    assert recording.stacks["is_users"].tolist() == [True, True, True, False]
    assert recording.stats["host_sampling"] == {"period_ns": 5 * MS}


def test_a_profile_holds_only_its_own_frames():
    recording = made_up().profile(10 * MS)._recording
    check(recording)
    assert between(recording, 5 * MS, 10 * MS).host_samples["time_ns"].tolist() == [8 * MS]


def test_commands_of_an_installed_package_get_a_note():
    made = made_up()
    assert not made.profile(10 * MS).notes
    site = Site(1, None, None, "k", "kernel", "test", "a", 0, stack=made.stack(("main", "lib/tool.py", 3)))
    made.batch.commands.add(*made.catalog.take_ids(1), made.catalog.sites.code(site), MS, MISSING, MISSING)
    assert "only installed packages" in made.profile(10 * MS).notes[0]


def test_host_samples_leave_room_for_commands(monkeypatch):
    monkeypatch.setattr("gpuprof_nb._store.store.machine_memory", lambda: 100_000)
    made = MadeUp()
    for tick in range(100):
        made.host_samples([tick] * 10, made.stack(*SLEEP))
    made.snapshot(MS)
    made.command("k", MS, 2 * MS)
    profile = made.profile(10 * MS)
    assert len(profile.commands) == 1 and 0 < len(profile.host_samples) < 1000
    assert "used up their share of memory" in profile.notes[0]


def test_files_and_journals_keep_stacks_without_folders(tmp_path):
    made = made_up()
    made.profile(10 * MS).save(tmp_path / "run.gpuprof")
    journal = Journal(tmp_path / "crashed.gpuprof", False, {}, None)
    journal.open(made.snapshot(10 * MS), Run(10 * MS, 10 * MS, [], {}, {}))
    journal.close()
    assert not any(word in journal.path.read_bytes() for word in (b"scratch", b"private"))
    for path in (tmp_path / "run.gpuprof", journal.path):
        check(loaded := gp.load(path)._recording)
        assert not loaded.stacks["file"].str.contains("scratch").any()


def test_ranks_share_their_frames(tmp_path):
    recording = made_up().profile(10 * MS)._recording
    for rank in range(2):
        about = {"rank": rank, "world_size": 2, "origin_ns": rank * 100 * MS, "machine": "one"}
        gp.Profile(replace(recording, about=about)).save(tmp_path / f"{rank}.gpuprof")
    check(merged := gp.load(tmp_path)._recording, 2)
    assert merged.host_samples["worker"].tolist() == ["rank 0"] * 2 + ["rank 1"] * 2


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda stacks: stacks.assign(parent=pd.array([1, 0, None, 2], "Int64")), "callers first"),
        (lambda stacks: stacks[:3], "host_samples refers to a frame that it lacks"),
    ],
)
def test_a_file_whose_stacks_are_no_tree_is_refused(tmp_path, damage, message):
    recording = made_up().profile(10 * MS)._recording
    gp.Profile(recording.with_tables(stacks=damage(recording.stacks))).save(tmp_path / "run.gpuprof")
    with pytest.raises(ValueError, match=message):
        gp.load(tmp_path / "run.gpuprof")
