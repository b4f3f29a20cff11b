"""Real hip-python over a stand-in for HIP: what is recorded."""

import json

import numpy as np
import pandas as pd
import pytest

from tests.helpers import values
from tests.importers.written_traces import cells

MS = 1_000_000


def order(profile):
    """Each dependency, by the names of commands and the lines of waits."""
    names = dict(cells(profile.commands, "id", "name") + cells(profile.waits, "id", "line"))
    return {(names[later], names[earlier]) for later, earlier in cells(profile.dependencies, "id", "after")}


def test_two_callers_of_one_helper_have_their_own_stacks(traced):
    ran = traced("""
        kernel, length = function("k"), lasting(MS)
        def helper():
            hip.hipModuleLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, None, length)
        with session():
            for _ in range(3):
                helper()  # first
                helper()  # second
            hip.hipDeviceSynchronize()
        """)
    stacks = ran.profile.stacks
    launches, waits = (stacks.iloc[rows["stack"]] for rows in (ran.profile.commands, ran.profile.waits))
    assert set(cells(launches, "function", "call")) == {("helper", "hip.hipModuleLaunchKernel")}
    assert stacks["line"][launches["parent"]].tolist() == [ran.line("# first"), ran.line("# second")] * 3
    assert waits["call"].tolist() == ["hip.hipDeviceSynchronize"]


def test_a_function_that_was_put_away_before_the_profile_is_traced(traced):
    ran = traced("""
        import functools
        fill = functools.partial(hip.hipMemset, ok(hip.hipMalloc(8)), 0)
        with session():
            fill(8)
        """)
    assert cells(ran.profile.commands, "name", "bytes", "line") == [("fill", 8, ran.line("fill(8)"))]


def test_launches_have_names_sizes_streams_lines_and_regions(traced):
    ran = traced("""
        earlier, stream = function("_Z5saxpyifPfS_"), new_stream()
        with session():
            with gp.region("step"):
                for _ in range(3):
                    hip.hipModuleLaunchKernel(earlier, 4, 2, 1, 64, 2, 1, 0, stream, None, lasting(20 * MS))
            hip.hipModuleLaunchKernel(
                function("by_keyword"), *(1, 1, 1), *(32, 1, 1),
                sharedMemBytes=0, stream=None, kernelParams=None, extra=lasting(MS))
            length = lasting(MS)
            pointers = (ctypes.c_void_p * 1)(ctypes.addressof(length[0]))
            grid, block = hip.dim3(2, 3, 4), hip.dim3(8, 1, 1)
            together = function("together")
            hip.hipModuleLaunchCooperativeKernel(together, 2, 1, 1, 8, 1, 1, 0, int(stream), pointers)
            hip.hipLaunchKernel(b"_Z4hostv", grid, block, pointers, 0, ctypes.c_void_p(int(stream)))
            hip.hipLaunchCooperativeKernel(b"both", grid, block, pointers, 0, stream)
            hip.hipLaunchKernel(b"\\0", grid, block, pointers, 0, stream)
            hip.hipDeviceSynchronize()
        """)
    commands = ran.profile.commands
    assert cells(commands, "name", "queue", "global_size", "local_size", "line")[:-1] == [
        *[("saxpy(int, float, float*, float*)", 1, (256, 4, 1), (64, 2, 1), ran.line("(earlier, 4"))] * 3,
        ("by_keyword", 0, (32, 1, 1), (32, 1, 1), ran.line("by_keyword") - 1),
        ("together", 1, (16, 1, 1), (8, 1, 1), ran.line("(together, 2")),
        ("host()", 1, (16, 3, 4), (8, 1, 1), ran.line("_Z4hostv")),
        ("both", 1, (16, 3, 4), (8, 1, 1), ran.line('b"both"')),
    ]
    assert commands["name"].iloc[-1].startswith("kernel at 0x")
    assert set(cells(commands, "kind", "backend", "device")) == {("kernel", "amd", "amd:0")}
    assert commands["region"].notna().tolist() == [True] * 3 + [False] * 5
    assert ran.profile._recording.device_names == {"amd:0": "Stand-in GPU A (hip:0)"}
    assert not any(ran.profile.dropped.values())


def test_times_lie_within_the_stated_uncertainty_of_the_truth_also_behind_earlier_work(traced):
    ran = traced("""
        launch("from an earlier cell", 300 * MS)
        with session() as running:
            origin = running._running.store.origin_ns
            for _ in range(40):
                launch("queued", 10 * MS)
            hip.hipStreamSynchronize(None)
        print([[time - origin for time in run] for run in true_times()[1:]])
        """)
    measured = ran.profile.commands[["start_ns", "end_ns"]].to_numpy(np.int64)
    errors = np.abs(measured - json.loads(ran.printed))
    assert np.median(np.abs(np.diff(measured) - 10 * MS)) < 100
    assert errors[-1].max() <= ran.profile.stats["clock_uncertainty_ns"]["amd:0"] + 100


