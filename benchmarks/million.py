"""A made-up profile of a long training loop, for timing whatever reads profiles."""

import numpy as np
import pandas as pd

from gpuprof_nb import Profile
from gpuprof_nb._analysis.activity import activity
from gpuprof_nb._analysis.counters import samples_table, window_edges, work_by_device
from gpuprof_nb._analysis.lookup import Values
from gpuprof_nb._model.metrics import FROM_COMMANDS, Metric
from gpuprof_nb._model.records import MISSING, Source
from gpuprof_nb._model.tables import Recording, Tables, categories, nullable, table, table_of_rows

DEVICE, FILE, THREAD = "opencl:0", "<cell>", 4242
INTERVAL_NS = 10_000_000
KERNELS = 48
STEP = KERNELS + 2  # an upload, the kernels and a download; then the host waits
HOST_MEMORY = Metric("host.memory", "B", "Resident memory")
_NAMES = [
    "copy to device",
    *(
        f"void nn::native::elementwise_kernel<{2 << k % 3}, nn::native::Layer{k}Functor<float>, "
        f"std::array<char*, 3ul> >(int, nn::native::Layer{k}Functor<float>, std::array<char*, 3ul>)"
        for k in range(KERNELS)
    ),
    "copy to host",
]
_LINES = [
    "%%gpuprof",
    "for batch in batches:",
    "    cl.enqueue_copy(uploads, inputs, batch, is_blocking=False)",
    *(f"    layers[{k}](queue, shapes[{k}], (64, 1), inputs)" for k in range(KERNELS)),
    "    cl.enqueue_copy(queue, loss, outputs)",
]
_FIRST_LINE = 3


def times(slots: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """When each command is enqueued, starts and ends. `slots` has a row for each step."""
    random = np.random.default_rng(0)
    durations = (random.lognormal(9.5, 1.0, STEP)[slots] * random.lognormal(0, 0.1, slots.shape)).astype(int)
    enqueued = random.integers(8_000, 16_000, slots.shape).cumsum(axis=1)
    before = durations.cumsum(axis=1) - durations
    starts = np.maximum.accumulate(enqueued + 5_000 - before, axis=1) + before
    lengths = (starts + durations)[:, -1] + random.integers(50_000, 150_000, len(slots))
    origins = (lengths.cumsum() - lengths)[:, None]
    return (origins + enqueued).ravel(), (origins + starts).ravel(), (origins + starts + durations).ravel()


def _commands(count: int) -> pd.DataFrame:
    slots = np.tile(np.arange(STEP), (-(-count // STEP), 1))
    enqueued, starts, ends = (own[:count] for own in times(slots))
    slot, same = slots.ravel()[:count], np.zeros(count, int)
    copies = (slot == 0) | (slot == STEP - 1)
    global_sizes = np.fromiter([None, *((1024 << k % 8, 1 + k % 3) for k in range(KERNELS)), None], object)
    return table(
        "commands",
        {
            "id": np.arange(count) + np.arange(count) // STEP,  # each step's wait takes an id too
            "name": categories(_NAMES, slot),
            "kind": categories(["kernel", "copy"], copies.astype(int)),
            "backend": categories(["opencl"], same),
            "device": categories([DEVICE], same),
            "queue": nullable((slot == 0).astype(np.int64)),
            "thread": nullable(same + THREAD),
            "region": nullable(same + MISSING),
            "enqueued_ns": nullable(enqueued),
            "start_ns": nullable(starts),
            "end_ns": nullable(ends),
            "duration_ns": nullable(ends - starts),
            "bytes": nullable(np.where(copies, np.where(slot == 0, 1 << 18, 4096), MISSING)),
            "global_size": global_sizes[slot],
            "local_size": np.fromiter([(64, 1), None], object)[copies.astype(int)],
            "file": categories([FILE], same),
            "line": nullable(slot + _FIRST_LINE),
        },
    )


def _samples(commands: pd.DataFrame, duration_ns: int) -> pd.DataFrame:
    edges = window_edges(duration_ns, INTERVAL_NS)
    memory = 4e8 + 4096.0 * np.random.default_rng(1).integers(0, 500, len(edges) - 1)
    series = [Values("host", HOST_MEMORY.name, edges[1:], memory)]
    for device, work in work_by_device(commands):
        series += [Values(device, name, edges[1:], values) for name, values in activity(work, edges).items()]
    return samples_table(series)


def profile(count: int = 1_000_000) -> Profile:
    """The same `count` commands each time, with their waits, dependencies, counters and source."""
    commands = _commands(count)
    downloads = commands.iloc[STEP - 1 :: STEP].reset_index(drop=True)
    waits = downloads.assign(
        id=downloads["id"] + 1, start_ns=downloads["enqueued_ns"] + 2_000, end_ns=downloads["end_ns"] + 10_000
    )
    first_kernels = commands["id"].to_numpy()[1::STEP]
    edges = {
        "id": np.append(first_kernels, waits["id"]),
        "after": np.append(first_kernels - 1, downloads["id"]),
    }
    duration_ns = int(commands["end_ns"].max()) + 20_000
    series = [*((DEVICE, metric) for metric in FROM_COMMANDS), ("host", HOST_MEMORY)]
    return Profile(
        Recording(
            Tables(
                samples=_samples(commands, duration_ns),
                metrics=table_of_rows(
                    "metrics", [(d, *metric, INTERVAL_NS, True, None) for d, metric in series]
                ),
                commands=commands,
                waits=table("waits", dict(waits.items())),
                dependencies=table("dependencies", edges),
            ),
            duration_ns=duration_ns,
            device_names={DEVICE: "Made-up device"},
            dropped={"samples": 0, "commands": 0},
            notes=[],
            stats={"duration_ns": duration_ns, "interval_ns": INTERVAL_NS},
            sources={FILE: Source("In[1]", "\n".join(_LINES))},
            about={"recorder": "gpuprof_nb"},
        )
    )
