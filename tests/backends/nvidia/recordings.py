"""Real recordings as calls and work, read without the importers that they are compared with."""

import gzip
import json
import re
import sqlite3
from contextlib import closing
from decimal import Decimal
from typing import NamedTuple

from gpuprof_nb._backends.nvidia.subscription import COPY, FILL, KERNEL, PEER_COPY

_NONE = (None, -1, 2**32 - 1)
# The driver's function behind each of the runtime's.
_FUNCTIONS = {
    "LaunchKernel(Ex|ExC)?": "cuLaunchKernel",
    "MemcpyAsync": "cuMemcpyDtoHAsync_v2",
    "Memcpy": "cuMemcpyDtoH_v2",
    "MemsetAsync": "cuMemsetD8_v2",
    "EventRecord(WithFlags)?": "cuEventRecord",
    "StreamWaitEvent": "cuStreamWaitEvent",
    "DeviceSynchronize": "cuCtxSynchronize",
    "StreamSynchronize": "cuStreamSynchronize",
    "EventSynchronize": "cuEventSynchronize",
    "Free": "cuMemFree_v2",
}


class Call(NamedTuple):
    function: str
    correlation: int
    thread: int
    start: int
    end: int
    stream: int | None = None  # where the recording does not say, the default one
    event: int = 0  # the correlation of the call that recorded it


class Work(NamedTuple):
    name: str
    kind: int
    correlation: int
    device: int
    stream: int
    start: int
    end: int
    bytes: int = 0
    direction: int = 0
    pageable: bool = False
    registers: int = 0
    shared_bytes: int = 0
    sizes: tuple[int, ...] = (0,) * 6


class Recorded(NamedTuple):
    calls: list[Call]
    work: list[Work]
    gpu: dict[str, int]  # settings for the stand-ins


def _calls(rows, syncs):
    """`syncs` has a stream, and perhaps the call that recorded an event and its stream, by correlation."""
    sources, calls = {record: source for _, record, source in syncs.values() if record}, {}
    for name, correlation, *rest in sorted(rows, key=lambda row: row[3]):
        names = (
            ours for theirs, ours in _FUNCTIONS.items() if re.fullmatch(rf"cu(da)?{theirs}(_v\d+)?", name)
        )
        if function := next(names, None):
            stream, event, _ = syncs.get(correlation, (None, 0, None))
            if correlation in sources:
                stream, event = sources[correlation], correlation
            calls.setdefault(correlation, Call(function, correlation, *rest, stream, event))
    return list(calls.values())


def _of_torch(path):
    trace, rows, syncs, work = json.loads(gzip.decompress(path.read_bytes()), parse_float=Decimal), [], {}, []
    for event in (event for event in trace["traceEvents"] if event.get("ph") == "X"):
        kind, own, name = event.get("cat", "").lower(), event.get("args"), event["name"]
        span = int(1000 * event["ts"]), int(1000 * (event["ts"] + event["dur"]))
        if kind.endswith(("runtime", "driver")):
            rows.append((name, own["correlation"], int(event["tid"]), *span))
        elif kind == "cuda_sync":
            fields = map(own.get, ("stream", "wait_on_cuda_event_record_corr_id", "wait_on_stream"))
            stream, record, source = (None if one in _NONE else one for one in fields)
            syncs[own["correlation"]] = stream, record or 0, source
        elif kind.endswith(("kernel", "memcpy", "memset")):
            place = own["correlation"], own["device"], own["stream"], *span
            if kind == "kernel":
                uses = own["registers per thread"], own["shared memory"], (*own["grid"], *own["block"])
                work.append(Work(name, KERNEL, *place, 0, 0, False, *uses))
            elif kind.endswith("memset"):
                work.append(Work(name, FILL, *place, own["bytes"]))
            else:
                direction = {"HtoD": 1, "DtoH": 2, "DtoD": 8}[name.split()[1]]
                work.append(Work(name, COPY, *place, own["bytes"], direction, "Pageable" in name))
    gpu = {"cuDeviceGetAttribute": 1}
    for one in trace.get("deviceProperties", [])[:1]:
        gpu = {"capability": 10 * one["computeMajor"] + one["computeMinor"], "multiprocessors": one["numSms"]}
    return Recorded(_calls(rows, syncs), work, gpu)


def _of_nsight(path):
    """The process that had the first device."""
    with closing(sqlite3.connect(":memory:")) as database:
        database.deserialize(
            gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        )
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
        (process,) = database.execute(
            "SELECT globalPid >> 24 FROM CUPTI_ACTIVITY_KIND_KERNEL ORDER BY deviceId"
        ).fetchone()

        def read(kind, columns, join=""):
            table, owner = f"CUPTI_ACTIVITY_KIND_{kind}", "globalTid" if kind == "RUNTIME" else "globalPid"
            query = f"SELECT {columns} FROM {table} {join} WHERE {owner} >> 24 = {process}"
            return database.execute(query).fetchall() if table in tables else []

        place, named = "correlationId, deviceId, streamId, start, end", "JOIN StringIds ON id = {}".format
        uses = "registersPerThread, staticSharedMemory + dynamicSharedMemory"
        sizes = ", ".join(size + axis for size in ("grid", "block") for axis in "XYZ")
        kernels = read(
            "KERNEL", f"value, {KERNEL}, {place}, 0, 0, 0, {uses}, {sizes}", named("demangledName")
        )
        kind = f"CASE copyKind WHEN 10 THEN {PEER_COPY} ELSE {COPY} END"
        others = read("MEMCPY", f"'', {kind}, {place}, bytes, copyKind, 0 IN (srcKind, dstKind)")
        others += read("MEMSET", f"'', {FILL}, {place}, bytes")
        work = [*(Work(*row[:-6], row[-6:]) for row in kernels), *(Work(*row) for row in others)]
        rows = read("RUNTIME", "value, correlationId, globalTid & 0xFFFFFF, start, end", named("nameId"))
        syncs = {own: (stream, 0, None) for own, stream in read("SYNCHRONIZATION", "correlationId, streamId")}
        gpu = {"cuDeviceGetAttribute": 1}
        if "TARGET_INFO_GPU" in tables:
            query = "SELECT 10 * computeMajor + computeMinor, smCount FROM TARGET_INFO_GPU"
            gpu = dict(
                zip(("capability", "multiprocessors"), database.execute(query).fetchone(), strict=True)
            )
        return Recorded(_calls(rows, syncs), work, gpu)


def read(path):
    return _of_nsight(path) if ".sqlite" in path.name else _of_torch(path)
