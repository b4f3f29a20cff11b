"""Drawn calls give the same buffers, errors and events with the profiler as without it."""

import random
import threading
from contextlib import nullcontext

import numpy as np
import pyopencl as cl
import pytest

import gpuprof_nb as gp
from tests.backends.opencl.conftest import COMPLETE, ITEMS, OUT_OF_ORDER, PROFILING

SOURCE = """
kernel void mark(global uint *a, uint by) {
    size_t i = get_global_id(0) + 32 * get_global_id(1);
    a[i] = a[i] * 31u + by + get_global_size(0) + 7 * get_global_offset(0) + 11 * get_work_dim();
}
"""


@pytest.fixture(scope="session")
def marking(context):
    return cl.Program(context, SOURCE).build()


def outcome(call):
    try:
        return call()
    except (cl.Error, RuntimeError, TypeError, ValueError) as error:
        return type(error).__name__, str(error).split("\n")[0]


def draw_launch(choose):
    """Few enough shapes that PoCL, which compiles each, is quick. A fifth are mistakes."""
    in_groups, dimensions = choose.random() < 0.4, choose.choice([1, 1, 2])
    local = (4,) * dimensions if in_groups or choose.random() < 0.5 else None
    step = 1 if in_groups else 4
    size = tuple(step * choose.choice([1, 2, 2, 0]) for _ in range(dimensions))
    offset = choose.choice([None, tuple(step * choose.randrange(4) for _ in range(dimensions))])
    match choose.randrange(20):
        case 0:
            local = (4,) * 3
        case 1:
            offset = (0,) * 3
        case 2:
            size, local, in_groups = (1 << 20,), (1 << 20,), False
        case 3:
            offset = (-1,)
    options = {"global_offset": offset, "g_times_l": in_groups, "allow_empty_ndrange": 0 in size}
    return size, local, options


def draw_call(choose, kernel, queue, buffer, after):
    by, flags = np.uint32(choose.randrange(99)), cl.map_flags.READ | cl.map_flags.WRITE
    host, count = np.full(8, by, np.uint32), choose.choice([8, 8, 8, 2 * ITEMS])
    size, local, options = draw_launch(choose)

    def launch():
        return kernel(queue, size, local, buffer, by, wait_for=after, **options)

    def map_and_add():
        mapped, _ = cl.enqueue_map_buffer(queue, buffer, flags, 0, (count,), np.uint32, wait_for=after)
        mapped += 1
        return mapped.base.release()

    others = [
        lambda: cl.enqueue_copy(
            queue, buffer, host, dst_offset=4 * count, wait_for=after, is_blocking=by % 2 == 0
        ),
        lambda: cl.enqueue_fill_buffer(queue, buffer, by, 16, 4 * count, wait_for=after),
        lambda: cl.enqueue_marker(queue, wait_for=after),
        lambda: cl.enqueue_barrier(queue, wait_for=after),
        map_and_add,
    ]
    return launch if choose.random() < 0.6 else choose.choice(others)


def as_the_user_sees(event, queues):
    if not isinstance(event, cl.Event):
        return event
    called = threading.Event()
    event.set_callback(COMPLETE, lambda status: status == COMPLETE and called.set())
    event.wait()
    has_profile = outcome(lambda: event.profile.end >= 0)
    where = queues.index(event.command_queue)
    return event.command_type, where, event.command_execution_status, has_profile, called.wait(30)


def run(gpu, marking, seed, session):
    choose, kernel, buffer = random.Random(seed), cl.Kernel(marking, "mark"), gpu.new_buffer()
    kinds = [0, PROFILING, OUT_OF_ORDER, OUT_OF_ORDER | PROFILING]
    queues, results, events = [cl.CommandQueue(gpu.context, properties=kind) for kind in kinds], [], []
    with session:
        queues += [cl.CommandQueue(gpu.context, properties=kind) for kind in kinds]
        queue = None
        for _ in range(25):
            previous, queue = queue, choose.choice(queues)
            for _ in range(choose.randrange(1, 6)):  # from one line, as in a loop
                # A wait list only where the queue itself does not keep the order.
                is_ordered = queue is previous and not queue.properties & OUT_OF_ORDER
                after = events[-1:] * (not is_ordered) + choose.sample(
                    events, min(len(events), choose.randrange(3))
                )
                results.append(outcome(draw_call(choose, kernel, queue, buffer, after or None)))
                if isinstance(results[-1], cl.Event):
                    events.append(results[-1])
                    previous = queue
            queue = previous if previous is queue else None
            events[-1].command_queue.flush() if events else None
        inside = [as_the_user_sees(result, queues) for result in results]
    answers = [
        (
            queue.properties,
            outcome(lambda queue=queue: queue.get_info(cl.command_queue_info.PROPERTIES_ARRAY)),
        )
        for queue in queues
    ]
    cl.enqueue_copy(queues[0], gpu.host, buffer)
    return gpu.host.tolist(), inside, [as_the_user_sees(result, queues) for result in results], answers


@pytest.mark.parametrize("properties", [0])
@pytest.mark.parametrize("seed", range(6))
def test_buffers_errors_and_events_are_the_same(gpu, marking, seed):
    session = gp.Session(metrics="none")
    profiled, plain = run(gpu, marking, seed, session), run(gpu, marking, seed, nullcontext())
    assert profiled == plain
    commands, succeeded = session.profile.commands, sum(len(seen) == 5 for seen in plain[1])
    assert 0 < succeeded < len(plain[1]) and (commands["name"] != "map").sum() == succeeded
    assert commands["duration_ns"].notna().all()
