"""Small recordings with exact values, for the tests of files and exports."""

from dataclasses import replace

import pandas as pd

import gpuprof_nb as gp
from gpuprof_nb._formats.sharing import shareable
from gpuprof_nb._model.columns import SCHEMAS
from gpuprof_nb._model.records import Source
from gpuprof_nb._model.schema import RECORDED
from gpuprof_nb._model.tables import Recording, Tables, table_of_rows


def rows(name, *given):
    """A table from dicts. What they leave out is NA."""
    return table_of_rows(name, [tuple(row.get(column) for column in SCHEMAS[name]) for row in given])


def command(id, start=None, end=None, **others):
    times = {"start_ns": start, "end_ns": end, "duration_ns": None if start is None else end - start}
    return {"id": id, "name": f"k{id}", "kind": "kernel", "device": "gpu", "queue": 0, **times, **others}


def changed(original, **fields):
    """With other tables or fields. A table may be given as a list of dicts."""
    tables = {name: fields.pop(name) for name in RECORDED if name in fields}
    return replace(original, **fields).with_tables(
        **{name: rows(name, *given) if isinstance(given, list) else given for name, given in tables.items()}
    )


def recording(**fields):
    return changed(Recording(Tables(), 1, device_names={}, dropped={}, notes=[], stats={}), **fields)


def full():
    """Rows in every table, and an NA wherever one is usual."""
    launch = {"backend": "opencl", "thread": 7, "file": "<cell 3>"}
    busy = {"device": "gpu", "metric": "device.busy"}
    sizes = {"global_size": (1024, 8), "local_size": (64, 1)}
    return recording(
        samples=[{"time_ns": 5000, **busy, "value": 40.5}, {"time_ns": 10_000, **busy, "value": 0.1}],
        metrics=[
            {**busy, "unit": "%", "description": "Busy", "resolution_ns": 5000, "available": True},
            {
                "metric": "device.power",
                "unit": "W",
                "description": "Power",
                "available": False,
                "reason": "None.",
            },
        ],
        commands=[
            command(0, 1001, 2002, name="upload", kind="copy", enqueued_ns=900, bytes=4096, line=2, **launch),
            command(
                1, 2500, 4999, name="größe<float>", enqueued_ns=1500, region=1, line=3, **sizes, **launch
            ),
            command(3, name="unfinished", queue=1, enqueued_ns=9000, global_size=(16,), line=5, **launch),
        ],
        waits=[{"id": 2, "thread": 7, "start_ns": 1600, "end_ns": 5100, "file": "<cell 3>", "line": 4}],
        dependencies=[{"id": 1, "after": 0}, {"id": 2, "after": 1}],
        regions=[
            {"id": 0, "name": "epoch", "thread": 7, "start_ns": 800},
            {"id": 1, "parent": 0, "name": "step", "thread": 7, "start_ns": 1400, "end_ns": 5200}
            | {"flops": 2.5e9, "bytes": 8192},
        ],
        marks=[{"time_ns": 5300, "name": "images", "thread": 7, "count": 32}],
        command_counters=[{"id": 1, "metric": "SQ_WAVES", "value": 128.0}],
        compilations=[{"thread": 7, "start_ns": 100, "end_ns": 700, "file": "<cell 3>", "line": 1}],
        allocations=[
            {"time_ns": 900, "device": "gpu", "bytes": 4096, "file": "<cell 3>", "line": 2},
            {"time_ns": 9400, "device": "gpu", "bytes": -4096},
        ],
        cells=[{"execution_count": 3, "start_ns": 0, "end_ns": 9500}, {"start_ns": 9600, "end_ns": 10_000}],
        duration_ns=10_000,
        device_names={"gpu": "Example GPU"},
        host_devices=["gpu"],
        unordered_queues={"gpu": [1]},
        main_thread=7,
        dropped={"samples": 2, "commands": 0},
        notes=["1 command had not finished."],
        stats={"duration_ns": 10_000, "interval_ns": 5000, "samples_per_second": {}, "ring": None},
        sources={"<cell 3>": Source("In[3]", "build()\nupload()\n"), "lost.py": Source("lost.py", None)},
        about={
            "recorder": "gpuprof_nb",
            "started": "2026-01-02T03:04:05+00:00",
            "versions": {"python": "3.11"},
        },
    )


def assert_same(found, expected):
    for name, table in expected.tables.items():
        pd.testing.assert_frame_equal(found.tables[name], table, check_exact=True)
    for name in vars(expected).keys() - {"tables", "process"}:  # no file keeps the second
        assert getattr(found, name) == getattr(expected, name), name


def assert_saved(profile, path):
    """The file holds all that is shared of the profile, and also says which devices the labels stood for."""
    loaded = gp.load(path)._recording
    about = dict(loaded.about)
    assert set(about.pop("device_identities")) == set(loaded.device_names)
    assert_same(replace(loaded, about=about), shareable(profile._recording, sources=False))
