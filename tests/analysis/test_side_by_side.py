"""Regions that are open side by side on one thread, and regions that never end."""

import numpy as np
import pytest

from gpuprof_nb._analysis.regions import RecordedRegions
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._views.result.timeline import Timeline
from tests.analysis.replay.simulated import MS, run


def regions_at(times, *regions):
    """Each region is a thread, a start, an end and its parent's position."""
    thread, start, end, parent = np.array(regions).T
    ids = np.arange(len(regions))
    recorded = RecordedRegions(
        {"region": ids, "parent": parent, "thread": thread, "time_ns": start}, {"region": ids, "time_ns": end}
    )
    found = recorded.open_on(np.ones(len(times), np.int64), np.array(times)).tolist()
    return [None if one == MISSING else one for one in found], recorded.notes


def test_a_launch_belongs_to_the_innermost_region_of_its_own_thread():
    regions = (1, 10, 90, -1), (2, 15, 95, -1), (1, 20, 40, 0), (1, 40, 60, 0)
    assert regions_at([5, 10, 30, 40, 60, 90], *regions) == ([None, 0, 2, 3, 0, None], [])


@pytest.mark.parametrize("second_ends", [50, 80])
def test_a_launch_is_never_given_to_one_of_two_tasks_by_guess(second_ends):
    regions = (1, 0, 100, -1), (1, 10, 60, 0), (1, 20, second_ends, 0), (1, 30, 40, 2)
    found, (note,) = regions_at([15, 25, 35, 55, 70], *regions)
    assert found == [1, 0, 0, *([1, 0] if second_ends == 50 else [0, 2])]
    assert "asyncio" in note


def test_a_task_that_outlives_its_maker_keeps_its_region():
    assert regions_at([25, 40], (1, 0, 100, -1), (1, 10, 30, 0), (1, 20, 50, 1)) == ([2, 2], [])


def test_a_region_that_never_ended_is_drawn_to_the_end_and_says_so():
    def program(m):
        for _ in range(2):
            with m.region("step"):
                m.work(10)
        m.work(5)

    recording = run(program)._recording
    regions = recording.regions.assign(end_ns=recording.regions["end_ns"].mask([False, True]))
    timeline = Timeline(recording.with_tables(regions=regions))
    bars = timeline.bars(0, 25 * MS, 100)
    assert [(timeline.look_of(int(bar["name"]))[0], bar["start"], bar["end"]) for bar in bars] == [
        ("step", 0, 10 * MS),
        ("step (not ended)", 10 * MS, 25 * MS),
    ]
