"""What a result opens with, for each kind of profile."""

import html
import re
from dataclasses import replace
from pathlib import Path

import pytest

from gpuprof_nb import Profile
from gpuprof_nb._model.holders import Holder
from gpuprof_nb._model.missing import OWN_SPANS
from gpuprof_nb._model.records import SHADOW_GAPS
from gpuprof_nb._views.lead.change import CURES
from gpuprof_nb._views.live.feed import Feed
from gpuprof_nb._views.notes import shown_notes
from gpuprof_nb._views.result.explorer import Explorer
from tests.analysis.framework.loops import profile_of
from tests.made_up import METRICS, MS, MadeUp
from tests.processes.paper import PaperCluster
from tests.stacked import recording_of, ticks, two_callers


def split(recording):
    sentence, parts = Explorer(recording).lead.split
    return sentence, {name: ns / MS for name, _, ns in parts if ns}


def kernels(**lengths):
    """One after another, each from a line of its own."""
    made, now, ids = MadeUp(), 0, []
    for line, (name, ms) in enumerate(lengths.items(), 2):
        ids.append(made.command(name, now * MS, (now + ms) * MS, enqueued=0, line=line))
        now += ms
    made.wait(0, now * MS)
    made.batch.dependencies.add(ids[-1] + 1, ids[-1])
    return made


def test_an_idle_device_leads_to_the_hosts_line_in_every_form_of_the_result():
    recording = recording_of(two_callers())
    sentence = "The device was idle for 60% of the 100 ms, mostly while the host ran In[1] line 3."
    assert split(recording) == (sentence, {"kernels": 40, "host code": 60})
    profile = Profile(recording)
    for shown in (repr(profile), profile._repr_html_(), Explorer(recording).message()[0]["lead"]):
        text = " ".join(html.unescape(re.sub("<[^>]*>", "", shown)).split())
        change = "Best change: Keep the device busy · 60% of the time at stake (60 ms)"
        assert 0 <= text.find(sentence) < text.find(change) < text.find("time.sleep(0.06)") < 400
        assert (text.count("Move the host's work"), "secret" in text) == (1, False)


def test_a_busy_device_leads_to_the_kernel_and_the_line_that_launches_it():
    recording = recording_of(kernels(small=20, large=75), text="a\nsmall()\nlarge()")
    assert split(recording) == (
        "Kernels took 95% of the 100 ms, mostly in large.",
        {"kernels": 95, "idle": 5},
    )
    change = Explorer(recording).lead.change
    assert (change.title, change.where, change.code) == (
        "Speed up the kernel large",
        "In[1] line 3",
        "large()",
    )
    assert re.fullmatch(r"twice as fast would save 3[78]% of the time", change.gain)


def test_time_that_may_hold_missing_work_is_not_called_idle():
    made = kernels(scale=30)
    made.store.count_lost("commands", 2)
    sentence, parts = split(recording_of(made))
    assert (parts, "idle" in sentence) == ({"kernels": 30, "unknown": 70}, False)
    assert Explorer(recording_of(made)).lead.change is None


def test_a_large_profile_has_the_same_device_time_without_the_causes_of_the_rest(monkeypatch):
    made = two_callers()
    made.command("copy", 50 * MS, 70 * MS, kind="copy")
    made.command("ncclAllReduce", 45 * MS, 55 * MS)
    on_device = {"kernels": 40, "communication": 10, "copies": 5}
    assert split(recording := recording_of(made))[1] == on_device | {"host code": 45}
    monkeypatch.setattr("gpuprof_nb._views.lead.split.MOST_COMMANDS", 3)
    assert split(recording)[1] == on_device | {"idle": 45}


def test_the_profilers_own_time_is_in_no_part():
    recording = recording_of(kernels(scale=45))
    recording = replace(recording, stats={**recording.stats, OWN_SPANS: [[50 * MS, 100 * MS]]})
    assert split(recording) == ("Kernels took 90% of the 50 ms, all in scale.", {"kernels": 45, "idle": 5})


def test_a_cell_with_no_device_work_is_split_by_line():
    made = MadeUp()
    for line, start, end in ((3, 0, 30), (4, 30, 100)):
        made.host_samples(ticks(start, end), made.stack(("<module>", "cell.py", line)))
    assert split(recording_of(made)) == (
        "No device work was recorded; on the host, In[1] line 4 took 70% of the 100 ms.",
        {"In[1] line 4": 70, "In[1] line 3": 30},
    )
    assert split(recording_of(MadeUp(), 1)) == ("No device work was recorded in the 1 ms.", {})


def test_a_loop_on_the_cpu_is_split_by_phase():
    assert split(profile_of(device=False, warm_up_ms=20)._recording) == (
        "The backward pass took 29% of the 140 ms, or 8 ms of each 20 ms step.",
        {"data": 10, "forward": 30, "backward": 40, "optimizer": 15, "other": 5, "warm-up": 40},
    )


def test_a_cluster_is_not_called_busy_because_one_worker_is():
    cluster = PaperCluster("ab")
    for worker, end in zip(cluster.workers, (100, 20), strict=True):
        worker.task("fit", 0, end, kernel=end - 10)
        worker.send(100)
    assert split(cluster.profile(100)._recording) == (
        "Workers ran tasks for 60% of the 100 ms on average, from 20% (worker b) to 100% (worker a).",
        {"kernels": 50, "tasks on the host": 10, "idle": 40},
    )


def test_running_out_of_memory_comes_before_speed():
    holders = [Holder("history", "a", 5_000_000, 1, None), Holder("model", "a", 9_000_000, 1, None)]
    lead = Explorer(replace(recording_of(two_callers()), holders=holders)).lead
    assert lead.split == ("Memory ran out after 100 ms, and model holds the most: 9 MB.", [])
    assert lead.change is None


@pytest.mark.parametrize("kind", CURES)
def test_each_cure_is_of_a_documented_finding(kind):
    assert re.search(
        rf"^\| (.*, )?{kind}(, .*?)? \|",
        (Path(__file__).parents[2] / "docs/findings.md").read_text("utf-8"),
        re.M,
    )


def test_a_note_says_nothing_that_has_been_said():
    notes = [
        "A is missing. Install it.",
        "B is missing. Install it.",
        SHADOW_GAPS,
        "No CUDA command was seen.",
    ]
    assert shown_notes(notes, [f"The device idled. {SHADOW_GAPS}"]) == [
        "A is missing. Install it.",
        "B is missing.",
    ]


def test_a_kernel_has_one_label_live_in_the_tables_in_findings_and_in_what_if():
    made, names = MadeUp(), [f"void step<{kind}>(int)" for kind in ("double", "float")]
    made.command(names[0], 0, 1000, device="b")
    for i in range(1, 500):
        made.command(names[1], i * 100_000, i * 100_000 + 30_000)
    live, _ = Feed(METRICS, 10 * MS).update(made.snapshot(50 * MS), 50 * MS)
    profile, label = made.profile(50 * MS), "step [float]"
    assert [row[1] for row in live["top"]] == [label, "step [double]"]
    assert [Explorer(profile._recording, device).top[0][1].name for device in (None, "a")] == [label] * 2
    assert f"most often {label})" in profile.findings()["evidence"][0]
    assert profile.what_if(label, 1)["target"].item() == names[1]


def test_steps_with_no_phases_are_not_called_other_code():
    made = MadeUp()
    for start in range(0, 80, 20):
        made.step(start * MS, (start + 20) * MS)
    assert "Steps of 20 ms each took 80% of the 100 ms." in repr(made.profile(100 * MS))
