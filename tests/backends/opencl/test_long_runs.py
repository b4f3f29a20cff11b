"""Past the memory budget, and past the end of the disk."""

import gc

import numpy as np
import pandas as pd
import psutil
import pyopencl as cl
import pytest

import gpuprof_nb as gp
from gpuprof_nb._store import spill, store, table
from gpuprof_nb._views.live.feed import Feed
from gpuprof_nb._views.result.explorer import Explorer
from tests.formats.example import assert_same, assert_saved
from tests.helpers import eventually, our_threads, values

STEPS = 600


@pytest.fixture(autouse=True)
def little_memory(monkeypatch):
    monkeypatch.setattr(table, "BLOCK_ROWS", 50)
    monkeypatch.setenv("GPUPROF_MEMORY", "5kB")


def work(gpu, steps=STEPS):
    for step in range(steps):
        with gp.region("step"):
            gpu.launch().wait()
        gp.progress("steps")
        gp.counter("number", step)


def result_is_right(gpu, steps):
    cl.enqueue_copy(gpu.queue, gpu.host, gpu.buffer)
    return (gpu.host == sum(31**power for power in range(steps + 1)) % 2**32).all()


def test_tables_zoom_and_summaries_are_whole_after_spilling(gpu, monkeypatch, tmp_path):
    with gp.Session(interval="1ms") as session:
        running = session._running
        feed = Feed(running.metrics, running.interval_ns)
        for _ in range(3):
            work(gpu, STEPS // 3)
            live, _ = feed.update(running._snapshot(), running._elapsed_ns())
    profile = session.profile
    assert profile.stats["store"]["memory_bytes"] <= 5000 < profile.stats["store"]["disk_bytes"]
    assert not any(profile.dropped.values()) and result_is_right(gpu, STEPS)
    assert profile.summary()["calls"].tolist() == [STEPS] and f"{STEPS} commands" in live["headline"]
    assert profile.commands["duration_ns"].notna().all() and len(profile.waits) == STEPS
    assert profile.commands["region"].tolist() == list(range(STEPS))
    assert values(profile, "number").tolist() == list(range(STEPS // 3)) * 3
    start, end = profile.commands.loc[100, "start_ns"], profile.commands.loc[104, "end_ns"]
    bars = Explorer(profile._recording).scene(start, end).bars
    assert bars["count"][bars["lane"] == 0].sum() == 5

    # The same store, made into tables that stay in memory.
    monkeypatch.delenv("GPUPROF_MEMORY")
    assert_same(profile._recording, running.recording())
    profile.save(tmp_path / "long.gpuprof")
    assert_saved(profile, tmp_path / "long.gpuprof")


def test_the_tables_are_in_a_file_and_can_be_edited(gpu):
    with gp.Session() as session:
        work(gpu, 200)
    commands = session.profile.commands
    owner = commands["id"].to_numpy()
    while isinstance(owner, np.ndarray) and not isinstance(owner, np.memmap):
        owner = owner.base
    assert isinstance(owner, np.memmap)
    commands.loc[0, "bytes"] = 7
    assert commands["bytes"].tolist()[:2] == [7, pd.NA]


def test_the_files_go_with_the_profile(gpu, monkeypatch):
    monkeypatch.setattr("gpuprof_nb._api.history.remember", lambda *_: None)

    def descriptors_after_a_profile():
        with gp.Session():
            work(gpu, 200)
        gc.collect()
        return psutil.Process().num_fds()

    first = descriptors_after_a_profile()
    # The last profile lives on, and how many of its tables are past the budget depends on its length.
    assert max(descriptors_after_a_profile() for _ in range(5)) <= first + 2


def test_a_budget_that_goes_bad_in_mid_run_fails_nothing(gpu, monkeypatch, tmp_path):
    with gp.Session(save=tmp_path / "run"):
        monkeypatch.setenv("GPUPROF_MEMORY", "512")
        work(gpu)
    assert len(gp.load(tmp_path / "run").commands) == STEPS


@pytest.mark.parametrize(
    ("owner", "name", "stand_in", "words"),
    [
        (spill, "_temporary_file", lambda: spill.FileIO("/dev/full", "w"), "No space left on device"),
        (store, "machine_memory", lambda: 200_000, "half of this machine's memory"),
    ],
)
def test_running_out_of_room_is_a_note_and_a_count(gpu, monkeypatch, owner, name, stand_in, words):
    monkeypatch.setattr(owner, name, stand_in)
    with gp.Session(metrics="device") as session:
        work(gpu)
        eventually(lambda: session._running._snapshot().cut_ns)
        work(gpu)
        elapsed_ns = session._running._elapsed_ns()
    profile = session.profile
    assert result_is_right(gpu, 2 * STEPS) and not our_threads()
    [note] = [note for note in profile.notes if "Recording stopped" in note]
    assert words in note
    assert len(profile.commands) + profile.dropped["commands"] == 2 * STEPS
    assert len(profile.waits) + profile.dropped["waits"] == 2 * STEPS
    assert len(values(profile, "number")) + profile.dropped["samples"] == 2 * STEPS
    assert profile.dropped["commands"] >= STEPS and profile.commands["duration_ns"].notna().all()
    # The time after the cut is not shown as idle.
    assert profile.stats["duration_ns"] < elapsed_ns
    assert "lost" in repr(profile)
