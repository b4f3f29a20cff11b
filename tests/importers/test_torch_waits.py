import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.importers.written_traces import call, cells, kernel, launch, load, noted, span, torch_trace

TWO_STREAMS = [*launch("a", 1, 10, 20, 10), *launch("b", 2, 11, 20, 30, stream=9)]


def sync(name, correlation, ts, dur, stream=-1, device=0, on=None, record=None):
    event = {} if on is None else {"wait_on_stream": on, "wait_on_cuda_event_record_corr_id": record}
    detail = span(
        "cuda_sync", "Sync", ts, dur, correlation=correlation, stream=stream, device=device, **event
    )
    return [call(name, correlation, ts, dur), detail]


def edges(profile):
    names = dict(cells(profile.commands, "id", "name"))
    names |= {wait: f"wait {number}" for number, wait in enumerate(profile.waits["id"], 1)}
    return [(names[later], names[earlier]) for later, earlier in cells(profile.dependencies, "id", "after")]


def test_each_kind_of_synchronisation_follows_its_own_commands(tmp_path):
    events = [
        *TWO_STREAMS,
        call("cudaEventRecord", 3, 12),
        *launch("c", 4, 13, 30, 30),
        *launch("elsewhere", 5, 14, 20, 5, stream=17, device=1),
        *sync("cudaEventSynchronize", 6, 15, 16, on=7, record=3),
        *sync("cudaStreamSynchronize_ptsz", 7, 32, 19, stream=9),
        *sync("cudaDeviceSynchronize", 8, 52, 9),
        *sync("cudaEventQuery", 9, 62, 1, on=7, record=3),
        *launch("d", 10, 63, 70, 5),
        *sync("cudaDeviceSynchronize", 11, 65, 11),
    ]
    profile = load(torch_trace(tmp_path, events))
    assert edges(profile) == [
        ("wait 1", "a"),
        ("wait 2", "b"),
        ("wait 3", "b"),
        ("wait 3", "c"),
        ("wait 4", "d"),
    ]
    assert not noted(profile, "does not name")


def test_a_stream_that_waits_for_an_event_holds_only_its_next_command(tmp_path):
    events = [
        *launch("a", 1, 10, 20, 10),
        call("cudaEventRecord", 2, 10),  # in the same microsecond
        *launch("too late", 3, 10, 30, 10),
        *sync("cudaStreamWaitEvent", 4, 13, 1, stream=9, on=7, record=2),
        call("cudaEventRecord", 5, 14),
        *sync("cudaStreamWaitEvent", 6, 15, 1, stream=11, on=9, record=5),
        *launch("b", 7, 16, 30, 5, stream=9),
        *launch("c", 8, 17, 35, 5, stream=9),
        *launch("through an idle stream", 9, 18, 30, 5, stream=11),
    ]
    profile = load(torch_trace(tmp_path, events))
    assert profile.waits.empty
    assert edges(profile) == [("b", "a"), ("through an idle stream", "a")]


def test_an_unnamed_stream_is_known_if_there_is_one(tmp_path):
    profile = load(torch_trace(tmp_path, [*launch("a", 1, 10, 20, 10), call("cudaStreamSynchronize", 2, 40)]))
    assert edges(profile) == [("wait 1", "a")]
    assert not noted(profile, "does not name")


@pytest.mark.parametrize(("duration", "expected"), [(40, [("wait 1", "b")]), (19, [])])
def test_an_unnamed_stream_among_several_is_told_by_timing_or_left_out(tmp_path, duration, expected):
    profile = load(torch_trace(tmp_path, [*TWO_STREAMS, call("cudaStreamSynchronize", 3, 12, duration)]))
    assert edges(profile) == expected
    assert noted(profile, "enable_cuda_sync_events")
    assert noted(profile, "ended during the wait") == bool(expected)


def test_a_wait_follows_the_stream_s_last_command_not_one_from_before_the_trace(tmp_path):
    events = [
        kernel("early", 1, 15, 5),
        *launch("a", 2, 10, 20, 10),
        call("cudaDeviceSynchronize", 3, 16, 15),
    ]
    assert edges(load(torch_trace(tmp_path, events))) == [("wait 1", "a")]


@pytest.mark.parametrize(
    ("function", "copy", "call_lasts", "blocks"),
    [
        ("cudaMemcpy", "Memcpy DtoH (Device -> Pinned)", 20, True),
        ("hipMemcpyWithStream", "Memcpy HtoD (Host -> Device)", 20, True),
        ("cudaMemcpyAsync", "Memcpy DtoH (Device -> Pageable)", 20, True),
        ("cudaMemcpyAsync", "Memcpy DtoH (Device -> Pinned)", 20, False),
        ("cudaMemcpy", "Memcpy DtoD (Device -> Device)", 2, False),
        ("cudaMemcpy", "Memcpy DtoD (Device -> Device)", 8, False),
        ("cudaMemcpy", "Memcpy HtoD (Pageable -> Device)", 8, True),
        ("cudaMemcpyAsync", "Memcpy HtoD (Pageable -> Device)", 2, False),
        ("hipMemcpyAsync", "Memcpy HtoD (Host -> Device)", 20, False),
        ("hipMemcpyAsync", "Memcpy HtoD (Host -> Device)", 200, True),
    ],
)
def test_a_copy_is_a_wait_if_it_blocked(tmp_path, function, copy, call_lasts, blocks):
    events = [call(function, 1, 10, call_lasts), kernel(copy, 1, 15, 10, category="gpu_memcpy")]
    profile = load(torch_trace(tmp_path, events))
    assert cells(profile.waits, "id", "start_ns", "end_ns") == [(1, 0, 1000 * call_lasts)] * blocks
    assert edges(profile) == [("wait 1", copy)] * blocks


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 3), st.integers(1, 9)), max_size=12))
def test_in_any_program_a_stream_wait_follows_that_stream_s_last_kernel(tmp_path_factory, program):
    events, now, idle_at, last, expected = [], 10, {}, {}, []
    for number, (launches, stream, duration) in enumerate(program):
        start = max(now + 1, idle_at.get(stream, 0))
        if launches:
            events += launch("k", number + 1, now, start, duration, stream=stream)
            idle_at[stream], last[stream] = start + duration, number
        else:
            events += sync("cudaStreamSynchronize", number + 1, now, start - now, stream=stream)
            expected += [(number, last[stream])] if stream in last else []
            now = start
    profile = load(torch_trace(tmp_path_factory.getbasetemp(), events[::-1]))
    assert list(profile.commands["id"]) == [number for number, step in enumerate(program) if step[0]]
    assert cells(profile.dependencies, "id", "after") == expected
