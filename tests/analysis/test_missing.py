"""A profile says what it lacks, and claims nothing from that part."""

import pandas as pd
import pytest

import gpuprof_nb as gp
from tests.made_up import MS, MadeUp


def two_kernels(fault=lambda made: None):
    made = MadeUp()
    made.command("k", 100 * MS, 110 * MS)
    made.command("k", 200 * MS, 210 * MS)
    fault(made)
    return made.profile(300 * MS)


def heading(profile):
    return repr(profile).splitlines()[0]


def test_a_whole_profile_lost_nothing_and_knows_its_idle_time():
    profile = two_kernels()
    assert heading(profile).endswith("2 commands · nothing lost")
    assert "partial" not in profile.stats
    assert profile.findings()["at_stake_ns"].tolist() == [280 * MS]
    assert profile.utilization()["idle_ns"].tolist() == [90 * MS]


@pytest.mark.parametrize(
    ("fault", "phrase", "ending"),
    [
        (
            lambda made: made.batch.unseen.append("Tracing began late."),
            "some work was not traced",
            "2 commands · partial: some work was not traced",
        ),
        (lambda made: made.batch.lost.update(commands=3), "records were dropped", "· 3 commands lost"),
        (lambda made: made.batch.lost.update(waits=1), "records were dropped", "· 1 wait lost"),
    ],
)
def test_missing_work_is_said_and_is_never_idle_time(fault, phrase, ending, tmp_path):
    two_kernels(fault).save(tmp_path / "run.gpuprof")
    for profile in (two_kernels(fault), gp.load(tmp_path / "run.gpuprof")):
        assert heading(profile).endswith(ending)
        assert "nothing lost" not in profile._repr_html_()
        assert profile.stats["partial"] == [phrase]
        assert profile.findings().empty
        assert profile.utilization()["idle_ns"].item() is pd.NA
        assert profile.samples.query("metric == 'device.busy'")["time_ns"].between(110 * MS, 210 * MS).all()
        with pytest.raises(ValueError, match="What-if needs every command and wait"):
            profile.what_if()
        assert "from after" in repr(gp.compare(two_kernels(), profile))


def test_lost_samples_leave_all_work_known():
    profile = two_kernels(lambda made: made.store.count_lost("samples", 5))
    assert heading(profile).endswith("· 5 samples lost")
    assert ("partial" in profile.stats, profile.findings()["kind"].tolist()) == (False, ["idle device"])


@pytest.mark.parametrize(
    ("gaps", "where"),
    [
        ((30, 20, 5, 10), "before the first command"),
        ((10, 20, 5, 30), "after the last command"),
        ((20, 30, 5, 10), "between commands from cell.py line 2"),
        ((20, 15, 15, 10), "between commands from cell.py line 2"),
        ((20, 5, 5, 19), "before the first command"),
    ],
)
def test_most_of_all_names_the_place_with_the_most_idle_time(gaps, where):
    made, now = MadeUp(), 0
    for gap in gaps[:-1]:
        made.command("k", (now + gap) * MS, (now := now + gap + 1) * MS)
    [evidence] = made.profile((now + gaps[-1]) * MS).findings()["evidence"]
    assert evidence.endswith(f"most of all {where}.")


def test_the_runtimes_delay_before_the_first_command_does_not_make_that_stretch_the_largest():
    made = MadeUp()
    made.command("k", 100 * MS, 101 * MS, enqueued=10 * MS)
    [evidence] = made.profile(151 * MS).findings()["evidence"]
    assert evidence.endswith("for 60 ms, 40% of the time, most of all after the last command.")
