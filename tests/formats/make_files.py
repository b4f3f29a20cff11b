"""`python -m tests.formats.make_files` writes the files of a new format version into `data`."""

import json
import subprocess
import sys
from dataclasses import fields
from pathlib import Path
from tempfile import TemporaryDirectory

import gpuprof_nb as gp
from gpuprof_nb._model.migrations import FORMAT_VERSION
from gpuprof_nb._model.schema import RECORDED
from gpuprof_nb._model.tables import rows_of
from tests.formats.test_released import DATA, as_json

JOB = """
import os, shutil, subprocess, sys, time
import numpy as np, pyopencl as cl
import gpuprof_nb as gp

context = cl.create_some_context(interactive=False)

def launch():
    queue, buffer = cl.CommandQueue(context), cl.Buffer(context, cl.mem_flags.READ_WRITE, 64)
    count = cl.Program(context, "kernel void count(global int *a) { a[get_global_id(0)]++; }").build().count
    for _ in range(3):
        with gp.region("pass", flops=16, bytes=128):
            copied = cl.enqueue_copy(queue, buffer, np.zeros(16, np.int32))
            count(queue, (16,), (4,), buffer, wait_for=[copied]).wait()
        gp.progress("passes")

def slowly(batch):
    time.sleep(0.05)
    return batch[0]

def train(workers):
    for batch in torch.utils.data.DataLoader(batches, num_workers=workers, collate_fn=slowly):
        model(batch).sum().backward()
        optimizer.step()

if sys.argv[1:]:
    sys.exit(launch())
import torch
model, batches = torch.nn.Linear(64, 64), [torch.ones(64, 64)] * 3
optimizer = torch.optim.SGD(model.parameters())
train(0), launch()
with gp.Session(interval="250ms", save="run.gpuprof"):
    launch(), train(1)
    time.sleep(1.5)
    shutil.copy("run.gpuprof.journal", "run.journal")
with gp.Session(interval="1s", metrics="device.busy", save="run-children.gpuprof"):
    subprocess.run([sys.executable, "job.py", "child"], check=True)
"""


def contents(recording):
    found = {
        name: {column: [row[0] for row in rows_of(table[[column]])] for column in table}
        for name, table in ((name, recording.tables[name]) for name in RECORDED)
    }
    unsaved = {"tables", "process", "holders", "selected_ns"}
    found |= {one.name: getattr(recording, one.name) for one in fields(recording) if one.name not in unsaved}
    return as_json(found | {"sources": {file: one[:2] for file, one in recording.sources.items()}})


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        Path(folder, "job.py").write_text(JOB)
        subprocess.run([sys.executable, "job.py"], cwd=folder, check=True)
        for ending in (".gpuprof", ".journal", "-children.gpuprof"):
            file = DATA / f"version{FORMAT_VERSION}{ending}"
            with file.open("xb") as new:  # a released version's files never change
                new.write(Path(folder, f"run{ending}").read_bytes())
            Path(f"{file}.json").write_text(json.dumps(contents(gp.load(file)._recording)) + "\n")
