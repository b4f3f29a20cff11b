"""Profiles whose process died."""

import json
import random
import shutil
import signal
import subprocess
import sys
import textwrap
from io import FileIO
from pathlib import Path

import numpy as np
import pytest

import gpuprof_nb as gp
from gpuprof_nb._formats import file
from gpuprof_nb._formats.journal import frames, writer
from gpuprof_nb._store.codec import decode, encode
from tests.faults.fuzzing import SCALE, SEED
from tests.formats.example import assert_same, assert_saved, full
from tests.helpers import eventually, our_threads, values

VERSION_1 = Path(__file__).with_name("data") / "version1.journal"
FUZZ_ROUNDS = 150 * SCALE
WORK = """
import ctypes, os, signal, time, warnings
import pyopencl as cl
import gpuprof_nb as gp
warnings.simplefilter("ignore")
context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
queue, buffer = cl.CommandQueue(context), cl.Buffer(context, cl.mem_flags.READ_WRITE, 4)
count = cl.Program(context, "kernel void count(global int *n) { *n += 1; }").build().count
START
for step in range(20):
    with gp.region("step"):
        count(queue, (1,), None, buffer).wait()
    gp.counter("loss", step)
never = cl.UserEvent(context)
count(queue, (1,), None, buffer, wait_for=[never])
while len(gp.load("run.gpuprof.journal").commands) < 21:
    time.sleep(0.1)
time.sleep(1)
DEATH
"""
DEATHS = {"os.kill(os.getpid(), signal.SIGKILL)": signal.SIGKILL, "ctypes.string_at(0)": signal.SIGSEGV}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.gpuprof"


@pytest.fixture
def journal(path):
    return Path(shutil.copy(VERSION_1, frames.journal_of(path)))


def has_note(profile, words):
    return any(words in note for note in profile.notes)


def read_entries(path):
    """Each one's facts and rows."""
    with path.open("rb") as opened:
        version = frames.read_version(opened)
        return [decode(entry, version) for entry in frames.entries(opened)]


def write_entries(path, entries):
    path.write_bytes(frames.FIRST_LINE + b"".join(frames.framed(encode(*one, True)) for one in entries))


@pytest.mark.parametrize(("death", "through_run"), [*zip(DEATHS, (False, True), strict=True)])
def test_a_crash_loses_nothing_old_and_spares_the_earlier_file(path, death, through_run, any_opencl):
    file.save(full(), path)
    start = "" if through_run else f"gp.Session(save={path.name!r}).start()"
    script = textwrap.dedent(WORK).replace("START", start).replace("DEATH", death)
    (path.parent / "work.py").write_text(script)
    launcher = ["-m", "gpuprof_nb", "run", "--save", path.name] * through_run
    done = subprocess.run([sys.executable, *launcher, "work.py"], cwd=path.parent, timeout=100)
    assert done.returncode == -DEATHS[death]

    profile = gp.load(path)
    assert profile.commands["duration_ns"].notna().tolist() == [True] * 20 + [False]
    assert (len(profile.waits), len(profile.regions)) == (20, 20)
    assert values(profile, "loss").tolist() == list(range(20)) and len(values(profile, "host.memory"))
    assert profile.by_line()["code"].iloc[0].strip() == "count(queue, (1,), None, buffer).wait()"
    assert has_note(profile, "is partial") and has_note(
        profile, "Under way at that moment: count (work.py line 15)"
    )
    assert has_note(profile, "rename or delete run.gpuprof.journal")
    frames.journal_of(path).unlink()
    assert_same(gp.load(path)._recording, full())


def test_a_session_that_ends_leaves_only_its_file(path):
    file.save(full(), path)
    path.chmod(0o600)
    with gp.Session(save=path) as session:
        gp.counter("loss", 1)
        journal = frames.journal_of(path)
        eventually(lambda: len(values(gp.load(journal), "loss")))
        assert journal.stat().st_mode & 0o777 == 0o600
        assert_same(gp.load(path)._recording, full())  # its process lives, so this is no crash
    assert list(path.parent.iterdir()) == [path] and not our_threads()
    assert_saved(session.profile, path)


def test_a_session_leaves_the_journal_of_a_later_one_alone(path):
    first, second = (gp.Session(save=path).start() for _ in range(2))
    first.stop()
    assert [journal.name for journal in frames.journals_of(path)] == ["run.gpuprof.2.journal"]
    second.stop()
    assert not frames.journals_of(path)


def test_another_sessions_cells_stay_out_of_it(path, any_opencl):
    import pyopencl as cl

    context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
    with gp.Session():
        cell = compile("cl.enqueue_marker(cl.CommandQueue(context)).wait()", "/elsewhere/cell.py", "exec")
        exec(cell, {"cl": cl, "context": context})
        with gp.Session(save=path):
            eventually(lambda: len(read_entries(frames.journal_of(path))) > 1)
            assert "/elsewhere/cell.py" not in str(
                [
                    sorted(facts.get("sources", ())) + facts.get("sites", [])
                    for facts, _ in read_entries(frames.journal_of(path))
                ]
            )


