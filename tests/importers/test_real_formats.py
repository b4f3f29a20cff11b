"""Real files of Nsight, rocprof and XLA, against figures that were counted from the raw files."""

import shutil
import sqlite3
from contextlib import closing
from functools import cache

import pandas as pd
import pytest

from tests.importers import written_traces
from tests.importers.written_traces import cells, noted, refusal

pytestmark = pytest.mark.traces

load = cache(written_traces.load)
POWER, SAXPY = "nsightful/power_iteration.sqlite", "pipit/saxpy.sqlite"
BEFORE, AFTER = (f"nsys-ai/mfu_2gpu_{when}.sqlite.gz" for when in ("before", "after"))
JAX, BERT = "tracelens/jax_conv.xplane.pb", "xprof/tf_bert.xplane.pb"


def of_kind(profile, kind):
    return profile.commands[profile.commands["kind"] == kind]


def totals(profile, name):
    durations = profile.commands["duration_ns"][profile.commands["name"].str.contains(name)]
    return len(durations), durations.sum()


@pytest.mark.parametrize(
    ("file", "devices", "kernels", "names", "kernel_ns", "copies", "copied", "fills"),
    [
        (POWER, 1, 3689, 10, 1_131_742_684, 89, 2_883_944, 0),
        (SAXPY, 1, 5, 1, 88_573_480, 15, 3_932_160_000, 0),
        (BEFORE, 2, 4010, 27, 535_200_650, 1020, 8_046_134_544, 269),
        (AFTER, 2, 3587, 27, 488_835_406, 904, 7_195_376_896, 242),
        ("flydsl/gemm_results.db", 1, 5, 3, 48_884, 0, 0, 0),
        (JAX, 8, 235, 6, 28_137_077, 0, 0, 0),
        (BERT, 2, 1330, 11, 29_690_748, 226, 155_006, 0),
        ("gunrock", 1, 56, 8, 9_025_354, 0, 0, 0),
        ("nsightful/copy_blocked.ncu.csv", 1, 1, 1, 21_058_944, 0, 0, 0),
    ],
)
def test_totals(traces, file, devices, kernels, names, kernel_ns, copies, copied, fills):
    profile = load(traces / file)
    ran, moved = of_kind(profile, "kernel"), of_kind(profile, "copy")
    assert (ran["device"].nunique(), len(ran), ran["name"].nunique()) == (devices, kernels, names)
    assert ran["duration_ns"].sum() == kernel_ns
    assert (len(moved), moved["bytes"].sum(), len(of_kind(profile, "fill"))) == (copies, copied, fills)
    assert (profile.dependencies["after"] < profile.dependencies["id"]).all()


@pytest.mark.parametrize(
    ("file", "ranges", "busy_and_span"),
    [
        (POWER, 786, [(1_132_064_724, 1_790_613_909)]),
        (SAXPY, 22, [(373_273_080, 1_097_327_843)]),
        (BEFORE, 19_118, [(273_817_787, 299_848_812), (267_275_916, 298_661_551)]),
        (AFTER, 17_113, [(240_108_749, 299_251_215), (254_000_754, 299_269_422)]),
    ],
)
def test_nsight_s_timelines(traces, file, ranges, busy_and_span):
    profile = load(traces / file)
    assert len(profile.regions) == ranges
    assert cells(profile.utilization(), "busy_ns", "span_ns") == busy_and_span


@pytest.mark.parametrize(
    ("file", "name", "calls", "total_ns"),
    [
        (POWER, "gemv2T_kernel_val", 432, 1_074_732_935),
        (BEFORE, "flash_fwd_kernel", 68, 272_317_378),
        (AFTER, "flash_fwd_kernel", 60, 240_755_667),
        (BEFORE, "nccl", 66, 25_401_752),
        (AFTER, "nccl", 62, 33_742_101),
        ("flydsl/gemm_results.db", "kernel_mxscale_gemm_0", 2, 15_694),
        ("flydsl/gemm_results.db", "__amd_rocclr_copyBuffer", 1, 26_450),
    ],
)
def test_single_kernels(traces, file, name, calls, total_ns):
    assert totals(load(traces / file), name) == (calls, total_ns)


@pytest.mark.parametrize(("file", "unlaunched"), [(BEFORE, 24), (AFTER, 10), (SAXPY, 0), (JAX, 0), (BERT, 0)])
def test_kernels_are_tied_to_the_launches_of_their_own_process(traces, file, unlaunched):
    kernels = of_kind(load(traces / file), "kernel")
    assert kernels["enqueued_ns"].isna().sum() == unlaunched
    assert not (kernels["enqueued_ns"] > kernels["start_ns"]).any()


def test_a_stream_s_wait_is_told_although_the_file_gives_it_the_type_of_an_event_s(traces):
    assert not noted(load(traces / POWER), "event")


@pytest.mark.parametrize(
    ("file", "kind", "words"),
    [
        (POWER, "idle device", 'region "IO N"'),
        (SAXPY, "idle device", "MPI_Init"),
        (AFTER, "pageable copies", "On cuda:0"),
        ("gunrock", "idle device", "78.4 ms"),
    ],
)
def test_the_first_finding_is_the_largest_loss(traces, file, kind, words):
    first = load(traces / file).findings().iloc[0]
    assert first["kind"] == kind
    assert words in first["evidence"]


def test_devices_have_the_names_that_the_files_give(traces):
    names = [load(traces / file)._recording.device_names for file in (POWER, BEFORE, "flydsl")]
    assert names == [{"cuda:0": "Tesla T4"}, {}, {"hip:0": "AMD Radeon Graphics"}]


