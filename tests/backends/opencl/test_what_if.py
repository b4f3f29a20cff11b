"""Regions and replays on real queues."""

import threading
import time

import pytest
from pytest import approx

import gpuprof_nb as gp

pytestmark = pytest.mark.alone


def test_commands_know_their_region(gpu):
    def elsewhere():
        gpu.launch()

    with gp.Session() as session:
        gpu.launch()
        with gp.region("outer"):
            for number in range(700):  # enough for every way that a launch takes to the store
                with gp.region(f"inner {number % 2}"):
                    gpu.launch()
            gpu.launch(gpu.unordered).wait()
            thread = threading.Thread(target=elsewhere)
            thread.start()
            thread.join()
        gpu.queue.finish()
    names = session.profile.regions.set_index("id")["name"].to_dict()
    found = [names.get(region) for region in session.profile.commands["region"]]
    assert found == [None, *["inner 0", "inner 1"] * 350, "outer", None]
    assert list(session.profile._recording.unordered_queues.values()) == [[1]]


def test_a_kernel_that_is_waited_for_gains_its_time_and_a_hidden_one_nothing(gpu):
    gpu.slow().wait()
    with gp.Session() as waited:
        for _ in range(3):
            gpu.slow().wait()
    with gp.Session() as hidden:
        for _ in range(3):
            event = gpu.slow(rounds=1_000_000)
            gpu.queue.flush()
            with gp.region("host"):
                time.sleep(0.3)
            event.wait()
    profile = waited.profile
    share = profile.commands["duration_ns"].sum() / profile.stats["duration_ns"]
    assert profile.what_if("grind", 0.5)["gain"][0] == approx(share / 2, abs=0.05)
    most = hidden.profile.what_if(speedups=1).set_index("target")["gain"]
    assert most["grind"] == 0
    assert most["host"] == approx(most.max(), abs=0.02)
