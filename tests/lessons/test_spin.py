"""spin.h and its Python side, on each runtime.

Tests of order use one worker, so that they are exact. Tests of races hold whichever way a race goes.
"""

import gc
import os
import random
import subprocess
import threading
from pathlib import Path

import numpy as np
import pyopencl as cl
import pytest

import gpuprof_nb as gp
from gpuprof_nb.lessons import _spin_state, spin
from gpuprof_nb.lessons._spin_tasks import kernel_source

pytestmark = pytest.mark.alone

LINE, ENDLESS = 8192, 2**31 - 1
TAKE, GIVE_UP, NOTIFY_ONE, NOTIFY_ALL, IS_WAITING = range(5)

KERNELS = """
#define CONDITION (&me->state->condition)
#define MUTEX (&me->state->mutex)
#define KERNEL(name) \\
    static void do_##name(spin_worker *me, volatile global uint *data); \\
    kernel __attribute__((vec_type_hint(uint4))) void name(global spin_state *state, global uint *data) { \\
        spin_worker me; \\
        if (spin_start(&me, state)) do_##name(&me, data); \\
    } \\
    static void do_##name(spin_worker *me, volatile global uint *data)
/* Racers set off together: data[0] says how many. */
#define MEET() atomic_inc(&data[1]); SPIN_UNTIL(me, spin_load(&data[1]) >= data[0])

KERNEL(sizes) { data[0] = sizeof(*me->state); data[1] = SPIN_LINE; }

/* Pairs of an operation and a ticket; the result replaces the ticket. */
KERNEL(script) {
    for (uint step = 1; step <= data[0]; step++) {
        uint operation = data[2 * step - 1], ticket = data[2 * step];
        data[2 * step] = operation == 0 ? spin_take_ticket_(CONDITION)
                       : operation == 1 ? spin_leave_line_(CONDITION, ticket)
                       : operation == 2 ? spin_notify_one(CONDITION)
                       : operation == 3 ? spin_notify_all(CONDITION) : spin_in_line_(CONDITION, ticket);
    }
}

KERNEL(race_notify_all) {
    MEET();
    for (uint round = 0; round < data[2]; round++) {
        uint first = spin_take_ticket_(CONDITION), second = spin_take_ticket_(CONDITION);
        atomic_add(&data[3], spin_notify_all(CONDITION));
        for (uint look = 0; look < 3; look++)
            if (spin_load(&CONDITION->served) < second) atomic_inc(&data[4]);
        if (spin_in_line_(CONDITION, first) || spin_in_line_(CONDITION, second)) atomic_inc(&data[5]);
    }
}

KERNEL(race_giving_up) {
    MEET();
    for (uint round = 0; round < data[2]; round++) {
        uint ticket = spin_take_ticket_(CONDITION);
        if ((round + get_group_id(0)) % 2) atomic_add(&data[3], spin_notify_one(CONDITION));
        atomic_add(&data[4], spin_leave_line_(CONDITION, ticket));
    }
}

KERNEL(add_under_lock) {
    MEET();
    for (uint round = 0; round < data[2]; round++) {
        SPIN_LOCK(me, MUTEX);
        uint before = data[3];
        data[4]++;
        data[3] = before + 1;
        spin_unlock(MUTEX);
    }
}

KERNEL(lock_twice) {
    SPIN_LOCK(me, MUTEX);
    data[0] = 1 + spin_try_lock(MUTEX);
    SPIN_LOCK(me, MUTEX);
    data[1] = 1;
}

static void wait_once(spin_worker *me, volatile global uint *woken) {
    SPIN_LOCK(me, MUTEX);
    SPIN_WAIT(me, CONDITION, MUTEX);
    *woken = 1;
    spin_unlock(MUTEX);
}

KERNEL(notify_then_wait) {
    data[1] = spin_notify_one(CONDITION) + spin_notify_all(CONDITION);
    wait_once(me, data);
}

KERNEL(time_out_then_notify) {
    wait_once(me, data);
    uint next = spin_take_ticket_(CONDITION);
    data[1] = spin_notify_one(CONDITION);
    data[2] = spin_in_line_(CONDITION, next);
    data[3] = spin_try_lock(MUTEX);
}

KERNEL(wait_in_a_full_line) {
    for (uint place = 0; place < SPIN_LINE; place++) spin_take_ticket_(CONDITION);
    wait_once(me, data);
    data[1] = spin_try_lock(MUTEX);
}

KERNEL(wait_with_no_tickets_left) {
    CONDITION->issued = CONDITION->served = SPIN_LAST_TICKET_;
    wait_once(me, data);
}

KERNEL(spin_past_32_bits) {
    me->state->spins_low = UINT_MAX - 5;
    SPIN_UNTIL(me, spin_load(data));
}

/* From here on, a yield stands in for what other workers might do during a wait. */
#undef SPIN_YIELD
#define SPIN_YIELD(me) data[++data[0]] = polls
KERNEL(cadence) {
    uint polls = 0;
    SPIN_UNTIL(me, ++polls == 0);
}

#undef SPIN_YIELD
#define SPIN_YIELD(me) data[1] += spin_notify_one(CONDITION)
KERNEL(wait_for_notifies) {
    SPIN_LOCK(me, MUTEX);
    SPIN_WAIT_UNTIL(me, CONDITION, MUTEX, data[1] == data[0]);
    data[2] = 1 + spin_try_lock(MUTEX);
}

#undef SPIN_YIELD
#define SPIN_YIELD(me) \\
    (data[1] = spin_take_ticket_(CONDITION), spin_try_lock(MUTEX), spin_notify_one(CONDITION))
static void wake_to_a_held_mutex(spin_worker *me, volatile global uint *data) {
    SPIN_LOCK(me, MUTEX);
    SPIN_WAIT(me, CONDITION, MUTEX);
    data[0] = 1;
}
KERNEL(pass_it_on) {
    wake_to_a_held_mutex(me, data);
    data[2] = spin_in_line_(CONDITION, data[1]);
}
"""

