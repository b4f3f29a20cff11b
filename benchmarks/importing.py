"""Loading large torch.profiler traces, each in a process of its own, and exporting real ones as pages."""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import gpuprof_nb as gp
from benchmarks.measure import Result, interleave

TRACE_BYTES, COMPARED_BYTES = 500 * 10**6, 50 * 10**6
_MEASURE = """
import json, sys, time
from pathlib import Path
{}

def status(key):
    # ru_maxrss would start from the parent's peak.
    return 1024 * int(Path("/proc/self/status").read_text().split(key + ":")[1].split()[0])

path, before, began = Path(sys.argv[1]), status("VmRSS"), time.perf_counter()
{}
print(json.dumps([time.perf_counter() - began, status("VmHWM") - before, int(kernels)]))
"""
_OURS = _MEASURE.format(
    "import gpuprof_nb._importers; from gpuprof_nb import load", "kernels = len(load(path).commands)"
)
_HTA = _MEASURE.format(
    "from hta.common.trace import Trace",
    "trace = Trace({0: str(path)}, str(path.parent))\n"
    "trace.load_traces(include_last_profiler_step=True, use_multiprocessing=False)\n"
    "kernels = (trace.get_trace(0)['cat'] == trace.symbol_table.sym_index['kernel']).sum()",
)


def _span(category: str, name: str, lane: int, start_ns: int, duration_ns: int, arguments: str) -> str:
    return (
        f'  {{\n    "ph": "X", "cat": "{category}", "name": "{name}", "pid": {lane // 100}, "tid": {lane},\n'
        f'    "ts": {start_ns // 1000}.{start_ns % 1000:03}, "dur": {duration_ns / 1000:.3f},\n'
        f'    "args": {{\n      {arguments}\n    }}\n  }},\n'
    )


def _launch(number: int, now: int, chance: random.Random, with_stack: bool) -> str:
    """One operator, in the layout and with the fields that Kineto writes."""
    host, stream, operator = 41200, 7 + 13 * (number % 50 == 0), chance.randrange(200)
    tie = f'"External id": {number}, "correlation": {number}'
    kernel = (
        f"void at::native::vectorized_elementwise_kernel<4, at::native::Functor{operator}<float>, "
        f"std::array<char*, 3ul> >(int, at::native::Functor{operator}<float>, std::array<char*, 3ul>)"
    )
    sizes = (
        f'{tie}, "queued": 0, "device": 0, "context": 1, "stream": {stream}, "registers per thread": 32, '
        f'"shared memory": 0, "blocks per SM": 5.925926, "warps per SM": 23.703703, '
        f'"grid": [{1 + operator}, 1, 1], "block": [128, 1, 1], "est. achieved occupancy %": 25'
    )
    events = [
        _span("cpu_op", f"aten::op{operator}", host, now + 2000, 12_000, f'"External id": {number}'),
        _span("cuda_runtime", "cudaLaunchKernel", host, now + 5000, 4000, f'{tie}, "cbid": 211'),
        _span("kernel", kernel, stream, now + 11_000, chance.randrange(1500, 8000), sizes),
        *(
            f'  {{\n    "ph": "{phase}", "id": {number}, "pid": {lane // 100}, "tid": {lane}, '
            f'"ts": {now // 1000}.000,\n    "cat": "ac2g", "name": "ac2g"\n  }},\n'
            for phase, lane in (("s", host), ("f", stream))
        ),
    ]
    if number % 500 == 1:
        events.append(_span("user_annotation", f"ProfilerStep#{number // 500}", host, now, 10**7, tie))
    if number % 500 == 0:
        wait = f'"correlation": {10**9 + number}'
        events.append(_span("cuda_runtime", "cudaDeviceSynchronize", host, now + 15_000, 4500, wait))
    if with_stack:
        frames = (
            f"model.py({operator}): forward",
            "torch/nn/modules/module.py(1743): _call_impl",
            "torch/nn/functional.py(1401): dropout",
            f"<built-in method op of Tensor object at 0x{number:012x}>",
        )
        for depth, frame in enumerate(frames):
            ids = f'"Python parent id": {4 * number + depth}, "Python id": {4 * number + depth + 1}'
            events.append(_span("python_function", frame, host, now + 100 * depth, 14_900 - 200 * depth, ids))
    return "".join(events)