def test_a_float_of_milliseconds_loses_no_precision_after_a_pause(traced):
    ran = traced("""
        with session():
            launch("anchor", MS)
            launch("long", 2500 * MS + 1)
            for _ in range(20):
                launch("short", 1003)
            hip.hipDeviceSynchronize()
        """)
    short = ran.profile.commands.query("name == 'short'")
    assert set(short["duration_ns"]) <= {1002, 1003}
    assert short["start_ns"].diff().median() == 1003  # measured from afar, steps would be 244 ns


def test_commands_and_the_wait_for_them_show_while_they_run(traced, recent_bindings):
    ran = traced("""
        with session() as running:
            launch("first", MS), launch("slow", 3000 * MS)
            waiter = threading.Thread(target=hip.hipDeviceSynchronize)
            waiter.start()
            unfinished = lambda: {one.site.name for one in running._running._snapshot().unfinished}
            eventually(lambda: unfinished() == {"slow", None})
            print(running.profile.commands["end_ns"].isna().tolist())
            waiter.join()
        """)
    assert ran.printed == "[False, True]"
    assert ran.profile.commands["end_ns"].notna().all()


def test_copies_and_fills_have_bytes_and_those_that_block_are_waits(traced):
    ran = traced("""
        size, stream = 20_000_000, new_stream()
        host, pinned, device = bytearray(b"x" * size), ok(hip.hipHostMalloc(size, 0)), ok(hip.hipMalloc(size))
        other, back = ok(hip.hipMalloc(size)), bytearray(4)
        with session():
            hip.hipMemcpy(device, host, size, TO_DEVICE)
            hip.hipMemcpyAsync(host, device, size, TO_HOST, stream)  # pageable
            launch("busy", 1500 * MS, stream), launch("busy", 1500 * MS)
            hip.hipMemcpyAsync(pinned, device, size, TO_HOST, stream)
            hip.hipMemcpy(other, device, 1000, ON_DEVICE)
            hip.hipMemset(other, 7, 2)
            hip.hipMemsetAsync_spt(dst=device, value=0, sizeBytes=64, stream=None)
            hip.hipMemcpyDtoH(back, other, 4)
        print(list(back))
        """)
    assert ran.printed == "[7, 7, 120, 120]"
    assert cells(ran.profile.commands.query("kind != 'kernel'"), "name", "kind", "bytes", "queue") == [
        ("copy to device", "copy", 20_000_000, 0),
        ("copy to host", "copy", 20_000_000, 1),
        ("copy to host", "copy", 20_000_000, 1),
        ("copy on device", "copy", 1000, 0),
        ("fill", "fill", 2, 0),
        ("fill", "fill", 64, 2),
        ("copy to host", "copy", 4, 0),
    ]
    blocked = {ran.line(words) for words in ("hipMemcpy(device, host", "# pageable", "hipMemcpyDtoH")}
    assert set(ran.profile.waits["line"]) == blocked


def test_waits_and_streams_follow_what_they_had_to(traced):
    ran = traced("""
        one, two, event = new_stream(), new_stream(), ok(hip.hipEventCreate())
        with session():
            launch("a", 10 * MS, one)
            hip.hipEventRecord(event, one)
            launch("b", 10 * MS, one)
            hip.hipStreamWaitEvent(two, event, 0)
            launch("c", 30 * MS, two), launch("d", MS, two)
            hip.hipEventSynchronize(event)
            hip.hipStreamSynchronize(one)
            hip.hipDeviceSynchronize()  # all
            hip.hipExtLaunchKernel(b"e", hip.dim3(1, 1, 1), hip.dim3(1, 1, 1), None, 0, one, None, event, 0)
            hip.hipStreamWaitEvent(two, event, 0)
            hip.hipStreamSynchronize(two)
            hip.hipDeviceSynchronize()  # the rest
        """)
    line = ran.line
    assert order(ran.profile) == {
        ("c", "a"),
        (line("hipEventSynchronize"), "a"),
        (line("Synchronize(one)"), "b"),
        *((line("# all"), name) for name in "bd"),
        *((line("Synchronize(two)"), name) for name in "de"),
        (line("# the rest"), "e"),
    }


