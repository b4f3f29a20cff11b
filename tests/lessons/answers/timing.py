import statistics
import time
import timeit

import pyopencl as cl


def timer(before, inside, after="", scale=1):
    """L launches, and F waits."""

    def seconds(launch, queue):
        steps = {"L": launch, "F": queue.finish}
        [steps[step]() for step in before]
        began = time.perf_counter()
        [steps[step]() for step in inside]
        ended = time.perf_counter()
        [steps[step]() for step in after]
        return (ended - began) * scale

    return seconds


def of_three(pick, warm_up=True):
    def seconds(launch, queue):
        if warm_up:
            cl.wait_for_events([launch()])
        return pick(timeit.repeat(lambda: launch().wait(), number=1, repeat=3))

    return seconds


def by_the_device(launches):
    def seconds(launch, queue):
        event = [launch() for _ in range(launches)][-1]
        event.wait()
        return (event.profile.end - event.profile.start) * 1e-9

    return seconds


RIGHT = [
    timer("LF", "LF"),
    timer("LLF", "LLLF", scale=1 / 3),
    of_three(min),
    of_three(min, warm_up=False),
    of_three(statistics.median),
    by_the_device(2),
]
WRONG = [
    ("Divide by their number", timer("LF", "LLLF")),
    ("Divide by their number", timer("LF", "LFLF")),
    ("Divide by their number", of_three(sum)),
    ("Wait with", timer("LF", "L")),
    ("first launch is slow", timer("", "LF")),
    ("first launch is slow", timer("", "LLLF", scale=1 / 3)),
    ("first launch is slow", of_three(statistics.mean, warm_up=False)),
    ("first launch is slow", by_the_device(1)),
    ("warm-up may still", timer("L", "LF")),
    ("Stop the clock after the wait", timer("LF", "L", "F")),
    ("Return seconds", timer("LF", "LF", scale=1000)),
    ("Return the number", lambda launch, queue: None),
    ("Call `launch()`", timer("", "F")),
]
