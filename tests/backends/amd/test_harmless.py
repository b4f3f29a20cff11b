"""Real hip-python over a stand-in for HIP: the cell does what it would have done."""

import ctypes
import os

import pytest

from tests.helpers import python
from tests.importers.written_traces import cells


def test_the_profiler_never_synchronises_and_leaves_no_event_patch_or_thread(traced):
    ran = traced("""
        from hip import hip as module
        from tests.helpers import our_threads
        own_name, before = hip.hipModuleLaunchKernel, dict(vars(module))
        with session():
            pass
        print(count("started"))
        with session() as running:
            kept, kernel = hip.hipModuleLaunchKernel, function("k")
            for _ in range(3):
                for _ in range(100):
                    own_name(kernel, 1, 1, 1, 1, 1, 1, 0, None, None, lasting(100))
                running.profile
            launch("unfinished at the end", 50 * MS)
        kept(kernel, 1, 1, 1, 1, 1, 1, 0, None, None, None)
        print(count("synchronisations"), count("live_events"), vars(module) == before, our_threads())
        print(own_name is before["hipModuleLaunchKernel"])
        """)
    assert ran.printed.splitlines() == ["0", "0 0 True []", "True"]
    assert len(ran.profile.commands) == 301
    assert ran.profile.commands["end_ns"].notna().iloc[-1]
    usage = ran.profile.stats["event_pools"]["amd:0"]
    assert usage["size"] <= 128
    assert usage["reused"] >= 301 - usage["size"]
    assert usage["available"] == usage["size"] - 1  # the anchor of the clock


@pytest.mark.parametrize("sticky", [0, 1])
def test_results_exceptions_and_the_last_error_are_those_of_an_unprofiled_run(traced, sticky):
    ran = traced(
        """
        kernel, stream, gone, blocking = function("k"), new_stream(), new_stream(), new_stream(blocking=True)
        hip.hipStreamDestroy(gone)

        def run(block=1, on=stream, f=kernel, extra=lasting(MS)):
            return hip.hipModuleLaunchKernel(f, 1, 1, 1, block, 1, 1, 0, on, None, extra)

        def beside_a_capture():
            hip.hipStreamBeginCapture(blocking, GLOBAL)
            return run(on=None), hip.hipStreamEndCapture(blocking)[0]

        calls = [
            run, run, lambda: run(extra="text"), lambda: run(2048), lambda: (run(2048), run()),
            lambda: run(f=8), lambda: run(on=gone), lambda: run(on="text"), lambda: run(-1), lambda: run([]),
            lambda: hip.hipMemcpy(None, None, 4, TO_HOST), lambda: hip.hipMemcpy(None, None, 4, 2),
            lambda: hip.hipMalloc(2**40), lambda: hip.hipFree(8), lambda: hip.hipFree("text"),
            lambda: hip.hipStreamSynchronize(gone), lambda: hip.hipStreamSynchronize(),
            lambda: (run(extra=lasting(900 * MS)), hip.hipStreamQuery(stream)), beside_a_capture,
        ]

        def outcomes():
            for call in calls:
                try:
                    yield call(), hip.hipGetLastError()
                except Exception as error:
                    yield repr(error), hip.hipGetLastError()

        plain = list(outcomes())
        with session():
            profiled = list(outcomes())
            run(2048)
        assert profiled == plain, [pair for pair in zip(plain, profiled) if pair[0] != pair[1]]
        print(len({str(outcome) for outcome in plain}), hip.hipGetLastError()[0].name, count("live_events"))
        """,
        sticky=sticky,
    )
    kinds, last_error, events = ran.printed.split()
    assert (int(kinds) > 10, last_error, events) == (True, "hipErrorInvalidValue", "0")
    assert len(ran.profile.commands) == 5


@pytest.mark.parametrize(("release", "flushes"), [(502, "2"), (506, "0"), (700, "0")])
def test_our_events_leave_the_caches_alone_where_hip_can(traced, release, flushes):
    script = """
        with session():
            launch("k", MS), hip.hipDeviceSynchronize()
        print(count("cache_flushes"))
        """
    ran = traced(script, release=release)
    assert (ran.printed, ran.profile.commands["end_ns"].notna().all()) == (flushes, True)


def test_many_threads_and_nested_sessions_lose_nothing(traced):
    ran = traced("""
        from tests.helpers import race
        kernel, shared = function("k"), new_stream()

        def work():
            for stream in (shared, new_stream(), 2):
                for _ in range(500):
                    hip.hipModuleLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, None, None)
                hip.hipStreamSynchronize(stream)

        with session() as outer:
            launch("outer", 0)
            with session() as inner:
                race(*[work] * 8)
        print(len(inner.profile.commands), len(outer.profile.commands), count("live_events"))
        """)
    assert ran.printed == "12000 12001 0"
    assert ran.profile.commands["queue"].nunique() == 18
    assert (len(ran.profile.waits), sum(ran.profile.dropped.values())) == (24, 0)


