"""What the children do. Importing it brings in no device library."""

import os
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
IMPORT = f"import sys; sys.path.append({str(ROOT)!r}); from tests.children.work import *\n"
_built = {}


def launch(count=5):
    import pyopencl as cl

    if not _built:
        platform = max(cl.get_platforms(), key=lambda one: "Portable" in one.name)  # the quickest to build
        context = _built["context"] = cl.Context(platform.get_devices()[:1])
        program = cl.Program(context, "kernel void add(global int *a) { a[get_global_id(0)] += 1; }").build()
        _built.update(queue=cl.CommandQueue(context), add=program.add, buffer=cl.Buffer(context, 0, 256))
    for _ in range(count):
        _built["add"](_built["queue"], (64,), None, _built["buffer"])
    _built["queue"].finish()
    return os.getpid()


def burn(seconds=0.5):
    end = time.process_time() + seconds
    while time.process_time() < end:
        pass


def say(*words):
    print(*words, flush=True)


def python(code, *flags):
    return [sys.executable, *flags, "-W", "ignore", "-c", IMPORT + code]


def launched(profile):
    """The finished kernels of each worker."""
    kernels = profile.commands.query("kind == 'kernel' and duration_ns.notna()")
    return kernels.groupby("worker", observed=True).size().to_dict()


def assert_whole(profile):
    said = profile.notes, profile.stats.get("partial"), any(profile.dropped.values())
    assert said == ([], None, False), said
