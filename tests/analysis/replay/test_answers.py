"""How questions are asked, and how they are answered or refused."""

from collections import defaultdict

import pandas as pd
import pytest
from pytest import approx

import gpuprof_nb as gp
from gpuprof_nb._model.columns import SCHEMAS
from gpuprof_nb._views.result import what_if as view
from gpuprof_nb._views.result.explorer import Explorer
from tests.analysis.replay.simulated import MS, Machine, gains, run
from tests.analysis.replay.test_cases import requests, two_devices
from tests.formats import example
from tests.formats.example import command, recording, rows

LONG_NAME = "void at::native::elementwise_kernel<4, at::native::FillFunctor<float> >(int, char*)"


@pytest.fixture(scope="module")
def profile():
    return run(requests)


def changed(profile, **fields):
    return gp.Profile(example.changed(profile._recording, **fields))


def test_with_no_arguments_every_target_is_ranked_over_ten_speed_ups(profile):
    table = profile.what_if()
    assert table.dtypes.astype(str).to_dict() == SCHEMAS["what_if"]
    assert table[["target", "kind"]].drop_duplicates().to_numpy().tolist() == [
        ["infer", "kernel"],
        ["In[1] line 2", "line"],
        ["reply", "region"],
        ["request", "region"],  # it gains the most, but only wraps the others
    ]
    assert table["speedup"][:10].tolist() == approx([0.1 * step for step in range(1, 11)])
    assert set(table["method"]) == {"replay"}
    assert table["point"].isna().all()
    assert table["caveat"].isna().all()


@pytest.mark.parametrize("line", [2, "line 2", "In[1] line 2", "In[1]:2", " In[1]  Line 2 ", ["cell:2", 2]])
def test_a_line_can_be_named_in_several_ways(profile, line):
    assert profile.what_if(line, 1)["target"].tolist() == ["In[1] line 2"]


def test_a_kernel_answers_to_its_short_name_and_keeps_its_whole_one():
    profile = run(lambda m: m.wait(m.launch(LONG_NAME, 5)))
    assert profile.what_if("elementwise_kernel<FillFunctor>", 1)["target"].tolist() == [LONG_NAME]


def test_a_name_that_two_kinds_share_gives_both():
    m = Machine()
    for _ in range(3):
        with m.region("step"):
            m.work(10)
            m.wait(m.launch("step", 10))
        m.mark("step")
    assert m.profile().what_if("step", 1, "step")[["kind", "point", "gain"]].to_numpy().tolist() == [
        ["region", "step (throughput)", 1],
        ["kernel", "step (throughput)", 0.5],
        ["region", "step (latency)", 1],
        ["kernel", "step (latency)", 0.5],
    ]


def test_a_lines_compilations_count():
    m = Machine()
    m.work(75)
    m.wait(m.launch("kernel", 25))
    built = {"thread": 1, "start_ns": 5 * MS, "end_ns": 65 * MS, "file": "cell", "line": 7}
    assert gains(m.profile(compilations=[built]), 7, [0.5]) == approx([0.3])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"target": "infre"}, ValueError, "unknown target 'infre'; this profile has 'infer'"),
        ({"target": 99}, ValueError, "has 'In[1] line 2'"),
        ({"target": []}, ValueError, "no target was named"),
        ({"target": 0.5}, TypeError, "a target is a name"),
        ({"speedups": 30}, ValueError, "from 0 to 1 (0.5 is twice as fast)"),
        ({"speedups": [float("nan")]}, ValueError, "from 0 to 1"),
        ({"speedups": "30%"}, TypeError, "a number from 0 to 1"),
        ({"speedups": []}, ValueError, "no speed-up was given"),
        ({"point": "serve"}, ValueError, "unknown point 'serve'; this profile has 'served'"),
        ({"point": 3}, TypeError, "a point is the name"),
    ],
)
def test_a_bad_question_names_its_fault(profile, arguments, error, message):
    with pytest.raises(error) as raised:
        profile.what_if(**arguments)
    assert message in str(raised.value)


def test_with_nothing_to_analyse_it_says_what_is_lacking():
    with pytest.raises(ValueError, match=r"nothing to speed up.*no region"):
        gp.Profile(recording()).what_if()
    with pytest.raises(ValueError, match=r"has none. Call gp.progress\('done'\)"):
        run(lambda m: m.launch("kernel", 1)).what_if(point="done")
    assert "Best target" not in repr(gp.Profile(recording()))


def test_it_refuses_a_profile_that_lost_commands(profile, tmp_path):
    lossy = changed(profile, dropped={"samples": 0, "commands": 3, "waits": 0})
    for ask in (lossy.what_if, lambda: lossy.export(tmp_path / "x.coz")):
        with pytest.raises(ValueError, match="lost 3 commands"):
            ask()
    assert not list(tmp_path.iterdir())
    assert "lost 3 commands" in repr(lossy)
    assert "lost 3 commands" in Explorer(lossy._recording).answer({"ask": "curves"})[0]["reason"]
    assert gains(changed(profile, dropped={"samples": 9}), "infer", [1]) == gains(profile, "infer", [1])


def caveat(profile):
    return profile.what_if(speedups=1)["caveat"].fillna("")[0]


def test_a_cpu_device_is_a_caveat_only_where_it_ran_beside_the_host(profile):
    assert caveat(changed(profile, host_devices=["gpu"])) == ""
    beside = run(lambda m: (m.launch("kernel", 50), m.work(80)))
    assert "ran beside the host for 50 ms" in caveat(changed(beside, host_devices=["gpu"]))


