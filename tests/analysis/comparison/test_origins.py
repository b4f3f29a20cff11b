"""Where a change came from, and what was predicted for it."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

import gpuprof_nb as gp
from gpuprof_nb._analysis.comparison.matching import code_of, matched
from gpuprof_nb._model.records import Source
from gpuprof_nb._model.tables import rows_of
from tests.analysis.comparison.runs import with_text
from tests.made_up import MS, MadeUp
from tests.stacked import ticks


def counterparts(old, new):
    """Each is a dict of files and their texts, with `;` between lines."""
    empty = MadeUp().profile(1)._recording
    before, after = (
        replace(empty, sources={file: Source(file, text.replace(";", "\n")) for file, text in own.items()})
        for own in (old, new)
    )
    return {
        f"{a[0]}{a[1]}": f"{b[0]}{b[1]}"
        for a, b in matched(before, after, code_of(before), code_of(after)).items()
    }


@pytest.mark.parametrize(
    ("old", "new", "pairs"),
    [
        ({"a": "f(x);wait();g(y);wait()"}, {"a": ";;f(x);wait();g(y);wait()"}, "a1 a3 a2 a4 a3 a5 a4 a6"),
        ({"a": "load();train();plot(z)"}, {"b": "plot(z);load();  train()"}, "a1 b2 a2 b3 a3 b1"),
        ({"a": "x = slow(data, 1);stay()"}, {"b": "stay();x = slow(data, 2)"}, "a1 b2 a2 b1"),
        ({"a": "top();sleep(1);end()"}, {"b": "top();y @= W;end()"}, "a1 b1 a2 b2 a3 b3"),
        ({"a": "load();sleep(1);end()"}, {"b": "load()", "c": "end()"}, "a1 b1 a3 c1"),
        ({"a": "run()", "m": "run()"}, {"m": "import x;run()", "b": "run()"}, "a1 b1 m1 m2"),
    ],
    ids=["shifted", "moved to a cell", "moved and edited", "rewritten", "split and removed", "in a module"],
)
def test_lines_match_across_edits_and_cells(old, new, pairs):
    words = pairs.split()
    assert counterparts(old, new) == dict(zip(words[::2], words[1::2], strict=True))


def loop(host_ms, kernel_ms, first_line=1):
    """Ten passes of host work and then a kernel, which is waited for."""
    made, now = MadeUp(), 0
    host, waiting = (made.stack(("<module>", "cell.py", first_line + step)) for step in (0, 2))
    for _ in range(10):
        made.host_samples(np.arange(now + MS // 2, now := now + host_ms * MS, MS), host, period_ns=MS)
        command = made.command("k", now, end := now + kernel_ms * MS, line=first_line + 1)
        made.wait(now, end, line=first_line + 2, stack=waiting)
        made.batch.dependencies.add(command + 1, command)
        made.host_samples(np.arange(now + MS // 2, now := end, MS), waiting, period_ns=MS)
    return made.profile(now)


TEXT = 'prepare("secret")\nlaunch()\nwait()'


def test_a_line_that_moved_is_named_and_the_changes_add_up(tmp_path):
    with_text(loop(30, 10), TEXT).save(tmp_path / "before.gpuprof")
    result = gp.compare(tmp_path / "before.gpuprof", with_text(loop(10, 10, 3), "\n# why\n" + TEXT, "In[2]"))
    assert rows_of(result.lines) == [
        ("In[1]", 1, "In[2]", 3, 'prepare("…")', "host", 300 * MS, 100 * MS, -200 * MS),
        ("In[1]", 2, "In[2]", 4, "launch()", "kernel", 100 * MS, 100 * MS, 0),
    ]
    assert repr(result).splitlines()[1] == "The change came from In[1] line 1 → In[2] line 3 (−200 ms)."
    assert "secret" not in repr(result) + result._repr_html_()


def test_the_gain_that_was_predicted_stands_beside_the_measured_one():
    before = with_text(loop(30, 20), TEXT)
    result = gp.compare(before, with_text(loop(15, 5), TEXT))
    table = result.predictions
    assert table["target"].tolist() == ["k", "In[1] line 1", "all of these"]
    assert table["gain"].tolist() == pytest.approx([0.3, 0.3, 0.6], abs=0.01)
    assert (table["gain"][0], table["measured_gain"][0]) == (before.what_if("k", 0.75)["gain"].item(), 0.6)
    assert (
        "What changed: k takes 75% less time; In[1] line 1 takes 50% less time. "
        "For that, what-if predicts 60% less time, and 60% less time was measured."
    ) in repr(result)


def test_set_up_is_not_spread_over_the_steps_of_a_longer_run():
    def run(steps, host_ms):
        made, edges = MadeUp(), 500 + host_ms * np.arange(steps + 1)
        for line, (start, end) in enumerate([(0, 500), (500, edges[-1])], 1):
            made.host_samples(ticks(start, end), made.stack(("<module>", "cell.py", line)))
        for start, end in pairwise((edges * MS).tolist()):
            made.step(start, end)
        return with_text(made.profile(int(edges[-1]) * MS), "set_up()\ntrain()")

    table = gp.compare(run(20, 40), run(60, 20)).predictions
    assert table["target"].tolist() == ["In[1] line 2"]
    assert table[["speedup", "gain", "measured_gain"]].iloc[0].tolist() == pytest.approx([0.5] * 3, abs=0.03)


def test_a_faster_kernel_off_the_critical_path_predicts_no_gain():
    def run(ms):
        made = MadeUp()
        made.command("long", 0, 100 * MS)
        made.command("beside", 0, ms * MS, queue=1)
        return made.profile(100 * MS)

    assert rows_of(gp.compare(run(80), run(20)).predictions[["target", "gain", "measured_gain"]]) == [
        ("beside", 0, 0)
    ]


def training(steps, data_ms, product_ms):
    """The first step warms up, and only the third has its operators, which slow it."""
    made, now = MadeUp(), 0
    for step in range(steps):
        loaded = now + data_ms * MS
        end = loaded + (product_ms + 2 + {0: 500, 2: 3}.get(step, 0)) * MS
        forward = made.step(now, now := end, data=(loaded - data_ms * MS, loaded), forward=(loaded, end))[
            "forward"
        ]
        if step == 2:
            made.span("operator", "aten::mm", loaded, loaded + product_ms * MS, forward)
            made.span("operator", "aten::relu", end - MS, end, forward)
    return made.profile(now)


def test_phases_and_operators_are_for_a_usual_step():
    result = gp.compare(training(6, 8, 30), training(30, 8, 10))
    assert result.sentence.startswith("Faster: 50% less time for each step")
    assert rows_of(result.phases) == [("forward", 32 * MS, 12 * MS, -20 * MS), ("data", 8 * MS, 8 * MS, 0)]
    assert rows_of(result.operators) == [("aten::mm", 30 * MS, 10 * MS, -20 * MS), ("aten::relu", MS, MS, 0)]
    assert "came from the forward phase (−20 ms per step); aten::mm (−20 ms per step)." in repr(result)
