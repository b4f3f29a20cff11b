"""`gpuprof compare`, and its gate."""

import json

import pytest

from gpuprof_nb._frontends.cli import main
from tests.analysis.comparison.runs import changed, noisy, profile_of
from tests.made_up import MS


@pytest.fixture
def compare(tmp_path, capfd):
    def compare(before, after, *options):
        paths = [str(tmp_path / f"{name}.gpuprof") for name in ("before", "after")]
        for profile, path in zip((before, after), paths, strict=True):
            if profile is not None:
                profile.save(path)
        try:
            status = main(["compare", *paths, *options])
        except SystemExit as ending:
            status = ending.code
        return status, *capfd.readouterr()

    return compare


def run(factor=1, seed=0, count=200, **options):
    return profile_of(k=noisy(seed, factor * MS, count), **options)


@pytest.mark.parametrize(
    ("before", "after", "options", "status", "words"),
    [
        ({}, {"seed": 1}, [], 0, "Passed"),
        ({}, {"factor": 0.5}, [], 0, "Passed: no slowdown"),
        ({}, {"factor": 2}, [], 1, "the limit of 5%: elapsed, 100% more time"),
        ({}, {"count": 400}, [], 1, "Failed"),
        ({}, {"factor": 2}, ["--fail-above", "150 %"], 0, "Passed"),
        ({"mark": "row"}, {"count": 400, "mark": "row"}, [], 0, "Passed"),
        ({"mark": "row"}, {"count": 50, "mark": "row", "factor": 2}, [], 1, "elapsed per row"),
        ({"set_up": 2000 * MS}, {"set_up": 2000 * MS, "factor": 2}, [], 1, "5%: device busy, 100% more time"),
        (
            {"set_up": 2000 * MS},
            {"set_up": 2000 * MS, "factor": 2},
            ["--measure", "elapsed"],
            0,
            "not beyond the noise",
        ),
        ({"set_up": 2000 * MS}, {"factor": 2}, [], 0, "Passed"),  # work that moved to the device
    ],
)
def test_the_gate(compare, before, after, options, status, words):
    found, printed, _ = compare(run(**before), run(**after), "--fail-above", "5%", *options)
    assert (found, words in printed.splitlines()[-1]) == (status, True)


def test_a_doubling_that_a_busy_machine_could_explain_neither_passes_nor_fails(compare):
    status, _, said = compare(
        run(), changed(run(2), stats={"crowded_share": 0.5}, host_devices=["a"]), "--fail-above", "5%"
    )
    assert (status, "cannot judge elapsed: it rose 2-fold" in said) == (2, True)


def test_json_has_the_verdict_the_gate_and_the_tables(compare):
    status, printed, _ = compare(run(), run(2), "--format", "json", "--fail-above", "5%")
    found = json.loads(printed)
    assert (status, found["verdict"], found["gate"]["passed"]) == (1, "slower", False)
    assert found["ratio_low"] < found["ratio"] == pytest.approx(2)
    assert (found["kernels"][0]["name"], found["overall"][3]["ratio"]) == ("k", None)


def test_without_a_limit_nothing_fails_and_names_stay_text_in_markdown(compare):
    name = "a|b <img> [c](http://d) @e\n$f$"
    status, printed, _ = compare(
        profile_of(**{name: [MS]}), profile_of(**{name: [9 * MS]}), "--format=markdown"
    )
    assert (status, printed.startswith("**Slower: 9 times as long")) == (0, True)
    assert r"| a\|b \<img\> \[c\](http\://d) \@e\\n\$f\$ | 1 → 1 |" in printed


@pytest.mark.parametrize(
    ("after", "options", "words"),
    [
        (None, [], "after.gpuprof"),
        ({}, ["--fail-above", "0.05"], "a percentage such as 5%"),
        ({}, ["--measure", "elapsed"], "needs --fail-above"),
        ({}, ["--fail-above", "5%", "--measure", "speed"], "these runs have: elapsed, device busy"),
        ({"about": {"has_failed": True}}, ["--fail-above", "5%"], "An exception ended the run from after"),
    ],
)
def test_an_error_has_status_2_and_one_line(compare, after, options, words):
    status, printed, said = compare(run(), None if after is None else changed(run(), **after), *options)
    assert (status, printed, said.count("\n"), words in said) == (2, "", 1, True)