def test_a_file_of_that_name_that_is_no_journal_is_kept(path):
    frames.journal_of(path).write_text("my notes")
    with gp.Session(save=path) as session:
        assert [journal.name for journal in frames.journals_of(path)] == ["run.gpuprof.2.journal"]
    assert frames.journal_of(path).read_text() == "my notes"
    assert gp.load(path).notes == session.profile.notes


def test_a_full_disk_ends_the_journal_and_not_the_profile(path, monkeypatch):
    monkeypatch.setattr(writer, "write_all", lambda _, data: Path("/dev/full").write_bytes(data))
    with gp.Session(save=path) as session:
        eventually(lambda: has_note(session.profile, "No space left on device"))
        gp.counter("loss", 1)
    assert values(gp.load(path), "loss").tolist() == [1]


def test_a_save_that_fails_keeps_the_journal(path, monkeypatch):
    file.save(full(), path)
    monkeypatch.setattr(file, "atomically", lambda _: FileIO("/dev/full", "w"))
    with pytest.warns(RuntimeWarning, match="not saved"), gp.Session(save=path):
        gp.counter("loss", 7)
    profile = gp.load(path)
    assert values(profile, "loss").tolist() == [7] and has_note(profile, "is partial")
    assert repr(profile).splitlines()[0].endswith("0 commands · partial: the run's end is missing")


def test_a_journal_that_is_deleted_or_moved_is_written_anew(path):
    journal, moved = frames.journal_of(path), path.with_name("moved")
    with gp.Session(save=path):
        gp.counter("loss", 1)
        eventually(lambda: len(values(gp.load(journal), "loss")))
        with pytest.raises(FileNotFoundError, match="still running"):
            gp.load(path)
        for disturb in (journal.unlink, lambda: journal.rename(moved)):
            disturb()
            eventually(journal.exists)
            assert values(gp.load(journal), "loss").tolist() == [1]
    assert set(path.parent.iterdir()) == {path, moved}


def test_version_1_still_opens(journal, path):
    profile = gp.load(path)
    assert profile.commands["name"].tolist() == ["count"] * 21
    assert values(profile, "loss").tolist() == list(range(20))
    assert not has_note(profile, "earlier")
    assert repr(profile) and not profile.what_if().empty


def test_a_later_save_wins_over_the_journal(journal, path):
    file.save(full(), path)
    assert_same(gp.load(path)._recording, full())
    assert len(gp.load(journal).commands) == 21


def test_a_journal_that_cannot_be_read_does_not_hide_the_file(journal, path):
    journal.write_bytes(frames.SIGNATURE + b"99\n")
    with pytest.raises(ValueError, match="format version 99, which is newer"):
        gp.load(path)
    file.save(full(), path)
    profile = gp.load(path)
    assert len(profile.commands) == 3 and has_note(profile, "may be an earlier run's")


def test_cut_or_damaged_anywhere_it_gives_a_beginning_or_an_error(journal, path):
    whole, data, chance, outcomes = gp.load(path), journal.read_bytes(), random.Random(SEED), set()
    for round_ in range(FUZZ_ROUNDS):
        place = chance.randrange(len(frames.SIGNATURE), len(data))
        flipped = bytes([data[place] ^ 1 << chance.randrange(8)]) + data[place + 1 :]
        journal.write_bytes(data[:place] + flipped * (round_ % 2))
        try:
            profile = gp.load(path)
        except ValueError as error:
            assert str(error).startswith(f"cannot load the journal {journal}: ")
            outcomes.add("refused")
            continue
        for table in ("commands", "waits", "regions"):
            found, all_of_it = (getattr(one, table)["id"].tolist() for one in (profile, whole))
            assert found == all_of_it[: len(found)]
        assert set(values(profile, "host.memory")) <= set(values(whole, "host.memory"))
        outcomes.add("damaged" if has_note(profile, "is damaged after") else "cut")
    assert outcomes == {"refused", "damaged", "cut"}


def rubbish_in(value, chance):
    if isinstance(value, dict | list) and value and chance.random() < 0.9:
        key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = rubbish_in(value[key], chance)
        return value
    return chance.choice([None, 0, -1, 2**70, 10**17, 0.5, "text", [], {}, [[]], True])


def test_nonsense_with_good_checksums_is_refused_or_gives_a_sound_profile(journal, path):
    original, chance, refused = read_entries(journal), random.Random(SEED + 1), 0
    for round_ in range(FUZZ_ROUNDS):
        entries = [(json.loads(json.dumps(facts)), list(rows)) for facts, rows in original]
        if round_ % 3:
            rubbish_in(chance.choice(entries)[0], chance)
        else:
            rows = chance.choice([rows for _, rows in entries if rows])
            name, stored = rows[which := chance.randrange(len(rows))]
            columns = {field: column.copy() for field, column in stored.items()}
            column = chance.choice(list(columns.values()))
            column[chance.randrange(len(column))] = np.int64(chance.choice([-1, 999, 2**62])).astype(
                column.dtype
            )
            rows[which] = name, columns
        write_entries(journal, entries)
        try:
            profile = gp.load(path)
        except ValueError as error:
            assert str(error).startswith("cannot load the journal ")
            refused += 1
        else:
            assert has_note(profile, "is partial") and profile.summary()["calls"].sum() <= 21
    assert 0 < refused < FUZZ_ROUNDS