# Every task but the last waits once and then logs itself. The last notifies: all of them if data[0].
WAITERS = """
SPIN_LOCK(me, mutex);
if (task < tasks - 1) {
    if (!data[1]) SPIN_WAIT(me, condition, mutex);
    data[2 + task] = 1;
} else {
    data[1] = 1;
    if (data[0]) spin_notify_all(condition);
    else spin_notify_one(condition);
}
spin_unlock(mutex);
"""
# Two tasks count to data[0] in turns.
TURNS = """
for (uint turn = task; turn < data[0]; turn += 2) {
    SPIN_LOCK(me, mutex);
    SPIN_WAIT_UNTIL(me, condition, mutex, data[1] == turn);
    data[1]++;
    spin_unlock(mutex);
    spin_notify_one(condition);
}
"""


@pytest.fixture(scope="module")
def queue(device):
    context = cl.Context([device])  # on Intel's runtime, a queue does not keep its context alive
    yield cl.CommandQueue(context)
    del context


@pytest.fixture(scope="module")
def units(device):
    return device.max_compute_units


@pytest.fixture(scope="module")
def kernels(queue):
    program = cl.Program(queue.context, spin.HEADER + KERNELS).build("-cl-std=CL1.2 -Werror")
    return {kernel.function_name: kernel for kernel in program.all_kernels()}


@pytest.fixture(scope="module")
def launch(queue, kernels):
    def run(name, *words, groups=1, items=1, patience=1000, yield_every=0):
        data = np.array([*words, *[0] * 16], np.uint32)
        buffer = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=data)
        state = spin.State(queue, patience, yield_every=yield_every)
        counts = state.watch(kernels[name](queue, (groups * items,), (items,), state.buffer, buffer))
        cl.enqueue_copy(queue, data, buffer)
        return counts, data.tolist()

    return run


@pytest.fixture(scope="module")
def race(launch, units):
    def run(name, rounds, items=1):
        counts, data = launch(name, min(units, 2), 0, rounds, groups=4, items=items, patience=ENDLESS)
        assert counts.stalls == 0
        return data[3:6]

    return run


@pytest.fixture(scope="module")
def play(launch):
    def run(steps):
        _, data = launch("script", len(steps), *(word for step in steps for word in step))
        return data[2 : 2 * len(steps) + 1 : 2]

    return run


@pytest.fixture(scope="module")
def waiters(queue):
    tasks = spin.Tasks(queue, WAITERS)

    def run(count, notify_all=True, **options):
        data = np.array([notify_all, *[0] * (count + 1)], np.uint32)
        return tasks.run(count + 1, data=data, **options), data[2:].tolist()

    return run


@pytest.fixture(scope="module")
def turns(queue):
    return spin.Tasks(queue, TURNS)


