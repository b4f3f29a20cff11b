"""Real recordings through the live tracer, in late and shuffled buffers, against their import."""

import json
import pickle
import sys

import pytest

import gpuprof_nb as gp
from tests.backends.nvidia import recordings
from tests.backends.nvidia.building import run
from tests.importers.written_traces import cells

pytestmark = pytest.mark.traces

RECORDINGS = (
    *(f"hta/{name}.json.gz" for name in ("alexnet", "multi_stream", "triton", "sampled_rank-0", "nccl_data")),
    *("tracelens/h100.json.gz", "kineto/resnet50_num_workers_0.json.gz"),
    *("nsightful/power_iteration.sqlite", "pipit/saxpy.sqlite", "nsys-ai/mfu_2gpu_before.sqlite.gz"),
)
SHAPE = ("bytes", "global_size", "local_size", "registers", "shared_bytes", "architecture", "multiprocessors")


def comparable(profile, threads):
    """The rows of one device and its threads, with times from its first command and without ids."""
    commands, waits = profile.commands, profile.waits
    commands = commands[commands["device"] == commands["device"].astype(str).min()]
    waits = waits[waits["thread"].isin(list(threads))]
    zero_ns = commands["start_ns"].min()

    def times(*values):
        return tuple(value if value is None else value - zero_ns for value in values)

    rows = {}
    fields = "id", "thread", "enqueued_ns", "start_ns", "end_ns", "kind", "queue", "name", *SHAPE
    for own, thread, enqueued, start, end, kind, queue, name, *shape in cells(commands, *fields):
        name = name if kind == "kernel" else "pageable" in name.lower()
        rows[own] = kind, threads.get(thread), *times(enqueued, start, end), queue % 10**6, name, *shape
    for own, thread, *span in cells(waits, "id", "thread", "start_ns", "end_ns"):
        rows[own] = "wait", threads[thread], *times(*span)
    slow = cells(profile._recording.slow_launches, "id", "returned_ns")
    return {
        "rows": {
            thread: [rows[own] for own in sorted(rows) if rows[own][1] == thread]
            for thread in {*threads.values(), None}
        },
        "dependencies": {
            (rows[own], rows[after])
            for own, after in cells(profile.dependencies, "id", "after")
            if own in rows and after in rows
        },
        "slow_launches": {(rows[own], *times(returned)) for own, returned in slow if own in rows},
    }


@pytest.mark.parametrize("name", RECORDINGS)
def test_a_replay_gives_the_tables_of_the_import(traces, stand_ins, machine, tmp_path, name):
    calls, work, gpu = recordings.read(traces / name)
    (tmp_path / "recorded").write_bytes(pickle.dumps((calls, work)))
    environment = machine(shuffle=1, **gpu) | {"LD_PRELOAD": str(stand_ins / "clock.so")}
    command = sys.executable, "-m", "tests.backends.nvidia.replaying", "recorded", "live.gpuprof"
    threads = json.loads(run(*command, env=environment, cwd=tmp_path))
    live, imported = gp.load(tmp_path / "live.gpuprof"), gp.load(traces / name)
    launches = {call.correlation for call in calls if call.function == "cuLaunchKernel"}
    cut_off = launches - {one.correlation for one in work}  # by the recording's end
    assert live.dropped == {"commands": len(cut_off), "waits": 0, "samples": 0}
    threads = {ours: theirs for ours, theirs in threads if theirs}
    ours = comparable(live, threads)
    theirs = comparable(imported, {one: one for one in threads.values()})
    assert sum(map(len, ours["rows"].values())) >= len(work) > 0
    assert ours == theirs