def write_trace(path: Path, size: int, with_stack: bool) -> int:
    """Returns how many kernels it holds."""
    chance, count = random.Random(0), 0
    with path.open("w") as file:
        written = file.write('{\n  "schemaVersion": 1,\n  "traceEvents": [\n')
        while written < size:
            count += 1
            written += file.write(_launch(count, 1_419_247_000_000_000 + 20_000 * count, chance, with_stack))
        file.write('  {"ph": "i", "name": "Record Window End"}\n  ]\n}\n')
    return count


def timed_load(path: Path, kernels: int, script: str = _OURS) -> tuple[float, int]:
    """Seconds, and the bytes added at the peak."""
    child = subprocess.run([sys.executable, "-c", script, path], check=True, capture_output=True)
    seconds, added, loaded = json.loads(child.stdout.splitlines()[-1])
    if loaded < kernels or (loaded > kernels and script is _OURS):  # a peer may list some twice
        raise RuntimeError(f"{loaded:,} of {kernels:,} kernels were loaded")
    return seconds, added


def _perfetto(program: str, path: Path) -> float:
    (query := path.with_suffix(".sql")).write_text("select count(*) from slice")
    began = time.perf_counter()
    subprocess.run([program, "-q", query, path], check=True, capture_output=True)
    return time.perf_counter() - began


def large(path: Path) -> Iterator[Result]:
    for with_stack in (False, True):
        count = write_trace(path, TRACE_BYTES, with_stack)
        size, (seconds, added) = path.stat().st_size, timed_load(path, count)
        yield Result(
            f"Loading a {size / 1e6:.0f} MB torch trace of {count:,} kernels, "
            f"{'with' if with_stack else 'without'} Python stacks",
            f"{seconds:.1f} s, {added / 1e6:.0f} MB added at the peak",
            "5 s, and less memory than its size",
            seconds <= 5 and added < size,
        )


def beside_peers(path: Path) -> Iterator[Result]:
    """Those that are installed: the package HolisticTraceAnalysis, and `trace_processor_shell`."""
    count = write_trace(path, COMPARED_BYTES, with_stack=False)
    peers = {"Holistic Trace Analysis": lambda: timed_load(path, count, _HTA)[0]} if find_spec("hta") else {}
    if program := shutil.which("trace_processor_shell"):
        peers["Perfetto's trace processor"] = partial(_perfetto, program, path)
    times = interleave({"ours": lambda: timed_load(path, count)[0], **peers}, rounds=3) if peers else {}
    for name in peers:
        ours, theirs, ratio = map(np.median, (times["ours"], times[name], times[name] / times["ours"]))
        yield Result(f"{name} loading 50 MB", f"{theirs:.2f} s, {ratio:.1f}× our {ours:.2f} s")


def pages(folder: Path) -> Iterator[Result]:
    """Of the real traces under GPUPROF_TRACES."""
    times = {}
    for path in sorted(Path(root).glob("*/*")) if (root := os.environ.get("GPUPROF_TRACES")) else ():
        with suppress(ValueError):  # a licence, or a table of results
            profile, began = gp.load(path), time.perf_counter()
            profile.export(folder / "page.html")
            times[path.name] = time.perf_counter() - began
    if times:
        slowest = max(times, key=times.__getitem__)
        measured = f"median {np.median(list(times.values())):.2f} s; {times[slowest]:.2f} s for {slowest}"
        yield Result(f"Exporting {len(times)} real traces as HTML", measured, "1 s each", times[slowest] <= 1)


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        yield from large(Path(folder, "trace.json"))
        yield from beside_peers(Path(folder, "trace.json"))
        yield from pages(Path(folder))
