"""Phases and modules as targets, with gains in steps a second."""

import pytest

from gpuprof_nb._model.spans import STEP_POINT
from gpuprof_nb._model.tables import rows_of
from tests.analysis.framework.loops import ms, profile_of
from tests.made_up import MS, MadeUp
from tests.stacked import ticks


def rates(profile, *targets):
    table = profile.what_if(targets, 0.5, STEP_POINT)
    return {(name, kind): rate for name, kind, rate in rows_of(table[["target", "kind", "per_second"]])}


def on_the_cpu(sampled):
    """A step of 20 ms. The body takes 4 ms forward and 5 backward, and the head 2 and 1."""
    made = MadeUp()
    for step in range(10):

        def at(*times, begun=20 * step):
            return ms(*(begun + time for time in times))

        ids = made.step(*at(0, 20), data=at(0, 4), forward=at(4, 10), backward=at(10, 18))
        if step in sampled:
            model = made.span("module", "", *at(4, 10), ids["forward"], type="Net")
            for name, forward, backward in (("body", (4, 8), (12, 17)), ("head", (8, 10), (10, 11))):
                module = made.span("module", name, *at(*forward), model)
                operator = made.span("operator", "aten::mm", *at(*forward), module)
                made.span("operator", "MmBackward0", *at(*backward), ids["backward"], operator)
    return made.profile(200 * MS)


@pytest.mark.parametrize("sampled", [(3,), range(10)], ids=["a sample", "every step"])
def test_a_phase_or_a_module_gains_in_every_step(sampled):
    profile = on_the_cpu(sampled)
    saved_ms = {("data", "phase"): 2, ("backward", "phase"): 4, ("body", "module"): 4.5, ("Net", "module"): 6}
    expected = {key: 1000 / (20 - saved) for key, saved in saved_ms.items()}
    assert rates(profile, "data", "backward", "body", "Net") == pytest.approx(expected)
    ((gain, caveat),) = rows_of(profile.what_if("head", 1)[["gain", "caveat"]])
    assert gain == pytest.approx(3 / 20) and ("sample" in (caveat or "")) == (len(sampled) == 1)


def test_the_best_target_is_not_the_whole_model_and_is_given_in_steps_a_second():
    text = " ".join(repr(on_the_cpu((3,))).split())
    assert "Best target: body · module" in text and "(50 → 64.5 steps a second)" in text


def behind_a_device():
    """The host loads for 3 ms while kernels of 6 and 4 ms run, and then waits for the first of them."""
    made = MadeUp()
    for step in range(10):

        def at(*times, begun=10 * step):
            return ms(*(begun + time for time in times))

        ids = made.step(*at(0, 10), forward=at(0, 2), data=at(2, 5))
        for name, start, times in (("body", 0, (0, 6)), ("head", 1, (6, 10))):
            last = made.command(f"{name} kernel", *at(*times, start))
            if step == 4:
                made.span("module", name, *at(start, start + 1), ids["forward"])
        made.wait(*at(5, 10))
        made.batch.dependencies.add(last + 1, last)
    return made.profile(100 * MS)


def test_where_the_device_sets_the_pace_loading_gains_nothing_and_a_module_its_kernels():
    assert rates(behind_a_device(), "data", "body", "head") == pytest.approx(
        {("data", "phase"): 100, ("body", "module"): 1000 / 7, ("head", "module"): 1000 / 8}
    )


def test_backward_work_on_autograds_thread_counts_for_its_phase_and_module():
    table = profile_of().what_if(["backward", "head"], 1, STEP_POINT)
    assert dict(rows_of(table[["target", "gain"]])) == pytest.approx(
        {"backward": 0.4, "head": 3.5 / 20}, abs=0.02
    )


def test_a_line_that_runs_the_whole_loop_is_no_best_target_and_the_rate_is_the_headings():
    made = MadeUp()
    for start in range(0, 200, 20):
        made.step(
            *ms(start, start + 20),
            forward=(*ms(start, start + 8), 1),
            backward=(*ms(start + 8, start + 20), 1),
        )
    for start in range(200, 260, 2):
        made.step(*ms(start, start + 2), "generate")
    made.host_samples(ticks(0, 200), made.stack(("<module>", "cell.py", 1)))
    text = " ".join(repr(made.profile(260 * MS)).split())
    assert "40 steps · 50 steps/s" in text
    assert "Best target: backward · phase" in text and "(50 → 71.4 steps a second)" in text


@pytest.mark.parametrize(
    ("callee", "set_up_ms", "best"),
    [
        ("_find_and_load", 2000, "backward · phase"),
        ("tokenize", 300, "backward · phase"),
        ("tokenize", 2000, "cell.py line 1 · line"),
    ],
    ids=["an import", "a short set-up", "a long set-up"],
)
def test_what_is_done_once_is_the_best_target_only_if_it_dwarfs_the_loop(callee, set_up_ms, best):
    made = MadeUp()
    made.host_samples(ticks(0, set_up_ms), made.stack(("<module>", "cell.py", 1), (callee, "lib/any.py", 5)))
    for start in range(set_up_ms, set_up_ms + 200, 20):
        made.step(*ms(start, start + 20), forward=ms(start, start + 8), backward=ms(start + 8, start + 20))
    assert f"Best target: {best}" in repr(made.profile((set_up_ms + 200) * MS))