def test_when_events_run_out_commands_still_run_and_are_counted(traced):
    ran = traced(
        """
        with session():
            launch("busy", 1000 * MS)
            results = {launch("k", 10) for _ in range(99)}
            hip.hipDeviceSynchronize()
        print(results == {(0,)}, count("runs"), count("live_events"))
        """,
        most_events=65,
    )
    assert ran.printed == "True 100 0"
    assert (len(ran.profile.commands), ran.profile.commands["end_ns"].notna().sum()) == (100, 32)
    assert ran.noted("hipEventCreateWithFlags gave HIP error 2")


def test_a_full_pool_makes_no_launch_wait(traced):
    ran = traced("""
        from gpuprof_nb._backends.amd.hip import tracer
        tracer.MOST_TIMERS = 10
        kernel = function("k")
        with session():
            for _ in range(30):
                hip.hipModuleLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, None, lasting(60 * MS))
            print(hip.hipStreamQuery(None)[0].name)
        """)
    assert (ran.printed, len(ran.profile.commands)) == ("hipErrorNotReady", 30)
    assert ran.profile.commands["end_ns"].notna().iloc[:10].all()
    assert ran.noted("were in flight at once")


def test_a_fault_on_the_device_leaves_na_times_and_a_note(traced):
    ran = traced("""
        with session():
            launch("k", 500 * MS)
            stand_in.stand_in_fault()
        print(count("live_events"))
        """)
    assert (ran.printed, ran.profile.commands["end_ns"].isna().tolist()) == ("0", [True])
    assert ran.noted("(error 700)")


def test_a_reset_finds_none_of_our_events_and_tracing_goes_on(traced):
    ran = traced("""
        with session():
            hip.hipMalloc(100), launch("done", 0), launch("cut short", 9000 * MS, new_stream())
            ok(hip.hipDeviceReset())
            launch("after", MS, new_stream())
        """)
    commands = ran.profile.commands.assign(timed=lambda rows: rows["end_ns"].notna())
    assert cells(commands, "name", "timed") == [("done", True), ("cut short", False), ("after", True)]
    assert ran.profile._recording.allocations["bytes"].tolist() == [100, -100]


def test_a_stream_replaced_behind_our_back_costs_one_time(traced):
    ran = traced(
        """
        with session():
            launch("before", 0, stream := new_stream())
            stand_in.hipStreamDestroy(ctypes.c_void_p(int(stream))), hip.hipSetDevice(1)
            assert int(new_stream()) == int(stream)
            print(launch("unlucky", 0, stream)[0].name), launch("after", 0, stream)
        """,
        devices=2,
    )
    commands = ran.profile.commands.set_index("name")
    assert (ran.printed, commands["end_ns"].isna().tolist()) == ("hipSuccess", [False, True, False])
    assert (commands.loc["after", "device"], ran.noted("refused to record")) == ("amd:0", True)


def test_a_launch_that_cannot_be_traced_is_counted_as_lost(traced):
    ran = traced("""
        with session():
            hip.hipLaunchByPtr(b"k"), hip.hipLaunchByPtr(None)
        """)
    assert (ran.profile.dropped["commands"], ran.noted("hipLaunchByPtr are not traced")) == (1, True)


def test_a_forked_child_has_no_hooks(traced):
    ran = traced(
        """
        def records():  # of events, for one launch
            before = count("cache_flushes")
            launch("k", MS)
            return count("cache_flushes") - before
        with gp.Session(backends="amd", children=False) as running:
            in_parent = records()
            hip.hipDeviceSynchronize(), running.profile  # or a child could inherit the stand-in's lock
            if (child := os.fork()) == 0:
                os._exit(records())
            print(os.waitpid(child, 0)[1], in_parent)
        print(records())
        """,
        release=502,
    )
    assert ran.printed.split() == ["0", "2", "0"]


def test_a_runtime_with_no_device_gives_its_own_errors_and_a_note(traced):
    ran = traced(
        """
        with session():
            print(hip.hipMalloc(4)[0].name, hip.hipDeviceSynchronize()[0].name)
        """,
        devices=0,
    )
    assert ran.printed == "hipErrorNoDevice hipErrorNoDevice"
    assert ran.noted("hipGetDeviceCount gave HIP error 100")


def _has_rocm():
    try:
        return bool(ctypes.CDLL("libamdhip64.so"))
    except OSError:
        return os.path.isdir("/opt/rocm")  # noqa: PTH112


def test_without_rocm_hip_python_raises_as_ever_and_the_profile_says_why(hip_machine):
    if _has_rocm():
        pytest.skip("needs a machine without ROCm")
    environment = {k: v for k, v in hip_machine().items() if k not in ("ROCM_PATH", "LD_LIBRARY_PATH")}
    printed = python(
        """
        import gpuprof_nb as gp
        from hip import hip
        with gp.Session(backends="amd") as session:
            try:
                hip.hipMalloc(4)
            except RuntimeError as error:
                print(error, error.__context__)
        print(*session.profile.notes, sep="\\n")
        """,
        env=environment,
    ).splitlines()
    assert "failed to dlopen" in printed[0]
    assert printed[0].endswith(" None")
    assert sum("Install ROCm, or set ROCM_PATH" in note for note in printed[1:]) == 1
