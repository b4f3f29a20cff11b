"""steps(), by_module() and by_operator(), on loops with exact answers."""

from dataclasses import replace

import pandas as pd
import pytest

import gpuprof_nb as gp
from gpuprof_nb._model.columns import SCHEMAS
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.tables import rows_of
from tests.analysis.framework.loops import AUTOGRAD, ms, profile_of, training
from tests.made_up import MS, MadeUp

PHASES = ["data_ns", "forward_ns", "backward_ns", "optimizer_ns", "other_ns"]


def by_name(table, *columns):
    return {name: tuple(row) for name, *row in rows_of(table[[table.columns[0], *columns]])}


def test_each_step_is_split_into_its_phases():
    steps = profile_of(warm_up_ms=30).steps()
    assert rows_of(steps[PHASES]) == [ms(2, 6, 8, 3, 31), *[ms(2, 6, 8, 3, 1)] * 5]
    assert steps["device_busy_ns"].tolist() == [9 * MS] * 6
    assert steps["step"][steps["warm_up"]].tolist() == [0] and steps["step"][steps["sampled"]].tolist() == [2]
    assert profile_of(device=False).steps()["device_busy_ns"].isna().all()


def test_warm_up_is_judged_for_each_kind_and_ends_at_the_first_usual_step():
    made, now = MadeUp(), 0
    lengths = [("train", n) for n in (90, 30, 10, 40, 10, 10, 11)] + [("eval", n) for n in (9, 2, 2)]
    for kind, length in lengths:
        made.step(now, now := now + length * MS, kind)
    assert made.profile(now).steps().query("warm_up")["step"].tolist() == [0, 1, 7]


def test_a_phase_within_another_is_counted_once():
    made = MadeUp()
    ids = made.step(0, 10 * MS, optimizer=ms(1, 9))
    made.span("phase", "forward", *ms(2, 4), ids["optimizer"])  # in a closure
    made.span("phase", "backward", *ms(4, 7), ids["optimizer"])
    assert rows_of(made.profile(10 * MS).steps()[PHASES]) == [ms(0, 2, 3, 3, 2)]


def test_a_module_has_the_backward_work_of_its_operators():
    table = profile_of().by_module()
    assert by_name(table, "type", "calls", "forward_ns", "backward_ns", "device_ns", "flops") == {
        "": ("Net", 1, *ms(6, 6, 9), 46_000),
        "body": ("Linear", 1, *ms(4, 4, 6), 22_000),
        "head": ("Linear", 1, *ms(1.5, 2, 3), 24_000),
    }
    assert rows_of(table[["module", "sampled_steps", "all_steps"]])[:2] == [("", 1, 6), ("body", 1, 6)]


def test_device_time_goes_to_the_innermost_operator():
    profile = profile_of(sampled=(2, 4))
    assert by_name(profile.by_operator(), "calls", "host_ns", "inclusive_ns", "device_ns", "flops") == {
        "aten::mm": (8, *ms(20, 20, 18), 92_000),
        "aten::linear": (4, *ms(2, 11, 0), None),
        "MmBackward0": (4, *ms(1, 12, 0), None),
    }
    assert rows_of(profile.by_operator(shapes=True)[["shapes", "launches", "sampled_steps"]][:2]) == [
        ("[[11, 4], [4, 4]]", 4, 2),
        ("[[12, 4], [4, 4]]", 4, 2),
    ]
    assert profile_of(device=False).by_operator()["device_ns"].isna().all()


def test_a_sample_leaves_out_set_up_and_warm_up_but_a_whole_recording_does_not():
    def calls(sampled):
        made, end = training(sampled=sampled, warm_up_ms=30)
        made.span("operator", "aten::mm", end, end + MS)
        return rows_of(made.profile(end + MS).by_operator()[["calls", "sampled_steps"]])[0]

    assert [calls((0, 1, 4)), calls((0,)), calls(range(6))] == [(8, 2), (4, 1), (25, 6)]


