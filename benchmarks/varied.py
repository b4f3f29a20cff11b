"""Made-up profiles with as many distinct names, lines, threads or the like as are asked for."""

import random
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuprof_nb import Profile
from gpuprof_nb._analysis.counters import samples_table
from gpuprof_nb._analysis.lookup import Values
from gpuprof_nb._model.columns import SCHEMAS
from gpuprof_nb._model.records import Source
from gpuprof_nb._model.tables import Recording, Tables, table_of_rows

DEVICE, CELL, MAIN = "opencl:0", "<cell>", 1
_PASSES, _SAMPLES = 2, 200


class Launch(NamedTuple):
    name: str = "kernel"
    file: str = CELL
    line: int = 1
    queue: int = 0
    thread: int = MAIN
    region: str | None = None
    mark: str | None = None
    metric: str = "counter"
    is_awaited: bool = False
    function: str | None = None  # with one, the launch has a stack, and the host's work before it a sample


Shape = Callable[[int], Launch]

SHAPES: dict[str, Shape] = {
    "kernel names": lambda i: Launch(f"kernel{i}"),
    "kernel names, each awaited": lambda i: Launch(f"kernel{i}", is_awaited=True),
    "kernel names on 4 queues": lambda i: Launch(f"kernel{i}", queue=i * i // 7 % 4, is_awaited=i % 50 == 0),
    "lines": lambda i: Launch(line=i + 1, is_awaited=i % 3 == 0),
    "files": lambda i: Launch(file=f"/project/module{i}.py"),
    "names of regions": lambda i: Launch(region=f"region{i}"),
    "progress points": lambda i: Launch(mark=f"point{i}"),
    "sampled functions": lambda i: Launch(line=i + 1, function=f"step{i}", is_awaited=i % 3 == 0),
    "sampled threads": lambda i: Launch(thread=MAIN + 1 + i, function="work", is_awaited=True),
    "queues": lambda i: Launch(f"kernel{i}", queue=i, is_awaited=i % 3 == 0),
    "threads": lambda i: Launch(f"kernel{i}", thread=MAIN + 1 + i, is_awaited=True),
    "metrics": lambda i: Launch(metric=f"counter{i}"),
}


def _run(launches: list[Launch]) -> tuple[dict[str, list[dict[str, Any]]], int]:
    """The host is about as quick as the device, so that either may set the pace."""
    rows: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
    dice, now, free = random.Random(0), 0, defaultdict[int, int](int)
    queues = min(4, len({one.queue for one in launches}))
    for number, one in enumerate(launches):
        own = {"id": 2 * number, "thread": one.thread, "file": one.file, "line": one.line}
        began, now = now, now + dice.randrange(100_000, 400_000)
        if one.function:
            own["stack"] = number
            rows["stacks"].append(own | {"id": number, "function": one.function, "is_users": True})
            rows["host_samples"].append(own | {"time_ns": (began + now) // 2})
        start = max(now + 5_000, free[one.queue])
        end = free[one.queue] = start + dice.randrange(100_000, 450_000) * queues
        times = {"enqueued_ns": now, "start_ns": start, "end_ns": end, "duration_ns": end - start}
        where = {"backend": "opencl", "device": DEVICE, "queue": one.queue, "region": one.region and number}
        rows["commands"].append(own | times | where | {"name": one.name, "kind": "kernel"})
        if one.is_awaited or number == len(launches) - 1:
            rows["waits"].append(own | {"id": 2 * number + 1, "start_ns": now + 1, "end_ns": end + 5_000})
            rows["dependencies"].append({"id": 2 * number + 1, "after": 2 * number})
            now = end + 5_000
        now += 1_000
        if one.region:
            rows["regions"].append(own | {"id": number, "name": one.region, "start_ns": began, "end_ns": now})
        if one.mark:
            rows["marks"].append({"time_ns": now, "name": one.mark, "thread": one.thread, "count": 1})
    return rows, max(now, *free.values()) + 10_000


def profile(shape: Shape, count: int) -> Profile:
    """A loop that goes twice over `count` launches."""
    launches = [shape(i) for i in range(count)] * _PASSES
    rows, duration_ns = _run(launches)
    tables: dict[str, Any] = {
        name: table_of_rows(name, [tuple(map(row.get, SCHEMAS[name])) for row in rows[name]])
        for name in ("commands", "waits", "dependencies", "regions", "marks", "stacks", "host_samples")
    }
    metrics, interval_ns = dict.fromkeys(one.metric for one in launches), duration_ns // _SAMPLES
    times = np.arange(1, _SAMPLES + 1) * interval_ns
    lengths = {one.file: one.line for one in launches}
    sampling = {"host_sampling": {"period_ns": 300_000}} if rows["stacks"] else {}
    return Profile(
        Recording(
            Tables(
                **tables,
                samples=samples_table([Values(DEVICE, name, times, times % 97.0) for name in metrics]),
                metrics=table_of_rows(
                    "metrics", [(DEVICE, m, "", "", interval_ns, True, None) for m in metrics]
                ),
            ),
            duration_ns=duration_ns,
            device_names={DEVICE: "Made-up device"},
            dropped={"samples": 0, "commands": 0},
            notes=[],
            stats={"duration_ns": duration_ns, "interval_ns": interval_ns, "drain_ns": 0} | sampling,
            sources={file: Source(file, "launch(queue)\n" * lines) for file, lines in lengths.items()},
            main_thread=MAIN,
        )
    )
