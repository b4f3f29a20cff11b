"""Real torchrun, and real DataLoader workers."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import gpuprof_nb as gp
from tests.children.work import assert_whole, python

pytestmark = [
    pytest.mark.skipif(importlib.util.find_spec("torch") is None, reason="needs PyTorch"),
    pytest.mark.skipif(sys.platform != "linux", reason="forks, and names the loopback interface"),
]
TRAINING = Path(__file__).with_name("training.py")
LOADERS = """
import json, gpuprof_nb as gp
from tests.children.training import *
model = torch.nn.Linear(8, 1)
train(model, [torch.ones(8)])
def epochs(loader):
    with gp.Session(backends="torch") as session:
        for _ in range(2):
            train(model, loader)
    profile = session.profile
    found = profile.findings().query("kind == 'waiting for the DataLoader'")[["line", "evidence"]]
    say(json.dumps([len(profile.by_worker()), profile.stats.get("partial"), *found.to_numpy().tolist()]))
for persistent in False, True:
    epochs(DataLoader(Pictures(), num_workers=1, persistent_workers=persistent))
"""


def test_torchrun_gives_a_worker_for_each_rank_and_none_for_itself():
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    loopback = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    with gp.Session() as session:
        subprocess.run(
            [*torchrun, *loopback, TRAINING], env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, check=True
        )
    profile = session.profile
    steps = profile.steps()
    assert steps.groupby("worker", observed=True).size().to_dict() == {"rank 0": 8, "rank 1": 8}
    assert set(profile.by_worker()["worker"]) == {"notebook", "rank 0", "rank 1"}
    assert_whole(profile)
    # On one clock, no rank ends a step before the other has begun it.
    by_step = steps.groupby("step")
    assert (by_step["start_ns"].max() < by_step["end_ns"].min()).all()


@pytest.mark.alone
def test_the_finding_names_the_slow_line_in_a_loaders_workers():
    [line] = [n for n, text in enumerate(TRAINING.read_text().splitlines(), 1) if "the slow line" in text]
    profiles = list(map(json.loads, subprocess.check_output(python(LOADERS)).splitlines()))
    assert len(profiles) == 2
    for workers, partial, (found, evidence) in profiles:
        assert (workers, partial, found) == (0, None, line)
        assert f"in time.sleep at training.py line {line} (Pictures.transform), called from" in evidence
