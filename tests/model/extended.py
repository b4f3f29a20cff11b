"""Run by `test_schema`, in a copy of the package that has the table `probes` and two more columns."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

import gpuprof_nb as gp
from gpuprof_nb._analysis.selection import between
from gpuprof_nb._formats.journal.writer import Journal
from gpuprof_nb._model.columns import SCHEMAS
from gpuprof_nb._model.records import MISSING, Site
from gpuprof_nb._model.run import Run
from gpuprof_nb._model.tables import rows_of
from gpuprof_nb._store.codec import decode, encode
from gpuprof_nb._store.cursor import Cursor
from tests.formats.test_released import DATA, FILES
from tests.made_up import MS, MadeUp

folder = Path(sys.argv[1])
assert Path(gp.__file__).is_relative_to(folder)

made = MadeUp()
made.store.origin_ns = 10 * MS
site = made.catalog.sites.code(Site(7, "/a/folder/cell.py", 2, "k", "kernel", "test", "a", 0, priority=5))
(command,) = made.catalog.take_ids(1)
made.batch.commands.add(command, site, 11 * MS, MISSING, MISSING, 3)
made.batch.timings.add(command, 12 * MS, 13 * MS)
made.batch.probes.add(site, 15 * MS, command, 0.25)
made.batch.probes.add(site, 12 * MS, command, 0.5)
snapshot, profile = made.snapshot(20 * MS), made.profile(10 * MS)


def check(recording, file="cell.py"):
    assert rows_of(recording.commands[["name", "priority", "retries"]]) == [("k", 5, 3)]
    assert rows_of(recording.probes.drop(columns="file")) == [(2 * MS, 7, 0, 0.5, 2), (5 * MS, 7, 0, 0.25, 2)]
    assert recording.probes.dtypes.astype(str).to_dict() == SCHEMAS["probes"]
    assert recording.probes["file"][0].endswith(file)


check(profile._recording, "/a/folder/cell.py")
assert between(profile._recording, 4 * MS, 6 * MS).probes["value"].tolist() == [0.25]

profile.save(folder / "run.gpuprof")
journal = Journal(folder / "crashed.gpuprof", False, {}, None)
journal.open(snapshot, Run(10 * MS, 10 * MS, [], {}, {}))
journal.close()
for path in (folder / "run.gpuprof", journal.path):
    check(loaded := gp.load(path)._recording)
    assert "folder" not in loaded.probes["file"][0]

(job := folder / "job").mkdir()
for rank in range(2):
    about = {"rank": rank, "world_size": 2, "origin_ns": rank * 100 * MS, "machine": "one"}
    gp.Profile(replace(profile._recording, about=about)).save(job / f"{rank}.gpuprof")
merged = gp.load(job)._recording
assert rows_of(merged.commands[["id", "priority", "retries"]]) == [(0, 5, 3), (1, 5, 3)]
assert rows_of(merged.probes[["time_ns", "command", "worker"]]) == [
    ((100 * rank + time) * MS, rank, f"rank {rank}") for rank in range(2) for time in (2, 5)
]

sent = dict(decode(encode({}, Cursor().parts(snapshot)))[1])
assert np.array_equal(sent["probes"]["value"], [0.25, 0.5]) and sent["commands"]["retries"].tolist() == [3]

for name in FILES:
    earlier = gp.load(DATA / name)
    assert earlier._recording.probes.empty
    assert earlier.commands[["priority", "retries"]].isna().all(axis=None)
    earlier.save(folder / "again.gpuprof")
    assert gp.load(folder / "again.gpuprof").commands["retries"].dtype == "Int64"
