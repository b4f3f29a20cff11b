"""Lesson 9: telling the slow worker from the busy one."""

from collections.abc import Callable

import pandas as pd

from gpuprof_nb.lessons._checks import require

_MS = 1_000_000
# Each worker's tasks in milliseconds, and the slow worker.
_CLUSTERS = (
    ({"0": [10] * 30, "1": [30] * 8, "2": [10] * 27}, "1"),
    ({"0": [900] + [10] * 9, "1": [11] * 12, "2": [25] * 10}, "2"),
)


def _tasks(lengths: dict[str, list[int]]) -> pd.DataFrame:
    rows = [
        ("fit", _MS * sum(own[:count]), _MS * sum(own[: count + 1]), worker)
        for worker, own in lengths.items()
        for count in range(len(own))
    ]
    return pd.DataFrame(rows, columns=["name", "start_ns", "end_ns", "worker"])


def verify(slowest: Callable[[pd.DataFrame], object]) -> str:
    for lengths, slow in _CLUSTERS:
        answer = slowest(_tasks(lengths))
        require(isinstance(answer, str) and answer in lengths, "Return the worker's name, as text.")
        own = lengths[str(answer)]
        require(
            answer == slow or max(own) == min(own),
            f"You chose worker `{answer}`, whose first task took {own[0]} ms to warm up, and the rest "
            f"{own[-1]} ms. One outlier moves a mean; it does not move a median.",
        )
        require(
            answer == slow,
            f"You chose worker `{answer}`, which ran {len(own)} tasks of {own[0]} ms, while worker `{slow}` "
            f"needed {lengths[slow][0]} ms for each. Compare the time of one task, not the total.",
        )
    return "In two made-up clusters you found the slow worker, not the busiest or the one that warmed up."
