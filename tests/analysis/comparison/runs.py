"""Made-up runs to compare."""

from dataclasses import replace

import numpy as np

from gpuprof_nb import Profile
from gpuprof_nb._model.records import Source
from tests.made_up import MadeUp


def profile_of(items=lambda _: None, kind="kernel", set_up=0, mark=None, **durations):
    """Each name's calls, back to back."""
    made, now = MadeUp(), set_up
    for name, own in durations.items():
        for i, duration in enumerate(map(int, own)):
            made.command(name, now, now := now + duration, items=items(i), kind=kind)
            if mark:
                made.batch.marks.add(now, made.catalog.points.code(mark), 1, 1)
    return made.profile(now)


def noisy(seed, mean, count=200):
    return (mean * np.random.default_rng(seed).normal(1, 0.2, count)).clip(1)


def changed(profile, **fields):
    return Profile(replace(profile._recording, **fields))


def with_text(profile, text, label="In[1]"):
    return changed(profile, sources={"cell.py": Source(label, text)})


def overall(result, column):
    return result.overall.set_index("measure")[column]