def test_the_host_and_the_header_agree_on_the_state(launch):
    assert launch("sizes")[1][:2] == [4 * _spin_state._WORDS, LINE]


def test_the_header_builds_without_warnings_in_the_devices_own_dialect(queue):
    program = cl.Program(queue.context, spin.HEADER + kernel_source("")).build("-Werror")
    assert program.kernel_names == "workers"


@pytest.mark.parametrize(
    ("target", "standard", "fence"),
    [
        ("nvptx64-nvidia-nvcl", "CL1.2", "membar.gl"),
        ("amdgcn-amd-amdhsa", "CL1.2", 'fence syncscope("agent") seq_cst'),
        ("aarch64-linux-gnu", "CL1.2", "fence seq_cst"),
        ("spir64", "CL2.0", "atomic_work_item_fence"),
        ("spir64", "CL1.2", "mem_fence"),
    ],
)
def test_it_compiles_strictly_for_other_devices_with_their_widest_fence(target, standard, fence):
    folders = map(Path, os.get_exec_path())
    clang = next(
        (path for at in folders for name in ("clang", "clang-[0-9]*") for path in at.glob(name)), None
    )
    if clang is None:
        pytest.skip("needs clang on PATH")
    options = (
        "-x cl -S -emit-llvm -O0 -Wall -Wextra -Wno-unused-parameter -Wno-unused-function -Werror -o - -"
    )
    command = [clang, f"--target={target}", f"-cl-std={standard}", *options.split()]
    command += ["-nogpulib"] * target.startswith("amdgcn")
    done = subprocess.run(command, input=kernel_source(TURNS), capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert fence in done.stdout


def test_notify_one_wakes_tickets_in_the_order_they_were_taken(play):
    look = [(IS_WAITING, ticket) for ticket in (1, 2, 3)]
    results = play([(TAKE, 0)] * 3 + [(NOTIFY_ONE, 0), *look] * 4)
    assert results == [1, 2, 3, *(1, 0, 1, 1), *(1, 0, 0, 1), *(1, 0, 0, 0), *(0, 0, 0, 0)]


def test_notify_one_wakes_the_oldest_waiting_task_and_notify_all_both(waiters):
    counts, woken = waiters(2, notify_all=False, workers=1, yield_every=1, patience_s=0.01)
    assert (woken, counts.finished, counts.stalls) == ([1, 0], 2, 1)
    counts, woken = waiters(2, notify_all=True, workers=1, yield_every=1)
    assert (woken, counts.finished, counts.stalls) == ([1, 1], 3, 0)


def test_any_script_agrees_with_a_plain_list_of_waiters(play):
    """Long enough to go round the line twice."""
    chance, line, issued, steps, expected = random.Random(6), [], 0, [], []
    while issued < 2 * LINE + 100:
        [operation] = chance.choices(range(5), weights=(40, 15, 25, 1, 20))
        ticket = max(1, issued - chance.randrange(8))
        steps.append((operation, ticket))
        if operation == TAKE:
            line.append(issued := issued + 1)
            expected.append(issued)
        elif operation in (GIVE_UP, IS_WAITING):
            expected.append(int(ticket in line))
            line = [other for other in line if other != ticket or operation == IS_WAITING]
        else:
            expected.append(len(line[: 1 if operation == NOTIFY_ONE else None]))
            del line[: expected[-1]]
    assert play(steps) == expected


def test_a_notify_with_no_waiter_is_not_kept_for_the_next(launch):
    counts, data = launch("notify_then_wait")
    assert (data[:2], counts) == ([0, 0], spin.Counts(finished=0, waits=1, spins=1000, yields=0, stalls=1))


def test_a_ticket_that_timed_out_swallows_no_notify_and_leaves_the_mutex_free(launch):
    counts, (woken, notified, next_still_waits, could_lock, *_) = launch("time_out_then_notify")
    assert (counts.stalls, woken, notified, next_still_waits, could_lock) == (1, 0, 1, 0, 1)


def test_a_woken_waiter_that_cannot_get_the_mutex_passes_its_notify_on(launch):
    counts, (went_on, _, next_still_waits, *_) = launch("pass_it_on", yield_every=1)
    assert (counts.stalls, counts.spins, went_on, next_still_waits) == (1, 1000, 0, 0)


def test_abandoned_tickets_neither_fill_the_line_nor_displace_an_old_waiter(play):
    abandoned = [step for ticket in range(2, LINE + 1) for step in ((TAKE, 0), (GIVE_UP, ticket))]
    last = LINE + 2  # the place of the ticket before it is still ticket 1's
    ending = [
        (TAKE, 0),
        (NOTIFY_ONE, 0),
        (IS_WAITING, 1),
        (IS_WAITING, last),
        (NOTIFY_ONE, 0),
        (IS_WAITING, last),
    ]
    assert play([(TAKE, 0), *abandoned, *ending])[-6:] == [last, 1, 0, 1, 1, 0]


def test_a_wait_that_gets_no_ticket_stalls_at_once(launch):
    counts, (woken, could_lock, *_) = launch("wait_in_a_full_line")
    assert (counts.stalls, counts.spins, woken, could_lock) == (1, 0, 0, 1)
    counts, (woken, *_) = launch("wait_with_no_tickets_left")
    assert (counts.stalls, counts.spins, woken) == (1, 0, 0)


def test_racing_notify_alls_wake_each_ticket_once_and_never_move_the_count_back(race):
    woken, moved_back, left_waiting = race("race_notify_all", 100_000)
    assert (woken, moved_back, left_waiting) == (4 * 2 * 100_000, 0, 0)


def test_a_ticket_is_either_woken_or_given_up_when_the_two_race(race):
    woken, given_up, _ = race("race_giving_up", 100_000)
    assert woken + given_up == 4 * 100_000
    assert woken and given_up


@pytest.mark.parametrize("items", [1, 32])
def test_the_mutex_loses_no_update_and_one_item_of_each_group_works(race, items):
    assert race("add_under_lock", 100_000, items)[:2] == [4 * 100_000] * 2


def test_a_mutex_that_is_never_let_go_is_a_stall(launch):
    counts, data = launch("lock_twice", patience=2500)
    assert (data[:2], counts.waits, counts.spins, counts.stalls) == ([1, 0], 1, 2500, 1)


@pytest.mark.parametrize("needed", [0, 1, 5])
def test_a_predicate_wait_outlasts_early_notifies_and_ends_with_the_mutex_held(launch, needed):
    counts, data = launch("wait_for_notifies", needed, yield_every=10)
    assert data[1:3] == [needed, 1]
    assert (counts.waits, counts.spins, counts.stalls) == (min(needed, 1), 10 * needed, 0)


def test_endless_notifies_do_not_keep_a_predicate_wait_alive(launch):
    counts, data = launch("wait_for_notifies", ENDLESS, yield_every=10)
    assert (data[1:3], counts.spins, counts.stalls) == ([100, 0], 1000, 1)


def test_two_workers_take_turns_and_lose_no_notify(turns, units):
    if units < 2:
        pytest.skip("needs two compute units")
    data = np.array([200, 0], np.uint32)
    counts = turns.run(2, workers=2, patience_s=60, data=data)
    assert (data[1], counts.finished, counts.stalls) == (200, 2, 0)


@pytest.mark.parametrize(("every", "at"), [(0, []), (1, [*range(1, 11)]), (4, [4, 8]), (11, [])])
def test_a_wait_yields_at_the_set_cadence(launch, every, at):
    _, (count, *polls) = launch("cadence", patience=10, yield_every=every)
    assert polls[:count] == at


@pytest.mark.parametrize("every", [1, 7, 5000])
def test_a_yield_runs_the_queued_task(waiters, every):
    counts, _ = waiters(1, workers=1, yield_every=every, patience_s=60)
    assert counts == spin.Counts(finished=2, waits=1, spins=every, yields=1, stalls=0)


@pytest.mark.parametrize("group_for_each_task", [False, True])
def test_waiters_that_fill_the_device_stall(waiters, units, group_for_each_task):
    count = 100 * units if group_for_each_task else units
    counts, woken = waiters(count, workers=count + group_for_each_task, patience_s=0.05)
    assert (counts.finished, counts.yields, sum(woken)) == (0, 0, 0)
    assert 1 <= counts.stalls <= count - group_for_each_task


def test_yielding_cures_that_stall(waiters, units):
    counts, woken = waiters(units, yield_every=100, patience_s=60)
    assert (counts.finished, counts.stalls, sum(woken)) == (units + 1, 0, units)
    assert counts.yields >= 1


def test_yields_go_three_tasks_deep(waiters):
    counts, _ = waiters(3, workers=1, yield_every=1, patience_s=0.01)
    assert (counts.finished, counts.yields, counts.stalls) == (0, 2, 3)


def test_a_task_that_waits_for_the_one_beneath_it_stalls(turns):
    data = np.array([4, 0], np.uint32)
    counts = turns.run(2, workers=1, yield_every=1, patience_s=0.01, data=data)
    # Task 0 takes its second turn only once task 1 has given up.
    assert (data[1], counts.finished, counts.yields, counts.stalls) == (3, 1, 1, 1)


def test_spins_are_counted_past_32_bits(launch):
    assert launch("spin_past_32_bits", patience=3000)[0].spins == 2**32 - 6 + 3000


def series(profile, name):
    return profile.samples.loc[profile.samples["metric"] == name, "value"].tolist()


@pytest.mark.parametrize("live", [True, False])
def test_the_counts_become_counters_and_progress(waiters, device, monkeypatch, live):
    if not live:
        monkeypatch.setattr(_spin_state, "can_watch_live", lambda _: False)
    with gp.Session(backends="opencl") as session:
        counts, _ = waiters(2, notify_all=False, workers=1, yield_every=1, patience_s=0.5)
    for name in ("waits", "spins", "yields", "stalls"):
        values = series(session.profile, f"spin.{name}")
        assert values == sorted(values)
        assert 0 == values[0] < values[-1] == getattr(counts, name)
    assert session.profile.progress()["delta"].tolist() == [counts.finished] == [2]
    assert live or len(series(session.profile, "spin.spins")) == 2
    assert "gpuprof-spin" not in [thread.name for thread in threading.enumerate()]


def test_a_cpu_device_reports_while_the_kernel_runs(queue, kernels, device, monkeypatch):
    if device.type & cl.device_type.GPU:
        pytest.skip("a GPU reports at the end")
    flag = _spin_state.shared_copy(queue, np.zeros(1, np.uint32))

    def release_once_spins_are_seen(name, value):
        flag[0] |= name == "spin.spins" and value > 2**32

    monkeypatch.setattr(_spin_state, "counter", release_once_spins_are_seen)
    state = spin.State(queue, ENDLESS)
    counts = state.watch(kernels["spin_past_32_bits"](queue, (1,), (1,), state.buffer, cl.SVM(flag)))
    assert (counts.waits, counts.stalls) == (1, 0)


def test_a_state_that_is_dropped_outlives_its_kernel(queue, kernels):
    data, gate = np.zeros(2, np.uint32), cl.UserEvent(queue.context)
    buffer = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=data)
    state = spin.State(queue, 1000)
    kernels["notify_then_wait"](queue, (1,), (1,), state.buffer, buffer, wait_for=[gate])
    del state
    gc.collect()
    later = [spin.State(queue, 1000) for _ in range(8)]  # one of these would get memory that was freed
    gate.set_status(cl.command_execution_status.COMPLETE)
    assert [one.watch(cl.enqueue_marker(queue)).stalls for one in later] == [0] * 8


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"tasks": -1}, ValueError, "tasks must be from 0"),
        ({"tasks": 1.5}, TypeError, "tasks must be a whole number"),
        ({"workers": 0}, ValueError, "workers must be from 1"),
        ({"yield_every": 2**32}, ValueError, "yield_every must be from 0"),
        ({"patience_s": float("inf")}, ValueError, "patience_s must be above 0 and finite"),
        ({"patience_s": None}, TypeError, "patience_s must be a number"),
        ({"data": np.zeros(4)}, TypeError, "uint32, not float64"),
        ({"data": [0]}, TypeError, "uint32, not list"),
        ({"data": np.zeros(4, np.uint32)[::2]}, ValueError, "contiguous"),
    ],
)
def test_bad_arguments_are_named(turns, options, error, words):
    with pytest.raises(error, match=words):
        turns.run(**{"tasks": 1, **options})


def test_other_mistakes_are_named(queue):
    with pytest.raises(ValueError, match="patience must be from 1"):
        spin.State(queue, 0)
    with pytest.raises(TypeError, match="needs the event"):
        spin.State(queue, 1).watch(None)
    with pytest.raises(TypeError, match="source must be text"):
        spin.Tasks(queue, ...)
    with pytest.raises(cl.Error, match=r"Line 2 of its source: .*nonsense"):
        spin.Tasks(queue, "data[0] = 1;\nnonsense;")
