"""What is called faster, slower or the same, and for how much work."""

import numpy as np
import pytest

import gpuprof_nb as gp
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.tables import rows_of, table_of_rows
from tests.analysis.comparison.runs import changed, noisy, overall, profile_of
from tests.made_up import MS, MadeUp
from tests.views.test_views import NASTY, picture_of


def verdicts(before, after):
    """Of the whole, and of the one kernel."""
    result = gp.compare(before, after)
    return result.verdict, result.kernels["verdict"].item()


def test_ratios_for_each_kernel_and_overall():
    result = gp.compare(
        profile_of(same=[10] * 4, faster=[100] * 4, gone=[5], once=[50]),
        profile_of(same=[10] * 4, faster=[20] * 8, new=[7], once=[60]),
    )
    assert rows_of(result.kernels.loc[:, :"within_noise"].drop(columns="kind")) == [
        ("faster", 4, 8, 100, 20, 0.2, 400, 160, 0.4, False),
        ("once", 1, 1, 50, 60, 1.2, 50, 60, 1.2, False),
        ("new", 0, 1, None, 7, None, 0, 7, None, False),
        ("gone", 1, 0, 5, None, None, 5, 0, 0.0, False),
        ("same", 4, 4, 10, 10, 1.0, 40, 40, 1.0, True),
    ]
    rows = {measure: rest[:4] for measure, _, *rest in rows_of(result.overall)}
    assert rows["elapsed"][:3] == [495, 267, 267 / 495]
    assert rows["launches"] == [10, 14, 1.4, False]
    assert next(line for line in repr(result).splitlines() if line.startswith("same")).endswith(
        "the same within 5%"
    )


def test_it_opens_with_one_sentence():
    result = gp.compare(profile_of(k=[100 * MS] * 10), profile_of(k=[66 * MS] * 10))
    assert result.sentence == "Faster: 34% less time (29% to 39%), from 1 s to 660 ms."
    assert repr(result).splitlines()[0] == result.sentence


@pytest.mark.parametrize("growth", [1, 2, 6])
@pytest.mark.parametrize(("factor", "verdict"), [(1 / 3, "faster"), (2, "slower")])
def test_work_that_grows_through_the_loop_is_not_noise(growth, factor, verdict):
    work = np.linspace(0.01, 1, 200) ** growth * 48 * MS
    before, after = profile_of(k=noisy(1, work)), profile_of(k=noisy(2, factor * work))
    assert verdicts(before, after) == (verdict, verdict)
    row = gp.compare(before, after).kernels.iloc[0]
    assert 0.7 * factor < row.ratio_low < factor < row.ratio_high < 1.4 * factor


def test_growth_that_was_cured_is_not_noise():
    before = profile_of(k=np.linspace(0, 6 * MS, 200))
    assert verdicts(before, profile_of(k=[MS] * 200)) == ("faster", "faster")


@pytest.mark.parametrize("calls", [1, 2, 3, 200])
def test_twice_the_work_in_each_call_is_slower_however_wild_the_calls(calls):
    wild = np.random.default_rng(0).lognormal(16, 1, calls)
    assert verdicts(profile_of(k=wild), profile_of(k=2 * wild)) == ("slower", "slower")


@pytest.mark.parametrize("seed", range(5))
def test_a_threefold_change_is_called_through_any_noise(seed):
    before, after = np.random.default_rng(seed).lognormal(16, 2, (2, 12))
    assert (
        verdicts(profile_of(k=before), profile_of(k=after * 3 * before.sum() / after.sum()))
        == ("slower",) * 2
    )


def test_twice_as_many_calls_are_slower_in_all_and_the_same_for_each():
    result = gp.compare(profile_of(k=noisy(1, MS, 400)), profile_of(k=noisy(2, MS, 800)))
    assert (result.verdict, *result.kernels.loc[0, ["verdict", "within_noise"]]) == ("slower", "same", False)
    assert result.sentence.endswith("different amounts of work (400 and 800 kernel calls).")
    assert repr(result).splitlines()[1].startswith("Kernel time for each call: the same within")


