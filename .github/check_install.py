"""What an installed package must do on every system, with no device."""

import time
from pathlib import Path

import gpuprof_nb as gp
from gpuprof_nb._native import library

CLONE = Path(__file__).resolve().parents[1]

assert Path(gp.__file__).parents[1] != CLONE, "this is the clone's code, and not the installed package"
library()

saved = gp.load(CLONE / "tests/formats/data/version1.gpuprof")
assert saved.summary()["calls"].sum() == len(saved.commands) > 0

with gp.Session(backends="host") as session:
    time.sleep(1)
profile = session.profile
assert {"host.cpu", "host.memory"} <= set(profile.samples["metric"]), profile.notes
print(profile)