def test_the_null_stream_takes_turns_with_blocking_streams_only(traced):
    ran = traced("""
        blocking, free = new_stream(blocking=True), new_stream()
        with session():
            launch("a", MS, blocking), launch("b", MS, free)
            launch("null", MS), launch("null again", MS, 1)
            launch("c", MS, blocking), launch("d", MS, blocking), launch("e", MS, free)
            hip.hipStreamSynchronize(None)
        """)
    wait = ran.line("hipStreamSynchronize")
    assert order(ran.profile) == {("null", "a"), ("c", "null again"), (wait, "null again"), (wait, "d")}


def test_polling_is_a_wait_unless_work_is_launched_between(traced):
    ran = traced("""
        event = ok(hip.hipEventCreate())
        with session():
            launch("a", 600 * MS)
            hip.hipEventRecord(event, None)
            while hip.hipEventQuery(event)[0]:
                time.sleep(0.001)
            hip.hipStreamQuery(None)
            launch("b", 600 * MS)
            while hip.hipStreamQuery(stream=None)[0]:
                launch("c", 0, new := new_stream()), hip.hipStreamDestroy(new), time.sleep(0.05)
        """)
    assert order(ran.profile) == {(ran.line("hipEventQuery"), "a")}
    assert len(ran.profile.waits) == 1


def test_a_graph_is_one_command_and_its_capture_is_none(traced):
    ran = traced("""
        stream, forked, event, kernel = new_stream(), new_stream(), ok(hip.hipEventCreate()), function("k")
        with session() as running:
            for capturing in (False, True, False):
                if capturing:
                    stand_in.hipStreamBeginCapture(ctypes.c_void_p(int(stream)), 0)  # by another library
                for _ in range(3):
                    hip.hipModuleLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, None, lasting(200 * MS))
                if capturing:
                    hip.hipMallocAsync(1000, stream)
                    running.profile  # polls the earlier launches' events
                    graph = ok(hip.hipStreamEndCapture(stream))
            graph = ok(hip.hipGraphInstantiateWithFlags(graph, 0))
            hip.hipGraphLaunch(graph, stream)
            hip.hipGraphExecDestroy(graph)
            hip.hipGraphLaunch(graph, stream)  # its handle, used again
        """)
    commands = ran.profile.commands
    assert commands["name"].tolist() == ["k"] * 6 + ["graph 1", "graph 2"]
    assert commands["duration_ns"].iloc[-1] == pytest.approx(600 * MS, abs=100)
    assert ran.noted("graph is timed as a whole")
    assert ran.profile._recording.allocations.empty


def test_a_stream_that_joins_a_capture_is_left_alone(traced):
    ran = traced(
        """
        stream, forked, event = new_stream(), new_stream(), ok(hip.hipEventCreate())
        with session():
            launch("real", MS, forked)
            hip.hipStreamBeginCapture(stream, GLOBAL)
            hip.hipEventRecord(event, stream), hip.hipStreamWaitEvent(forked, event, 0)
            launch("captured", MS, forked)
            print(hip.hipStreamEndCapture(stream)[0].name)
        """,
        captured_events=1,
    )
    assert (ran.printed, ran.profile.commands["name"].tolist()) == ("hipSuccess", ["real"])


def test_allocations_have_bytes_and_lines_and_a_free_waits_for_the_device(traced):
    ran = traced("""
        older, stream = ok(hip.hipMalloc(5)), new_stream()
        with session():
            plain = ok(hip.hipMalloc(1000))
            hip.hipMallocPitch(100, 10)
            pooled = ok(hip.hipMallocAsync(size=30, stream=stream))
            hip.hipMalloc(2**40), hip.hipFree(None)
            launch("k", 30 * MS)
            hip.hipFreeAsync(pooled, stream)
            hip.hipFree(plain)
            hip.hipFree(older)
            time.sleep(0.05)
        """)
    plain, pitched, pooled = map(ran.line, ("plain = ", "hipMallocPitch", "pooled = "))
    changes = [(1000, plain), (2560, pitched), (30, pooled), (-30, pooled), (-1000, plain)]
    assert cells(ran.profile._recording.allocations, "bytes", "line") == changes
    level = values(ran.profile, "device.buffer_bytes")
    assert (level.max(), level.iloc[-1]) == (3590, 2560)
    assert order(ran.profile) == {(ran.line("hipFree(plain)"), "k"), (ran.line("hipFree(older)"), "k")}


