"""Lesson 9: telling the slow worker from the busy one."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from gpuprof_nb.lessons._checks import name_mistake, require

_MS = 1_000_000
# Each worker's tasks in milliseconds, and the slow worker. No two mistakes choose alike in all of them.
_CLUSTERS = (
    ({"0": [10] * 30, "1": [30] * 8, "2": [11] * 29}, "1"),
    ({"0": [900] + [10] * 9, "1": [11] * 12, "2": [25] * 14}, "2"),
    ({"0": [20] * 10, "1": [60] + [10] * 19, "2": [12] * 5}, "0"),
)
_MISTAKES = {
    "You chose the worker with the most time in all, which may just have run more tasks. Compare the time "
    "of one task.": ("sum", "idxmax"),
    "You chose by the mean, which one slow first task pulls up. It does not move a median.": (
        "mean",
        "idxmax",
    ),
    "You chose the worker with the longest single task, which was only warming up. Compare a typical task, "
    "with the median.": ("max", "idxmax"),
    "You chose the fastest worker. The slow one has the longest tasks.": ("median", "idxmin"),
    "You chose the worker with the fewest tasks, which may have been given few. Compare their lengths.": (
        "count",
        "idxmin",
    ),
    "You chose the worker with the most tasks. Compare their lengths.": ("count", "idxmax"),
}


def _tasks(lengths: dict[str, list[int]]) -> pd.DataFrame:
    rows = [
        ("fit", _MS * sum(own[:count]), _MS * sum(own[: count + 1]), worker)
        for worker, own in lengths.items()
        for count in range(len(own))
    ]
    return pd.DataFrame(rows, columns=["name", "start_ns", "end_ns", "worker"])


def _choices(measure: str, pick: str) -> list[Any]:
    measured = (
        pd.Series({worker: pd.Series(own).agg(measure) for worker, own in lengths.items()})
        for lengths, _ in _CLUSTERS
    )
    return [one.agg(pick) for one in measured]


def verify(slowest: Callable[[pd.DataFrame], object]) -> str:
    answers = [slowest(_tasks(lengths)) for lengths, _ in _CLUSTERS]
    require(
        all(isinstance(answer, str) and answer in _CLUSTERS[0][0] for answer in answers),
        "Return the worker's name, not its time or its position. `idxmax()` gives the name.",
    )
    name_mistake(_MISTAKES, lambda mistake: answers == _choices(*mistake))
    for answer, (lengths, slow) in zip(answers, _CLUSTERS, strict=True):
        require(
            answer == slow,
            f"In a test cluster you chose worker `{answer}`, whose typical task took "
            f"{np.median(lengths[str(answer)]):.0f} ms. Those of worker `{slow}` took {lengths[slow][0]} ms.",
        )
    return "In three test clusters you found the slow worker, not the busiest or the one that warmed up."
