"""However records are delayed and shuffled, each meets its call, once, in the calls' order."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gpuprof_nb._backends.nvidia.call_kinds import Role
from gpuprof_nb._backends.nvidia.collector import CALL, UNKNOWN, WORK
from gpuprof_nb._backends.nvidia.matching import NO_CALL, PATIENCE_NS, Matcher

STEP_NS = PATIENCE_NS // 4
# A role, how many records it makes, and how many reads later they come.
CALLS = st.one_of(
    st.tuples(st.just(Role.LAUNCH), st.just(1), st.integers(-1, 9)),
    st.tuples(st.sampled_from([Role.GRAPH, Role.COPY]), st.integers(0, 3), st.integers(0, 9)),
    st.tuples(st.just(Role.SYNC_DEVICE), st.just(0), st.just(0)),
)


def rows(dtype, *records):
    table = np.zeros(len(records), dtype)
    for row, fields in zip(table, records, strict=True):
        for name, value in fields.items():
            row[name] = value
    return table


def play(calls, holds_buffers):
    """One call a read. Gives the correlations of the settled calls, and of each record and its call."""
    matcher, order, pairs = Matcher(), [], []
    due = [(max(0, at + delay), at) for at, (_, count, delay) in enumerate(calls) for _ in range(count)]
    for now in range(len(calls) + 16):
        made = (
            [{"role": calls[now][0], "end_ns": now * STEP_NS, "correlation": now}] if now < len(calls) else []
        )
        work = [{"correlation": at, "end_ns": now * STEP_NS} for when, at in reversed(due) if when == now]
        matcher.add(rows(CALL, *made), rows(WORK, *work))
        held = [at * STEP_NS for when, at in due if when > now and holds_buffers]
        settled = matcher.settle(min([now * STEP_NS + 1, *held]), everything=False)
        order += settled.calls["correlation"].tolist()
        of_calls = np.append(settled.calls["correlation"], NO_CALL)[settled.call_of_work]
        pairs += zip(settled.work["correlation"].tolist(), of_calls.tolist(), strict=True)
    assert (len(matcher.calls), matcher.launches_without_record) == (0, 0)
    return order, pairs, [(at, at) for _, at in due]


@given(st.lists(CALLS, max_size=25))
def test_calls_settle_in_order_with_all_their_work(calls):
    order, pairs, expected = play(calls, holds_buffers=True)
    assert (order, pairs) == (list(range(len(calls))), expected)


@given(st.lists(CALLS, max_size=25))
def test_a_record_that_comes_after_its_call_was_given_up_still_finds_it(calls):
    _, pairs, expected = play(calls, holds_buffers=False)
    assert sorted(pairs) == expected


def test_a_migration_waits_for_no_call():
    matcher = Matcher()
    matcher.add(rows(CALL), rows(WORK, {"correlation": UNKNOWN, "stream": UNKNOWN}))
    assert matcher.settle(0, everything=False).call_of_work.tolist() == [NO_CALL]


def test_a_record_with_no_call_is_kept():
    matcher = Matcher()
    matcher.add(rows(CALL), rows(WORK, {"correlation": 5}))
    assert len(matcher.settle(PATIENCE_NS // 2, everything=False).work) == 0
    assert matcher.settle(2 * PATIENCE_NS, everything=False).call_of_work.tolist() == [NO_CALL]