def test_a_free_waits_for_the_device_that_owns_the_memory(traced):
    ran = traced(
        """
        hip.hipSetDevice(1)
        older = ok(hip.hipMalloc(64))
        with session():
            known = ok(hip.hipMalloc(64))
            launch("far", MS)
            hip.hipSetDevice(0)
            launch("near", 600 * MS)
            hip.hipFree(known)
            hip.hipFree(older)
            hip.hipDeviceSynchronize()
        """,
        devices=2,
    )
    assert order(ran.profile) == {(ran.line("hipFree(known)"), "far"), (ran.line("Synchronize"), "near")}
    assert len(ran.profile.waits) == 3


def test_each_device_has_the_label_of_its_card_and_events_of_its_own(traced):
    ran = traced(
        """
        kernel = function("k")
        hip.hipSetDevice(1)
        far = new_stream()
        hip.hipSetDevice(0)
        with session():
            launch("on a stream of the other", MS, far)
            print(ok(hip.hipGetDevice()))
            for device in (0, 1, 1, 0):
                stand_in.hipSetDevice(device)  # as another library would
                hip.hipModuleLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, None, lasting(100 * MS))
        """,
        devices=2,
    )
    assert ran.printed == "0"
    assert ran.profile.commands["device"].tolist() == ["amd:0", "amd:1", "amd:0", "amd:0", "amd:1"]
    assert ran.profile.commands["end_ns"].notna().all()
    assert ran.profile._recording.device_names["amd:0"] == "Stand-in GPU B (hip:1)"
    assert set(ran.profile.stats["event_pools"]) == {"amd:0", "amd:1"}


def test_handles_that_are_used_again_are_not_taken_for_the_old_ones(traced):
    ran = traced("""
        with session():
            for name in ("old", "new"):
                stream, kernel = int(new_stream()), int(function(name))
                pointer = ctypes.c_void_p()
                for pointer.value in (None, stream):
                    hip.hipModuleLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, pointer, None, lasting(50 * MS))
                print(stream, kernel)
                hip.hipStreamDestroy(stream), hip.hipModuleUnload(1)
        """)
    assert len(set(ran.printed.splitlines())) == 1
    assert cells(ran.profile.commands, "name", "queue") == [("old", 0), ("old", 1), ("new", 0), ("new", 2)]
    assert ran.profile.commands["end_ns"].notna().all()


def test_a_short_kernel_whose_thread_was_held_up_has_no_time_rather_than_a_wrong_one(traced):
    ran = traced("""
        with session():
            for nanoseconds in (1000, 1000, 800 * MS):
                stand_in.stand_in_delay_next_launch(ctypes.c_longlong(20 * MS))
                launch("k", nanoseconds)
                hip.hipDeviceSynchronize()
        """)
    first, held_up, long = ran.profile.commands["duration_ns"]
    assert (first >= 20 * MS, held_up is pd.NA, long >= 800 * MS) == (True, True, True)
    assert ran.noted("their thread was held up")


def test_fills_and_copies_whose_thread_was_held_up_have_no_time_and_are_no_waits(traced):
    ran = traced("""
        one, other, pinned = ok(hip.hipMalloc(64)), ok(hip.hipMalloc(64)), ok(hip.hipHostMalloc(64, 0))
        hold_up = lambda: stand_in.stand_in_delay_next_launch(ctypes.c_longlong(50 * MS))
        with session():
            hold_up(), hip.hipMemsetAsync(one, 0, 64, None)
            hold_up(), hip.hipMemcpyAsync(one, other, 64, ON_DEVICE, None)
            stand_in.stand_in_delay_records(ctypes.c_longlong(100 * MS))
            hold_up(), hip.hipMemcpyAsync(one, pinned, 64, TO_DEVICE, None)
            hold_up(), hip.hipMemset(one, 0, 64)
        """)
    assert ran.profile.commands["duration_ns"].isna().tolist() == [True] * 4
    assert (ran.profile.waits.empty, ran.noted("their thread was held up")) == (True, True)


@pytest.mark.parametrize(
    ("setting", "blocked"),
    [
        ("HIP_LAUNCH_BLOCKING='1'", "k"),
        ("AMD_SERIALIZE_KERNEL='2'", "k"),
        ("AMD_SERIALIZE_KERNEL='3'", "k"),
        ("AMD_SERIALIZE_COPY='3'", "fill"),
    ],
)
def test_calls_that_the_environment_makes_block_keep_their_times_and_are_waits(traced, setting, blocked):
    ran = traced(f"""
        os.environ.update({setting})
        kernel, memory = function("k"), ok(hip.hipMalloc(3 * MS))
        with session():
            for _ in range(3):
                if {blocked == "k"}:
                    hip.hipModuleLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, None, lasting(3 * MS))
                else:
                    hip.hipMemsetAsync(memory, 0, 3 * MS, None)
        """)
    commands, waits = ran.profile.commands, ran.profile.waits
    assert (commands["duration_ns"].fillna(0) >= 2.9 * MS).tolist() == [True] * 3
    assert cells(ran.profile.dependencies, "id", "after") == list(
        zip(waits["id"], commands["id"], strict=True)
    )
    assert not ran.noted("held up")


