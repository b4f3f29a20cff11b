import numpy as np
import pytest

import gpuprof_nb as gp
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.tables import rows_of
from tests.made_up import MS, MadeUp
from tests.views.test_views import NASTY, picture_of


def profile_of(items=lambda _: None, **durations):
    made, now = MadeUp(), 0
    for name, own in durations.items():
        for i, duration in enumerate(map(int, own)):
            made.command(name, now, now := now + duration, items=items(i))
    return made.profile(now)


def noisy(seed, mean):
    return np.random.default_rng(seed).normal(mean, 0.2 * mean, 200).clip(1)


def test_ratios_for_each_kernel_and_overall():
    result = gp.compare(
        profile_of(same=[10] * 4, faster=[100] * 4, gone=[5], once=[50]),
        profile_of(same=[10] * 4, faster=[20] * 8, new=[7], once=[60]),
    )
    assert rows_of(result.kernels.drop(columns="kind")) == [
        ("faster", 4, 8, 100, 20, 0.2, 400, 160, 0.4, False),
        ("once", 1, 1, 50, 60, 1.2, 50, 60, 1.2, None),
        ("new", 0, 1, None, 7, None, 0, 7, None, False),
        ("gone", 1, 0, 5, None, None, 5, 0, 0.0, False),
        ("same", 4, 4, 10, 10, 1.0, 40, 40, 1.0, True),
    ]
    overall = {measure: rest for measure, _, *rest in rows_of(result.overall)}
    assert overall["elapsed"] == [495, 267, 267 / 495, None]
    assert overall["launches"] == [10, 14, 1.4, False]
    assert next(line for line in repr(result).splitlines() if line.startswith("same")).endswith("1×  ≈")


def test_noise_is_marked_and_a_real_change_is_not():
    def marks(factor):
        pairs = (
            (profile_of(k=noisy(s, MS)), profile_of(k=noisy(-s % 99, factor * MS))) for s in range(1, 21)
        )
        return {gp.compare(*pair).kernels["within_noise"].item() for pair in pairs}

    assert (marks(1), marks(0.8)) == ({True}, {False})


def test_launches_of_different_sizes_are_not_noise():
    def two_sizes(factor):
        return profile_of(lambda i: (1 + i // 40,), k=[factor * 100] * 40 + [factor * 10_000] * 40)

    assert not gp.compare(two_sizes(1), two_sizes(0.9)).kernels["within_noise"].item()


def test_untimed_commands_make_totals_na_and_losses_are_named():
    made = MadeUp()
    made.command("k", 0, 5)
    made.command("k", MISSING, MISSING, enqueued=5)
    made.store.count_lost("commands", 2)
    result = gp.compare(profile_of(k=[5, 5]), made.profile(MS))
    assert rows_of(result.kernels[["total_after_ns", "ratio", "within_noise"]]) == [(None, None, None)]
    assert "The profile from after lost 2 commands" in repr(result)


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