def test_work_is_counted_once_and_where_the_time_is():
    made, parent = MadeUp(), MISSING
    for name in ("conv2d", "convolution", "_convolution", "cudnn_convolution", "add"):
        work = {"convolution": (500, 50), "add": (7, 7)}.get(name, (MISSING, MISSING))
        parent = made.span("operator", f"aten::{name}", 0, MS, parent, work=work)
    made.span("operator", "aten::mm", *ms(2, 3), work=(5, 5))
    made.span("operator", "aten::mm", *ms(3, 4))
    table = made.profile(4 * MS).by_operator()
    assert by_name(table.dropna(subset="flops"), "flops", "bytes") == {"aten::cudnn_convolution": (500, 50)}


def test_an_operator_that_calls_its_other_overload_keeps_its_work():
    made = MadeUp()
    outer = made.span("operator", "aten::mul", *ms(0, 4), work=(5, 40))
    made.span("operator", "aten::mul", *ms(1, 2), outer, work=(5, 48))
    assert rows_of(made.profile(4 * MS).by_operator()[["flops", "bytes", "inclusive_ns"]]) == [
        (5, 40, 4 * MS)
    ]


def test_a_module_that_calls_itself_counts_once():
    made = MadeUp()
    made.span("module", "cell", *ms(1, 2), made.span("module", "cell", *ms(0, 4)))
    assert by_name(made.profile(4 * MS).by_module(), "calls", "forward_ns") == {"cell": (2, 4 * MS)}


def test_backward_kernels_get_their_forward_lines_in_every_step_like_a_sampled_one():
    made, end = training()
    made.command("only here", *ms(115.7, 115.9), line=None, thread=AUTOGRAD)
    profile = made.profile(end)
    lines = dict(rows_of(profile.by_line()[["line", "device_ns"]]))
    assert lines == {11: (6 * 2 + 5 * 4) * MS, 12: (6 * 1 + 5 * 2) * MS, None: 6.2 * MS}
    assert dict(rows_of(profile.by_line(inclusive=True)[["line", "device_ns"]]))[4] == 48 * MS


def test_a_kernel_from_the_users_own_backward_function_keeps_its_line():
    made, end = training(steps=3)
    made.command("custom", *ms(55.7, 55.9, 54), line=30, thread=AUTOGRAD)
    made.command("plain", *ms(55.9, 56, 54.5), line=5, thread=AUTOGRAD)  # at `loss.backward()`
    assert made.profile(end).commands["line"].tolist()[-2:] == [30, 11]


def test_ranks_add_up_and_keep_their_own_steps(tmp_path):
    one = profile_of()
    for rank in range(2):
        about = {"rank": rank, "world_size": 2, "origin_ns": rank * 3 * MS, "machine": "one"}
        gp.Profile(replace(one._recording, about=about)).save(tmp_path / f"{rank}.gpuprof")
    pd.testing.assert_frame_equal(gp.load(tmp_path / "0.gpuprof").by_module(), one.by_module())
    both, shown = gp.load(tmp_path), ["step", *PHASES, "device_busy_ns", "sampled"]
    assert rows_of(both.steps().query("worker == 'rank 1'")[shown]) == rows_of(one.steps()[shown])
    assert both.by_module()["backward_ns"].tolist() == (2 * one.by_module()["backward_ns"]).tolist()
    assert rows_of(both.by_operator()[["device_ns", "sampled_steps", "all_steps"]])[0] == (18 * MS, 2, 12)


@pytest.mark.parametrize("name", ["steps", "by_module", "by_operator"])
def test_without_spans_the_tables_are_empty(name):
    made = MadeUp()
    made.command("k", 0, MS)
    table = getattr(made.profile(MS), name)()
    assert table.empty and table.dtypes.astype(str).to_dict().items() <= SCHEMAS[name].items()


def test_links_that_go_round_in_a_circle_are_ignored():
    made = MadeUp()
    made.span("module", "a", 0, MS, parent=1, forward=1)
    made.span("operator", "b", 0, MS, parent=0, forward=0)
    made.command("k", 2 * MS, 3 * MS, line=None)
    profile = made.profile(3 * MS)
    assert profile.by_operator()["host_ns"].tolist() == [MS] and len(profile.by_module()) == 1
