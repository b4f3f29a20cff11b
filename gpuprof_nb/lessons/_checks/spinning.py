"""Lesson 6: a conversation between tasks that needs neither a yield nor a second worker.

A race seldom shows by chance. So one worker begins the tasks in a chosen order, and yields when one waits.
"""

import re
from typing import NamedTuple

import numpy as np

from gpuprof_nb.lessons import _device, spin
from gpuprof_nb.lessons._checks import require
from gpuprof_nb.lessons._compiling import without_comments

_NUMBER = 1234
_STORED = [_NUMBER, 2 * _NUMBER, 2 * _NUMBER]  # the question, the answer and the result
_STORE, _LOAD, _OVERWRITE = 1, 2, 4
# `data` has four words for the conversation, four for what was done to each, and then the order of the tasks.
_WATCHED = f"""
#define NOTE_(word, what) atomic_or(&data[4 + (((word) - data) & 3)], what)
#define spin_store(word, value) \\
    (NOTE_(word, *(word) ? {_STORE | _OVERWRITE}u : {_STORE}u), spin_store(word, value))
#define spin_load(word) (NOTE_(word, {_LOAD}u), spin_load(word))
task = data[8 + task];
"""


class _Watched(spin.Tasks):
    _prelude = _WATCHED


class _Run(NamedTuple):
    counts: spin.Counts
    stored: list[int]
    done: list[int]  # to the question, the answer and the result


def verify(source: str) -> str:
    require(isinstance(source, str), "Give the tasks' source, as text.")
    code = without_comments(source)
    require("..." not in code, "Replace each `...` with lines from the conversation above.")
    require(
        not re.search(r"\b(while|for|goto)\b", code),
        "A loop of your own could spin for ever, so it was not run. Wait with `SPIN_UNTIL`, which gives up.",
    )
    tasks = _Watched(_device.queue(), source)

    def run(*order: int, yield_every: int = 0) -> _Run:
        data = np.array([_NUMBER, *[0] * 7, *order], np.uint32)
        counts = tasks.run(len(order), workers=1, yield_every=yield_every, patience_s=0.001, data=data)
        return _Run(counts, data[1:4].tolist(), data[5:8].tolist())

    counts, stored, done = run(0, 1, 2)
    require(
        not counts.stalls,
        f"Task {counts.finished} stalled: it waits for something that no earlier task has stored. "
        "Which step needs nothing, and so can come first?",
    )
    require(
        stored == _STORED,
        f"For the number {_NUMBER}, the question, answer and result should be {_STORED}, but are {stored}. "
        "Keep all three stores, each after the one that it reads.",
    )
    require(
        all(np.count_nonzero(run(*range(count)).stored) == count for count in (1, 2)),
        "Give each task one of the three stores, so that client and server stay separate tasks.",
    )
    for task, needed, early in ((1, "question", (1, 0, 2)), (2, "answer", (0, 2, 1))):
        require(
            run(*range(task - 1), task).counts.stalls,
            f"That works on one worker. With more, task {task} may begin before the {needed} is there. "
            "Keep the `SPIN_UNTIL` that waits for it.",
        )
        require(
            run(*early, yield_every=1).stored == _STORED,
            f"That is a race. If task {task} begins early, it reads the {needed} before it has waited for "
            "it. Wait first, and read afterwards.",
        )
        require(
            done[task - 1] & _STORE and done[task - 1] & _LOAD,
            f"That is a race. Another worker may never see a plain write, or see it late. Write the {needed} "
            "with `spin_store`, and wait for it with `spin_load`.",
        )
        require(
            not done[task - 1] & _OVERWRITE,
            f"That is a race. The {needed} is written twice, and task {task} may go on with the first value.",
        )
    return "One worker finished all three tasks without a spin, and each task waits if it begins too early."
