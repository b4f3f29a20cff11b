"""Small Nsight Systems exports and rocpd databases, written by the tests."""

import sqlite3
from contextlib import closing

SECRET = "hunter2-token"
_KIND = "CUPTI_ACTIVITY_KIND_"
KERNELS, COPIES, FILLS, GRAPHS, CALLS, SYNCS, EVENTS = (
    _KIND + name
    for name in ("KERNEL", "MEMCPY", "MEMSET", "GRAPH_TRACE", "RUNTIME", "SYNCHRONIZATION", "CUDA_EVENT")
)
STARTED_NS = 1_750_000_000 * 10**9
NO_ID = 2**32 - 1


def write_database(path, tables, script=""):
    """Each table is a list of dicts. Columns have no type, so that any value stays as it is."""
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA synchronous = OFF")
        database.execute("BEGIN")
        for name, rows in tables.items():
            columns = list(dict.fromkeys(column for row in rows for column in row))
            database.execute(f"CREATE TABLE {name} ({', '.join(columns)})")
            values = [[row.get(column) for column in columns] for row in rows]
            database.executemany(f"INSERT INTO {name} VALUES ({', '.join('?' * len(columns))})", values)
        database.executescript(script)
    return path


def global_id(process, thread=0):
    return (1 << 48) + (process << 24) + thread


class Export:
    """What `nsys export` would write. It leaves out the tables that have no rows."""

    def __init__(self):
        self.tables = {
            "TARGET_INFO_SESSION_START_TIME": [{"utcEpochNs": STARTED_NS}],
            "TARGET_INFO_SYSTEM_ENV": [{"name": "DeviceEnvironment", "value": f"TOKEN={SECRET}"}],
            "META_DATA_EXPORT": [
                {"name": "EXPORT_PRODUCT_VERSION", "value": "2025.3.1"},
                {"name": "EXPORT_USER", "value": SECRET},
            ],
            "StringIds": [{"id": 0, "value": f"python train.py --key {SECRET}"}],
        }

    def add(self, table, **row):
        self.tables.setdefault(table, []).append(row)

    def string(self, value):
        self.add("StringIds", id=len(self.tables["StringIds"]), value=value)
        return len(self.tables["StringIds"]) - 1

    def on_device(self, table, tie, process=50, device=0, stream=7, context=1, **more):
        place = {"deviceId": device, "contextId": context, "streamId": stream}
        self.add(table, **place, correlationId=tie, globalPid=global_id(process), **more)

    def kernel(self, name, tie, start, end, **place):
        sizes = {"gridX": 2**21, "gridY": 3, "gridZ": 2, "blockX": 32, "blockY": 4, "blockZ": 1}
        names = {"demangledName": self.string(name), "shortName": self.string("short")}
        self.on_device(KERNELS, tie, start=start, end=end, **names, **sizes, **place)

    def call(self, name, tie, start, end, process=50):
        thread = global_id(process, process + 1)
        self.add(CALLS, start=start, end=end, globalTid=thread, correlationId=tie, nameId=self.string(name))

    def launch(self, name, tie, start, end, process=50, **place):
        self.call("cudaLaunchKernel_v7000", tie, 100 * tie, 100 * tie + 50, process)
        self.kernel(name, tie, start, end, process=process, **place)

    def sync(self, name, kind, tie, start, end, stream=NO_ID, event=NO_ID, **place):
        self.call(name, tie, start, end)
        self.on_device(SYNCS, tie, start=start, end=end, stream=stream, syncType=kind, eventId=event, **place)

    def record(self, event, tie, stream):
        self.call("cudaEventRecord_v3020", tie, 100 * tie, 100 * tie + 50)
        self.on_device(EVENTS, tie, stream=stream, eventId=event)

    def range(self, label, start, end, kind=59, is_registered=False, **more):
        text, string = (None, self.string(label)) if is_registered else (label, None)
        thread = global_id(50, 51)
        row = {"eventType": kind, "text": text, "textId": string, "globalTid": thread, "endGlobalTid": None}
        self.add("NVTX_EVENTS", start=start, end=end, **row | more)

    def write(self, path, script=""):
        return write_database(path, self.tables, script)