@pytest.mark.parametrize("after", [[100_000], [10_000] * 10])
def test_copy_time_from_33_ms_to_a_tenth_of_one_is_faster(after):
    before = profile_of(kind="copy", copy=[30 * MS] + [MS / 3] * 9)
    result = gp.compare(before, profile_of(kind="copy", copy=after))
    assert (overall(result, "verdict")["copy time"], overall(result, "within_noise")["copy time"]) == (
        "faster",
        False,
    )


def test_noise_is_not_called_a_change_and_a_real_change_is():
    def found(factor):
        pairs = ((profile_of(k=noisy(s, MS)), profile_of(k=noisy(99 - s, factor * MS))) for s in range(10))
        return {verdicts(*pair)[1] for pair in pairs}

    assert (found(1) <= {"same", "cannot tell"}, found(0.8)) == (True, {"faster"})


def test_one_stall_is_neither_a_change_nor_none():
    result = gp.compare(profile_of(k=[MS] * 100), profile_of(k=[MS] * 50 + [80 * MS] + [MS] * 49))
    assert rows_of(result.kernels[["verdict", "within_noise"]]) == [("cannot tell", None)]


def test_launches_of_different_sizes_are_not_noise():
    def two_sizes(factor):
        return profile_of(lambda i: (1 + i // 40,), k=[factor * 100] * 40 + [factor * 10_000] * 40)

    assert verdicts(two_sizes(1), two_sizes(0.9))[1] == "faster"


def test_fewer_and_larger_calls_are_the_same_work():
    result = gp.compare(
        profile_of(lambda _: (1,), k=[MS] * 100), profile_of(lambda _: (50,), k=[10 * MS] * 2)
    )
    assert (result.kernels["verdict"].item(), "different amounts" in repr(result)) == ("faster", False)


def test_time_that_other_processes_took_is_allowed_for():
    def run(ms, crowded_ms):
        profile = profile_of(k=[ms * MS] * 100)
        return changed(profile, stats={"crowded_share": crowded_ms / ms}, host_devices=["a"])

    result = gp.compare(run(1, 0), run(3, 2))
    assert (result.verdict, result.kernels["verdict"].item()) == ("cannot tell",) * 2
    assert "for about 67% of the run from after." in result.notes[0]
    assert verdicts(run(2, 1), run(4, 2)) == ("slower", "slower")


def test_the_same_builds_with_a_cold_cache_are_no_slowdown():
    def run(*builds_ms):
        made, now = MadeUp(), 0
        for ms in builds_ms:
            made.build(now, now := now + ms * MS)
        made.command("k", now, now + 100 * MS)
        return made.profile(now + 100 * MS)

    assert [gp.compare(run(5), after).verdict for after in (run(900), run(*[5] * 90))] == [
        "cannot tell",
        "slower",
    ]


def test_a_progress_point_gives_the_time_for_each_unit_without_the_set_up():
    before = profile_of(set_up=900 * MS, mark="image", k=[50 * MS] + [10 * MS] * 19)
    result = gp.compare(before, profile_of(set_up=900 * MS, mark="image", k=[50 * MS] + [5 * MS] * 199))
    assert result.sentence == (
        "Faster: 50% less time for each 'image' (46% to 54%), from 10 ms to 5 ms; "
        "the runs hold different amounts of work (20 and 200 of 'image')."
    )
    assert overall(result, "after")[["elapsed", "elapsed per image"]].tolist() == [1945 * MS, 5 * MS]
    assert result.lines["change_ns"].sum() == -5 * MS


def test_a_step_ends_when_its_commands_do_and_other_kinds_of_step_are_left_out():
    def run(steps, ms):
        made, now = MadeUp(), 0
        for step in range(steps):
            if step == 2:
                made.step(now, now + 7 * MS, "eval")
                made.command("e", now, now := now + 7 * MS)
            made.step(now, now + ms * MS)
            made.command("k", now, now := now + ms * MS)
        return made.profile(now)

    def ahead(steps, ms):
        made = MadeUp()
        for step in range(steps):
            made.step(1000 * step, 1000 * step + 1000)
            made.command("k", step * ms * MS, (step + 1) * ms * MS, enqueued=1000 * step)
        return made.profile(steps * ms * MS)

    for make in (run, ahead):
        rows = gp.compare(make(5, 10), make(40, 20)).overall.set_index("measure")
        for measure in ("elapsed per step", "device busy per step"):
            assert rows.loc[measure, ["before", "after", "verdict"]].tolist() == [10 * MS, 20 * MS, "slower"]


def test_the_time_between_a_dashboards_cells_is_left_out():
    def run(thinking_ms):
        made, second = MadeUp(), (20 + thinking_ms) * MS
        made.command("k", 0, 20 * MS)  # it outlasts its cell
        made.command("k", second, second + 10 * MS)
        cells = table_of_rows("cells", [(1, 0, MS), (2, second, second + 10 * MS)])
        return gp.Profile(made.profile(second + 90 * MS)._recording.with_tables(cells=cells))

    result = gp.compare(run(9000), run(500))
    assert result.overall.loc[0, ["before", "after"]].tolist() == [30 * MS, 30 * MS]
    assert (result.lines["before_ns"].sum(), result.lines["change_ns"].any()) == (30 * MS, False)


@pytest.mark.traces
def test_two_windows_with_different_amounts_of_work_are_compared_for_each_call(traces):
    result = gp.compare(*(traces / f"nsys-ai/mfu_2gpu_{when}.sqlite.gz" for when in ("before", "after")))
    top = result.kernels.nlargest(1, "total_before_ns").iloc[0]
    assert (round(top.ratio - 1, 3), round(top.mean_ratio - 1, 3), top.verdict) == (-0.116, 0.002, "same")
    assert "for each call" in result.sentence and "operator per call" in repr(result)
    assert "different amounts of work (4,010 and 3,587 kernel calls)" in result.sentence
    assert "faster" not in repr(result).lower().partition("\n\nline")[0]


def test_untimed_commands_make_totals_na_and_losses_are_named():
    made = MadeUp()
    made.command("k", 0, 5)
    made.command("k", MISSING, MISSING, enqueued=5)
    made.store.count_lost("commands", 2)
    result = gp.compare(profile_of(k=[5, 5]), made.profile(MS))
    assert rows_of(result.kernels[["total_after_ns", "ratio", "within_noise"]]) == [(None, None, None)]
    assert "The profile from after is not whole (2 commands lost)" in repr(result)


def test_a_run_that_failed_half_way_is_not_faster():
    result = gp.compare(profile_of(k=[MS] * 90), changed(profile_of(k=[MS] * 9), about={"has_failed": True}))
    assert (result.verdict, result.predictions.empty) == ("cannot tell", True)


def test_names_that_shorten_alike_are_told_apart_among_both_profiles():
    a, b, c = (f"void scale<{size}>(float*)" for size in (1, 2, 4))
    before = profile_of(**{a: [10] * 4, b: [50] * 5})

    def calls(after):
        rows = (
            line.split("  ")
            for line in repr(gp.compare(before, after)).splitlines()
            if line.startswith("scale")
        )
        return {row[0]: next(cell for cell in row if "→" in cell).strip() for row in rows}

    assert calls(profile_of(**{a: [10] * 4, b: [5] * 5})) == {"scale [1]": "4 → 4", "scale [2]": "5 → 5"}
    assert calls(profile_of(**{c: [1], b: [5] * 5, a: [10] * 4})) == {
        "scale [1]": "4 → 4",
        "scale [2]": "5 → 5",
        "scale [4]": "0 → 1",
    }


def test_names_stay_text_in_the_plot_and_the_tables():
    result = gp.compare(profile_of(), profile_of(**{NASTY: [5]}))
    html = result._repr_html_()
    assert (html.count("<img"), "\x1b" in repr(result)) == (1, False)
    assert any(text.startswith("<img src=x") for text in picture_of(html).itertext())


def test_files_are_taken_and_other_things_are_named(tmp_path):
    profile = profile_of(k=[5])
    profile.save(tmp_path / "a.gpuprof")
    assert gp.compare(tmp_path / "a.gpuprof", profile).kernels["ratio"].item() == 1
    with pytest.raises(TypeError, match=r"not Session; for a session, pass its \.profile"):
        gp.compare(gp.Session(), profile)
