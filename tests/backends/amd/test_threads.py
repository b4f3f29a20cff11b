"""Threads whose work could come between another's command and its events."""

import pytest

from tests.importers.written_traces import cells

MS = 1_000_000
# A loaded machine must not make a thread give up its wait.
PATIENT = """
        from gpuprof_nb._backends.amd.hip import tracer
        tracer.PATIENCE_NS = 60_000 * MS
"""


@pytest.mark.parametrize("streams", ["None, None", "[new_stream()] * 2", "None, new_stream(blocking=True)"])
def test_threads_that_share_a_stream_each_get_their_own_times(traced, streams):
    ran = traced(f"""{PATIENT}
        from tests.helpers import race
        one, other = {streams}

        def work(kernel, nanoseconds, stream):
            for _ in range(30):
                hip.hipModuleLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, None, lasting(nanoseconds))

        long, short = function("long"), function("short")
        with session():
            launch("ahead, so that no event waits for the host", 1500 * MS)
            launch("ahead", 1500 * MS if one else 0, one)
            stand_in.stand_in_delay_records(ctypes.c_longlong(200_000))  # lets the other thread in
            race(lambda: work(long, 2 * MS, one), lambda: work(short, 10_000, other))
            hip.hipDeviceSynchronize()
        """)
    for name, nanoseconds in (("long", 2 * MS), ("short", 10_000)):
        durations = ran.profile.commands.query(f"name == '{name}'")["duration_ns"]
        assert durations.tolist() == [pytest.approx(nanoseconds, abs=100)] * 30


def test_a_wait_for_an_event_is_not_timed_with_another_threads_kernel(traced):
    ran = traced(f"""{PATIENT}
        busy, shared, event = new_stream(), new_stream(), ok(hip.hipEventCreate())
        with session():
            launch("awaited", 1500 * MS, busy), hip.hipEventRecord(event, busy)
            stand_in.stand_in_delay_next_launch(ctypes.c_longlong(200 * MS))
            thread = threading.Thread(target=launch, args=("k", 1000 * MS, shared))
            thread.start()
            eventually(lambda: count("runs") == 2)
            hip.hipStreamWaitEvent(shared, event, 0)
            thread.join(), hip.hipDeviceSynchronize()
        """)
    assert ran.profile.commands["duration_ns"].iloc[1] < 1400 * MS


@pytest.mark.parametrize("stream", ["None", "new_stream(blocking=True)"])
def test_a_launch_does_not_wait_for_another_threads_blocking_copy(traced, recent_bindings, stream):
    ran = traced(f"""{PATIENT}
        memory, stream = ok(hip.hipMalloc(8)), {stream}
        with session():
            launch("ahead", 1500 * MS)
            thread = threading.Thread(target=hip.hipMemcpy, args=(bytearray(8), memory, 8, TO_HOST))
            thread.start()
            eventually(lambda: count("runs") == 2)
            launch("cuts in", 50 * MS, stream)
            print(hip.hipStreamQuery(None)[0].name)
            thread.join()
            launch("after", 500 * MS, stream), hip.hipDeviceSynchronize()
        """)
    commands = ran.profile.commands.assign(timed=lambda rows: rows["end_ns"].notna())
    timed = dict(cells(commands, "name", "timed"))
    assert timed == {"ahead": True, "copy to host": False, "cuts in": False, "after": True}
    assert (ran.printed, len(ran.profile.waits)) == ("hipErrorNotReady", 2)
    assert ran.noted("another thread put work on their stream")


def test_a_thread_waits_only_briefly_for_a_repeated_launch_that_is_stuck(traced, recent_bindings):
    ran = traced("""
        kernel = function("stuck")

        def work():
            for delay in (0, 1000 * MS):
                stand_in.stand_in_delay_next_launch(ctypes.c_longlong(delay))
                hip.hipModuleLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, None, lasting(600 * MS))

        with session():
            thread = threading.Thread(target=work)
            thread.start()
            eventually(lambda: count("runs") == 2)
            launch("cuts in", 50 * MS)
            thread.join(), hip.hipDeviceSynchronize()
        """)
    commands = ran.profile.commands.assign(timed=lambda rows: rows["end_ns"].notna())
    assert cells(commands, "name", "timed") == [("stuck", True), ("cuts in", False), ("stuck", False)]