def small_export():
    """An upload, a kernel, a fill, a graph and a wait, in a range."""
    run = Export()
    run.add("TARGET_INFO_GPU", id=0, cuDevice=0, name="Tesla T4", uuid=SECRET)
    run.range("step", 0, 9000)
    run.call("cudaMemcpy", 1, 90, 1010)
    run.call("cudaMemcpy_v3020", 1, 100, 1000)
    run.on_device(COPIES, 1, start=200, end=900, bytes=7000, copyKind=1, srcKind=0, dstKind=2)
    run.launch("void blur<float>(float *)", 20, 3000, 4000)
    run.call("cudaMemsetAsync_v3020", 21, 2100, 2150)
    run.on_device(FILLS, 21, start=4000, end=4100, bytes=64)
    run.call("cudaGraphLaunch_v10000", 22, 2200, 2250)
    run.on_device(GRAPHS, 22, start=4100, end=8000, graphId=5)
    run.sync("cudaStreamSynchronize_v3020", 3, 23, 2300, 8100, stream=7)
    return run


T0 = 9_866_976_200_000


def rocpd_tables(process=41, shift_ns=0):
    """The joined views of the run of `csv_run`, as tables."""

    def row(stack, start, end, **more):
        times = {"start": T0 + shift_ns + start, "end": T0 + shift_ns + end}
        return {"nid": 7, "pid": process, "tid": process, "stack_id": stack, "corr_id": 0, **times, **more}

    def kernel(name, number, start, end):
        sizes = {"grid_x": 4096, "grid_y": 2, "grid_z": 1, "workgroup_x": 64, "workgroup_y": 1}
        place = {"agent_abs_index": 2, "agent_type_index": 1, "stream_id": 3, "queue_id": 1}
        return row(number + 1, start, end, name=name, dispatch_id=number, **place, **sizes, workgroup_z=1)

    def region(name, stack, start, end, category="HIP_RUNTIME_API_EXT", extdata="{}"):
        return row(stack, start, end, name=name, category=category, extdata=extdata)

    ends = {"src_agent_type": "CPU", "src_agent_type_index": 0, "dst_agent_type": "GPU"}
    copy = {"name": "MEMORY_COPY_HOST_TO_DEVICE", "size": 7000, "stream_id": 3, "dst_agent_type_index": 1}
    mark = region("MARKER_CORE_RANGE_API", 6, 0, 0, "MARKER_CORE_RANGE_API", '{"message": "here"}')
    agents = (("CPU", 0, "Some CPU"), ("GPU", 0, "First GPU"), ("GPU", 1, "Second GPU"))
    return {
        "rocpd_metadata": [{"tag": "schema_version", "value": "3"}],
        "rocpd_info_process": [{"command": f"train --key {SECRET}", "environment": f"TOKEN={SECRET}"}],
        "rocpd_info_agent": [{"type": t, "type_index": n, "product_name": name} for t, n, name in agents],
        "rocpd_kernel_dispatch": [{"id": 1}, {"id": 2}],
        "kernels": [kernel("scale", 1, 3000, 4001), kernel("blur.kd", 2, 5000, 9002)],
        "memory_copies": [row(1, 200, 900, **ends, **copy)],
        "regions": [
            region("hipMemcpy", 1, 0, 1000),
            region("hipLaunchKernel", 2, 2000, 2100),
            region("hipLaunchKernel", 3, 2500, 2600),
            region("hipDeviceSynchronize", 4, 2700, 9500),
            region("roctxThreadRangeA", 5, 2400, 9600, "MARKER_CORE_RANGE_API", '{"message": "step"}'),
            region("roctxNameOsThread", 7, 10, 20, "MARKER_NAME_API"),
        ],
        "memory_allocations": [
            row(
                8,
                50,
                60,
                type="ALLOC",
                level="REAL",
                agent_type="GPU",
                agent_type_index=1,
                address=8,
                size=70,
            ),
            row(9, 5000, 5010, type="FREE", level="REAL", address=8, size=0),
        ],
        "samples": [mark | {"timestamp": T0 + shift_ns + 9700}],
        "counters_collection": [row(3, 5000, 9002, dispatch_id=2, counter_name="L2CacheHit", value=1 / 3)],
    }