def test_launch_blocking_that_was_set_too_late_makes_no_waits(traced):
    ran = traced("""
        hip.hipGetDeviceCount()
        os.environ["HIP_LAUNCH_BLOCKING"] = "1"
        with session():
            launch("k", 600 * MS)
        """)
    assert ran.profile.waits.empty


def test_hip_python_may_be_imported_in_the_cell_and_compilation_is_counted(traced):
    ran = traced(
        """
        with gp.Session():
            from hip import hip
            from gpuprof_nb._backends.amd.workload import Hip
            gpu = Hip()
            gpu.churn(1000)
        """,
        prelude="import gpuprof_nb as gp\n",
    )
    assert cells(ran.profile.commands, "name", "line") == [("churn", ran.line("gpu.churn"))]
    by_line = ran.profile.by_line().set_index("line")
    assert by_line.loc[ran.line("gpu = "), "compile_ns"] >= 6 * MS
    assert len(ran.profile._recording.compilations) == 2


def test_what_if_follows_a_hip_profile(traced):
    ran = traced("""
        one, two = new_stream(), new_stream()
        with session():
            for _ in range(3):
                launch("long", 200 * MS, one), launch("hidden", 100 * MS, two)
                hip.hipDeviceSynchronize()
        """)
    long, hidden = (ran.profile.what_if(name, 0.25)["gain"].iloc[0] for name in ("long", "hidden"))
    assert 0.1 < long <= 0.25
    assert hidden == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize("nodes", [1, 2])
def test_pytorchs_kernels_join_hip_pythons_on_one_card_and_none_is_counted_twice(traced, nodes):
    ran = traced(f"""
        from types import SimpleNamespace
        from tests.frameworks import torch_stand_in
        from gpuprof_nb._analysis import duplicates
        duplicates._SAME_CALL_NS = 250 * MS  # the stand-ins are called in turn, not one inside the other
        torch = torch_stand_in.install("hip")
        card = SimpleNamespace(name="Some GPU", pci_domain_id=0, pci_bus_id=0xC3, pci_device_id=0)
        torch.cuda.get_device_properties = lambda _: card
        with gp.Session(backends="amd,torch"):
            torch.work("gemm", 1000)
            time.sleep(0.3)
            for _ in range(2):
                launch("own", 10 * MS), torch.work("own.kd", 10), hip.hipDeviceSynchronize()
            ok(hip.hipStreamBeginCapture(stream := new_stream(), GLOBAL))
            for _ in range({nodes}):
                launch("node", MS, stream)
            graph = ok(hip.hipGraphInstantiateWithFlags(ok(hip.hipStreamEndCapture(stream)), 0))
            torch.work("just before", 10), hip.hipGraphLaunch(graph, stream)
            torch.work("node", 10, "GraphLaunch")
            torch.running.events += torch.running.events[-1:] * {nodes - 1}
            time.sleep(0.01)
            torch.work("of its own graph", 10, "GraphLaunch")
        """)
    assert sorted(cells(ran.profile.commands, "name", "backend", "device")) == [
        ("gemm", "torch", "amd:0"),
        ("graph 1", "amd", "amd:0"),
        ("just before", "torch", "amd:0"),
        ("of its own graph", "torch", "amd:0"),
        *[("own", "amd", "amd:0")] * 2,
    ]
    assert (len(ran.profile.waits), len(ran.profile.dependencies)) == (6, 5)


@pytest.mark.parametrize("is_called", [False, True])
def test_a_call_to_a_library_that_launches_by_itself_makes_the_profile_partial(traced, is_called):
    ran = traced(f"""
        blas = sys.modules[hip.__name__ + "blas"] = type(sys)("hipblas")
        blas.hipblasSgemm = original = lambda size: size + 1
        with session():
            for _ in range(2):
                launch("own", MS)
                hip.hipDeviceSynchronize()
                assert not {is_called} or blas.hipblasSgemm(size=1) == 2
                time.sleep(0.1)
        assert blas.hipblasSgemm is original
        """)
    assert ("partial" in ran.profile.stats) == any("hipblas" in one for one in ran.profile.notes) == is_called
    assert ("idle device" in set(ran.profile.findings()["kind"])) != is_called
