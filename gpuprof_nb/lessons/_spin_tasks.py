"""A kernel whose workers run numbered tasks, which may wait and yield to each other."""

import math
from functools import cache
from numbers import Real

import numpy as np
import pyopencl as cl

from gpuprof_nb.lessons._compiling import OWN_SOURCE, kernels_of
from gpuprof_nb.lessons._device import calibrate
from gpuprof_nb.lessons._spin_state import HEADER, MOST, Counts, State, whole

_DEPTH = 3  # of tasks on one worker
_SCRATCH_WORDS = 1024
_CALIBRATION_S = 0.1

# OpenCL C has no recursion, so each depth gets a copy of the task, which yields to the next one's.
_LEVEL = """
static void task_{depth}(spin_worker *me, uint task, const uint tasks, volatile global uint *data,
                         global spin_mutex *mutex, global spin_condition *condition) {{
{source}
}}
static bool run_{depth}(spin_worker *me, volatile global uint *data) {{
    uint task;
    if (!spin_begin_task(me, &task)) return false;
    task_{depth}(me, task, me->state->tasks, data, &me->state->mutex, &me->state->condition);
    spin_end_task(me);
    return true;
}}
#undef SPIN_YIELD
#define SPIN_YIELD(me) run_{depth}(me, data)
"""
# Without the hint, Intel's CPU compiler spends twenty times as long, vectorising across work items.
_WORKERS = """
kernel __attribute__((vec_type_hint(uint4))) void workers(global spin_state *state, global uint *data) {
    spin_worker me;
    if (spin_start(&me, state))
        while (run_0(&me, data)) {}
}
"""
_IN_VAIN = """
kernel void wait_in_vain(global spin_state *state) {
    spin_worker me;
    if (!spin_start(&me, state)) return;
    uint spins = 0, ticket = spin_take_ticket_(&state->condition);
    while (spin_in_line_(&state->condition, ticket) && spin_again_(&me, &spins)) {}
}
"""


def kernel_source(task: str, prelude: str = "") -> str:
    levels = (
        _LEVEL.format(depth=depth, source=prelude + OWN_SOURCE + task) for depth in reversed(range(_DEPTH))
    )
    return "".join((HEADER, *levels, _WORKERS))


@cache
def _spins_per_second(context: cl.Context, device: cl.Device) -> float:
    """Of one worker, while every compute unit has one: they may be sharing fewer real cores."""
    queue = cl.CommandQueue(context, device, cl.command_queue_properties.PROFILING_ENABLE)
    [kernel] = kernels_of(context, HEADER + _IN_VAIN, "")

    def launch(spins: int) -> cl.Event:
        return kernel(queue, (device.max_compute_units,), (1,), State(queue, spins).buffer)

    return calibrate(launch, _CALIBRATION_S) / _CALIBRATION_S


class Tasks:
    """Compiles `source`, the OpenCL C statements of a task.

    They see `task` (its number), `tasks` (how many), `data`, `me`, `mutex` and `condition`.
    """

    _prelude = ""  # statements that come before the task's own

    def __init__(self, queue: cl.CommandQueue, source: str) -> None:
        if not isinstance(source, str):
            raise TypeError(f"a task's source must be text, not {type(source).__name__}")
        self._queue = queue
        [self._kernel] = kernels_of(queue.context, kernel_source(source, self._prelude), source)
        self._spins_per_second = _spins_per_second(queue.context, queue.device)
        self.run(0)  # some drivers compile at the first launch

    def run(
        self,
        tasks: int,
        *,
        workers: int | None = None,
        yield_every: int = 0,
        patience_s: float = 1.0,
        data: np.ndarray | None = None,
    ) -> Counts:
        """Run that many tasks in one launch, by default with a worker for each compute unit.

        A wait stalls after the spins that take about `patience_s` seconds. `data` is an array of uint32,
        which is changed in place; by default, 1,024 zeros.
        """
        queue = self._queue
        workers = queue.device.max_compute_units if workers is None else whole("workers", workers, 1)
        words = np.zeros(_SCRATCH_WORDS, np.uint32) if data is None else _checked(data)
        state = State(queue, self._spins(patience_s), tasks, yield_every)
        buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=words)
        counts = state.watch(self._kernel(queue, (workers,), (1,), state.buffer, buffer))
        if data is not None:
            cl.enqueue_copy(queue, data, buffer)
        return counts

    def _spins(self, patience_s: float) -> int:
        if not isinstance(patience_s, Real):
            raise TypeError(f"patience_s must be a number of seconds, not {patience_s!r}")
        if not 0 < patience_s < math.inf:
            raise ValueError(f"patience_s must be above 0 and finite, not {patience_s!r}")
        return math.ceil(min(patience_s * self._spins_per_second, MOST))


def _checked(data: object) -> np.ndarray:
    if not isinstance(data, np.ndarray) or data.dtype != np.uint32:
        raise TypeError(
            f"data must be a NumPy array of uint32, not {getattr(data, 'dtype', type(data).__name__)}"
        )
    if not (data.size and data.flags.c_contiguous and data.flags.writeable):
        raise ValueError("data must be contiguous, writable and not empty")
    return data
