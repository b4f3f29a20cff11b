"""Loading a large Nsight Systems export, in a process of its own."""

import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from benchmarks.importing import timed_load
from benchmarks.measure import Result

KERNELS = 1_000_000
_PROCESS = (1 << 48) + (4100 << 24)
# The columns of a real export, with a launch call for each kernel and a wait after every hundredth.
_SCRIPT = f"""
CREATE TEMP TABLE n AS WITH RECURSIVE c(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM c LIMIT {KERNELS})
SELECT i, 60000000000 + 20000 * i AS now, i * 7919 % 200 AS name FROM c;
CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT);
INSERT INTO StringIds SELECT DISTINCT 1000 + name,
    'void at::native::vectorized_elementwise_kernel<4, Functor' || name || '<float> >(int)' FROM n;
INSERT INTO StringIds VALUES (1, 'cudaLaunchKernel_v7000'), (2, 'cudaStreamSynchronize_v3020');
CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL AS SELECT
    now + 6000 AS start, now + 8000 + 37 * name AS end, 0 AS deviceId, 1 AS contextId, 0 AS greenContextId,
    7 AS streamId, 2 * i AS correlationId, {_PROCESS} AS globalPid, 1000 + name AS demangledName,
    1000 + name AS shortName, 1000 + name AS mangledName, 1 AS launchType, 1 AS cacheConfig,
    32 AS registersPerThread, 1 + 8 * name AS gridX, 1 AS gridY, 1 AS gridZ, 128 AS blockX, 1 AS blockY,
    1 AS blockZ, 0 AS staticSharedMemory, 0 AS dynamicSharedMemory, 0 AS localMemoryPerThread,
    250871808 AS localMemoryTotal, i AS gridId, 32768 AS sharedMemoryExecuted, NULL AS graphNodeId FROM n;
CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME AS SELECT
    now AS start, now + 4000 AS end, 0 AS eventClass, {_PROCESS + 4100} AS globalTid, 2 * i AS correlationId,
    1 AS nameId, 0 AS returnValue, NULL AS callchainId FROM n
UNION ALL SELECT now + 5000, now + 17000, 0, {_PROCESS + 4100}, 2 * i + 1, 2, 0, NULL FROM n WHERE i % 100 = 0
ORDER BY 1;
CREATE TABLE CUPTI_ACTIVITY_KIND_SYNCHRONIZATION AS SELECT
    now + 5000 AS start, now + 17000 AS end, 0 AS deviceId, 1 AS contextId, 7 AS streamId,
    2 * i + 1 AS correlationId, {_PROCESS} AS globalPid, 3 AS syncType, 4294967295 AS eventId
    FROM n WHERE i % 100 = 0;
CREATE TABLE NVTX_EVENTS AS SELECT
    now AS start, now + 1990000 AS end, 59 AS eventType, 'step' AS text, {_PROCESS + 4100} AS globalTid
    FROM n WHERE i % 100 = 1;
"""


def write_export(path: Path) -> None:
    with closing(sqlite3.connect(path)) as database:
        database.executescript(_SCRIPT)


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        write_export(path := Path(folder, "report.sqlite"))
        size = path.stat().st_size
        seconds, added = timed_load(path, KERNELS)
    yield Result(
        f"Loading a {size / 1e6:.0f} MB Nsight Systems export of {KERNELS:,} kernels",
        f"{seconds:.1f} s, {added / 1e6:.0f} MB added at the peak",
        "5 s",
        seconds <= 5,
    )
