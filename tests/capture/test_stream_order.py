"""The rules of streams, against a model that keeps every ordering that they imply."""

import random
from collections import defaultdict

import pytest

from gpuprof_nb._capture.stream_order import Command, StreamOrder

NULL, BLOCKING, FREE = ("gpu", 0), [("gpu", 1), ("gpu", 2)], [("gpu", 3), ("other", 3)]


def enqueue(order, number, stream, start_ns=0):
    order.enqueue(*[Command(number, stream, start_ns)] * 2)


def ids(commands):
    return sorted(command.id for command in commands)


@pytest.mark.parametrize("seed", range(30))
def test_the_dependencies_imply_exactly_the_order_that_the_calls_do(seed):
    dice, order = random.Random(seed), StreamOrder()
    for stream in BLOCKING:
        order.make_blocking(stream, NULL)
    before, events = defaultdict(set), defaultdict(set)  # all that a stream's or an event's next use follows
    work, implied = defaultdict(set), {}  # a stream's commands and all before them; the same for a command

    def closure(numbers):
        return set().union(*(implied[number] for number in numbers))

    for number in range(80):
        stream, event = dice.choice([NULL, *BLOCKING, *FREE]), dice.randrange(3)
        call = dice.choice(["enqueue", "enqueue", "record", "wait"])
        if call != "wait":
            for other in BLOCKING if stream == NULL else [NULL] * (stream in BLOCKING):
                before[stream] |= work[other]
        if call == "enqueue":
            enqueue(order, number, stream)
            listed = [after for _, after in order.take_pairs()]
            assert closure(listed) | work[stream] == before[stream]
            before[stream].add(number)
            work[stream] = implied[number] = set(before[stream])
        elif call == "record":
            order.record(event, stream)
            events[event] = set(before[stream])
            assert closure(ids(order.of_event(event))) == events[event]
        else:
            order.wait_for_event(stream, event)
            before[stream] |= events[event]
        assert closure(ids(order.ahead_of(stream))) == before[stream]


def test_a_wait_for_the_null_stream_covers_the_blocking_streams_that_still_exist():
    order = StreamOrder()
    for number, stream in enumerate([*BLOCKING, *FREE]):
        enqueue(order, number, stream)
    for stream in BLOCKING:
        order.make_blocking(stream, NULL)
    order.forget_stream(BLOCKING[0])
    assert ids(order.ahead_of(NULL, is_null=True)) == [1]


def test_a_thread_waits_for_each_command_of_a_device_once():
    order = StreamOrder()
    for number, stream in enumerate([NULL, NULL, *FREE]):
        enqueue(order, number, stream)
    assert ids(order.of_device("gpu", "main")) == [1, 2]
    order.drain("gpu", "main", 4)
    enqueue(order, 5, NULL)
    assert (ids(order.of_device("gpu", "main")), ids(order.of_device("gpu", "worker"))) == ([5], [2, 5])


def test_a_graph_starts_and_ends_as_one_command_of_its_stream():
    order, stream = StreamOrder(), FREE[0]
    enqueue(order, 0, stream)
    order.enqueue_graph(stream, [(Command(n, own), Command(n, own)) for n, own in enumerate(BLOCKING, 1)])
    enqueue(order, 3, stream)
    assert order.take_pairs() == [(1, 0), (2, 0), (3, 1), (3, 2)]


def test_a_streams_last_command_is_the_one_that_started_last():
    order = StreamOrder()
    enqueue(order, 0, NULL, start_ns=20), enqueue(order, 1, NULL, start_ns=10)
    assert ids(order.ahead_of(NULL)) == [0]


def test_a_queue_is_found_without_its_device_only_if_one_device_has_it():
    order = StreamOrder()
    for number, stream in enumerate([NULL, *FREE]):
        enqueue(order, number, stream)
    assert (order.find(None, 0), order.find(None, 3)) == (NULL, (None, 3))