@pytest.mark.parametrize(("file", "first"), [(JAX, "input_transpose_fusion"), (BERT, "Cast")])
def test_operators_have_the_kernels_that_they_launched(traces, file, first):
    profile = load(traces / file)
    kernels, operators = of_kind(profile, "kernel"), profile.by_operator()
    assert operators["operator"][0] == first
    assert operators["launches"].sum() >= 0.99 * (~kernels["name"].str.contains("rocclr")).sum()


def test_pytorch_s_ranges_lose_their_ids(traces):
    names = load(traces / BEFORE).regions["name"]
    assert (names == "aten::addmm").sum() == 336
    assert not names.str.contains("op_id|seq =").any()


@pytest.mark.parametrize(
    ("file", "row", "sizes"),
    [
        ("flydsl", 2, ((512, 192, 1), (128, 1, 1))),
        (POWER, 1, ((1024 * 128, 1, 40), (128, 1, 1))),
        (JAX, 0, ((16 * 512, 1, 1), (512, 1, 1))),
    ],
)
def test_sizes_count_work_items(traces, file, row, sizes):
    assert cells(load(traces / file).commands, "global_size", "local_size")[row] == sizes


def test_rocpd_s_own_views_give_calls_copies_ranges_and_counters(traces, tmp_path):
    """The real file has none, so they go into its tables in the way that rocprofv3 writes them."""
    path, first = shutil.copyfile(traces / "flydsl/gemm_results.db", tmp_path / "a.db"), 9_866_976_200_088
    with closing(sqlite3.connect(path)) as database, database:
        ((ending,),) = database.execute("SELECT value FROM rocpd_metadata WHERE tag = 'uuid'")
        ((node, process, thread),) = database.execute(
            "SELECT DISTINCT nid, pid, tid FROM rocpd_kernel_dispatch"
        )

        def insert(table, **row):
            query = (
                f"INSERT INTO rocpd_{table}{ending} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
            )
            return database.execute(query, list(row.values())).lastrowid

        def string(text):
            found = database.execute("SELECT id FROM rocpd_string WHERE string = ?", [text]).fetchone()
            return found[0] if found else insert("string", string=text)

        def timed(table, category, stack, start, end, extdata="{}", **more):
            event = insert("event", category_id=string(category), stack_id=stack, extdata=extdata)
            times = {"start": first + start, "end": first + end}
            insert(table, nid=node, pid=process, tid=thread, event_id=event, **times, **more)

        marker = {"name_id": string("roctxThreadRangeA"), "extdata": '{"message": "step"}'}
        timed("region", "MARKER_CORE_RANGE_API", 9, -900, 30_000, **marker)
        timed("region", "HIP_RUNTIME_API_EXT", 1, -500, -400, name_id=string("hipLaunchKernel"))
        copy = {"name_id": string("MEMORY_COPY_HOST_TO_DEVICE"), "src_agent_id": 0, "dst_agent_id": 1}
        timed("memory_copy", "MEMORY_COPY", 8, 40_000, 41_000, size=64, stream_id=0, **copy)
        block = {"type": "ALLOC", "level": "REAL", "agent_id": 1, "address": 4096, "size": 512}
        timed("memory_allocate", "MEMORY_ALLOCATION", 7, -800, -700, **block)
        counter = insert("info_pmc", nid=node, pid=process, agent_id=1, name="SQ_WAVES", symbol="SQ_WAVES")
        for value in (3, 4.5):
            insert("pmc_event", event_id=1, pmc_id=counter, value=value)
    profile = load(path)
    rows = cells(profile.commands, "kind", "device", "enqueued_ns", "region", "bytes")
    assert rows[:2] == [("kernel", "hip:0", 400, 0, None), ("copy", "hip:0", None, None, 64)]
    assert list(profile.regions["name"]) == ["step"]
    assert cells(profile.command_counters, "id", "metric", "value") == [(0, "SQ_WAVES", 7.5)]
    assert set(profile.samples.query("metric == 'device.memory'")["value"]) == {512}


def test_rocprof_s_kernels_add_up_to_its_own_totals(traces):
    totals_file = traces / "gunrock/results.stats.csv"
    expected = cells(pd.read_csv(totals_file), "Calls", "TotalDurationNs")
    summary = load(traces / "gunrock").summary()
    assert cells(summary, "calls", "total_ns") == expected
    assert not summary["name"].str.contains(".kd", regex=False).any()
    assert "holds only totals" in refusal(totals_file)


def test_nsight_compute_s_counters(traces):
    profile = load(traces / "nsightful/copy_blocked.ncu.csv")
    values = dict(cells(profile.command_counters, "metric", "value"))
    assert len(values) == 71  # and one that is text
    wanted = ("Memory Throughput", "Compute (SM) Throughput", "Achieved Occupancy", "Grid Size")
    assert [values[name] for name in wanted] == [61.84, 1.3, 96.26, 1024]
    assert values["Memory Workload Analysis: Memory Throughput"] == 196_456_177_859.63
    assert profile.findings().empty
    assert noted(profile, "uncoalesced global accesses")


def test_a_report_of_nvtx_ranges(traces):
    profile = load(traces / "pipit/nbody.nvtx_pushpop_trace.csv")
    regions = profile.regions
    assert (len(regions), regions["name"].nunique(), regions["thread"].nunique()) == (131, 11, 1)
    assert cells(regions, "name", "start_ns", "end_ns")[0] == ("main", 0, 1_005_098_329)
    parents = regions["parent"].dropna()
    assert set(regions["parent"][parents].dropna()) == {0}  # three levels
    assert profile.commands.empty


@pytest.mark.parametrize("folder", ["nsys-ai", "nsightful", "pipit", "tracelens"])
def test_a_folder_of_unrelated_files_is_refused(traces, folder):
    assert "several traces" in refusal(traces / folder)
