"""Lesson 6: a conversation between tasks that needs neither a yield nor a second worker."""

import re

import numpy as np
import pyopencl as cl

from gpuprof_nb.lessons import _device, spin
from gpuprof_nb.lessons._checks import Hint, require

_TASKS = 3
_NUMBER = 1234
_STORED = [_NUMBER, 2 * _NUMBER, 2 * _NUMBER]  # the question, the answer and the result
# The word after those says which task to leave out, as if its worker were slow.
_SKIPPING = 'if (data[4] == task) return;\n#line 1 "task"\n'
_COMMENTS = re.compile(r"//.*?$|/\*.*?\*/", re.DOTALL | re.MULTILINE)


def verify(source: str) -> str:
    require(isinstance(source, str), "Give the tasks' source, as text.")
    code = _COMMENTS.sub("", source)
    require("..." not in code, "Replace each `...` with lines from the conversation above.")
    require(
        not re.search(r"\b(while|for|goto)\b", code),
        "A loop of your own could spin for ever, so it was not run. Wait with `SPIN_UNTIL`, which gives up.",
    )
    tasks = _compiled(source)

    def run(count: int = _TASKS, without: int = _TASKS) -> tuple[spin.Counts, list[int]]:
        # With one worker and no yields, no patience would be enough for a wait that has to spin.
        data = np.array([_NUMBER, 0, 0, 0, without], np.uint32)
        return tasks.run(count, workers=1, patience_s=0.001, data=data), data[1:4].tolist()

    counts, stored = run()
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
        all(np.count_nonzero(run(count)[1]) == count for count in (1, 2)),
        "Give each task one of the three stores, so that client and server stay separate tasks.",
    )
    for task, needed in ((1, "question"), (2, "answer")):
        counts, _ = run(task + 1, without=task - 1)
        require(
            counts.stalls,
            f"That works on one worker. With more, task {task} may begin before the {needed} is there. "
            "Keep the `SPIN_UNTIL` that waits for it.",
        )
    return "One worker finished all three tasks without a spin, and each task waits if it begins too early."


def _compiled(source: str) -> spin.Tasks:
    try:
        return spin.Tasks(_device.queue(), _SKIPPING + source)
    except cl.Error as error:
        if not (found := re.search(r"task:(\d+):\d+:? (?:error: )?(.*)", str(error))):
            raise
        raise Hint(f"Line {found[1]} of your source does not compile: {found[2]}") from None