@pytest.mark.filterwarnings("ignore:The behavior of DataFrame concatenation:FutureWarning:.*test_answers")
def test_what_the_recording_lacks_is_a_caveat(profile):
    blind = changed(profile, dependencies=rows("dependencies"))
    assert "waited 330 ms for something that was not recorded" in caveat(blind)
    untimed = pd.concat([profile.commands, rows("commands", command(999, enqueued_ns=5, thread=1))])
    assert "Without times for 1 command" in caveat(changed(profile, commands=untimed.reset_index(drop=True)))


def test_kernels_with_no_host_calls_keep_their_gaps():
    commands = [command(0, 10, 30, name="a"), command(1, 40, 100, name="b")]
    profile = gp.Profile(recording(commands=commands, duration_ns=100))
    assert gains(profile, ["a", "b"], [0.5]) == approx([0.3, 0.1])
    assert "Without a host call for 2 commands" in caveat(profile)


def test_a_queues_first_kernel_with_no_host_call_keeps_its_gap_too():
    together = [command(1, 50, 100, name="b", queue=1), command(2, 50, 90, name="c", queue=2)]
    profile = gp.Profile(recording(commands=[command(0, 0, 40, name="a"), *together], duration_ns=100))
    assert gains(profile, "a", [0.5]) == approx([0.2])


def test_tight_launches_and_deep_queues_are_caveats():
    m = Machine()
    for _ in range(1500):
        m.work(0.01)
        m.launch("kernel", 0.1)
    assert "1,499 launches came within 30 µs" in caveat(m.profile())
    assert "commands were queued" in caveat(m.profile())


def test_overlapping_tasks_are_a_caveat():
    tasks = [
        {"id": i, "name": "task", "thread": 1, "start_ns": 10 * i, "end_ns": 50 + 10 * i} for i in (0, 1)
    ]
    assert "asyncio" in caveat(gp.Profile(recording(regions=tasks, duration_ns=100)))


def test_the_answer_survives_a_file(profile, tmp_path):
    profile.save(tmp_path / "x.gpuprof")
    pd.testing.assert_frame_equal(gp.load(tmp_path / "x.gpuprof").what_if(), profile.what_if())


def test_the_summary_names_the_best_target_and_the_most_it_can_gain(profile, monkeypatch):
    expected = (
        "Best target: infer · kernel Predicted: twice as fast, it would save 16% of the time; at most 31% "
        "(330 ms)."
    )
    assert expected in " ".join(repr(profile).split())
    assert "at most 31% (330 ms)" in profile._repr_html_()
    assert "Best target: none" in repr(run(lambda m: (m.launch("hidden", 5), m.work(50))))
    machine = Machine()
    with machine.region("all"):
        machine.launch("hidden", 5)
        machine.work(50)
    assert "Put gp.region around each part" in " ".join(repr(machine.profile()).split())
    monkeypatch.setattr(view, "MOST_ROWS_UNASKED", 10)
    assert "Call what_if()" in repr(profile)


def test_a_region_around_everything_does_not_hide_what_is_inside_it():
    def program(m):
        with m.region("step"):
            with m.region("load"):
                m.work(60)
            m.wait(m.launch("infer", 40))

    profile = run(program)
    assert (
        "Best target: load · region Predicted: twice as fast, it would save 30% of the time; at most 60% "
        "(60 ms). The best command is infer, with at most 40%."
    ) in " ".join(repr(profile).split())
    explorer = Explorer(profile._recording)
    curves = {curve["cells"][0]: curve["colour"] for curve in explorer.what_if.curves(None)["curves"]}
    assert curves == dict(map(explorer.timeline.look_of, range(3)))


def test_one_devices_view_still_replays_them_all():
    recorded = run(two_devices(100, 80))._recording
    curves = Explorer(recorded, "left").answer({"ask": "curves"})[0]["curves"]
    assert {c["cells"][0]: c["gains"][-1] for c in curves if c["cells"][1] == "kernel"} == approx(
        {"a": 0.2, "b": 0}
    )


def read_coz(path):
    """Gains by point, target and speed-up, from the time that each visit takes."""
    periods, experiment = defaultdict(dict), None
    for line in path.read_text("utf-8").splitlines():
        kind, *fields = line.split("\t")
        record = dict(field.split("=") for field in fields)
        assert kind in ("startup", "experiment", "throughput-point", "latency-point", "runtime")
        if kind == "experiment":
            experiment = record
            assert record["predicted"] == "1"
        elif kind.endswith("point"):
            visits = int(record.get("delta") or record["arrivals"])
            assert visits >= 5
            key = (kind, record["name"], experiment["selected"])
            periods[key][float(experiment["speedup"])] = int(experiment["duration"]) / visits
    return {
        key: {speedup: 1 - period / own[0] for speedup, period in own.items()} for key, own in periods.items()
    }


def test_a_coz_file_holds_the_curves_marked_as_predictions(profile, tmp_path):
    profile.export(tmp_path / "x.coz")
    curves = read_coz(tmp_path / "x.coz")
    for kind, point in (("throughput", None), ("throughput", "served"), ("latency", "request")):
        curve = curves[f"{kind}-point", f"{point or 'whole profile'} (predicted)", "infer [kernel]"]
        assert list(curve.values()) == approx([0, *gains(profile, "infer", None, point)], abs=1e-6)


def test_names_cannot_break_a_coz_record(tmp_path):
    run(lambda m: m.wait(m.launch("a=b\tspeedup=9\nruntime", 5))).export(tmp_path / "x.COZ")
    assert [key[2] for key in read_coz(tmp_path / "x.COZ")] == [r"a\x3db\tspeedup\x3d9\nruntime [kernel]"]
