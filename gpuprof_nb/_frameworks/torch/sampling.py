"""Which steps have their modules and operators recorded."""

from bisect import bisect_left
from collections import Counter
from time import perf_counter_ns

from gpuprof_nb._frameworks.torch.operators import Operators
from gpuprof_nb._frameworks.torch.watch import hear_inner_calls

MOST_OPERATORS = 300_000  # in one step, or before the first
# Ever further apart, and none is an even one, on which loops log and save.
SAMPLED_STEPS = (0, *(3**power for power in range(40)))


class Sampling:
    """One switch for the process, since a step's backward pass may run on any thread."""

    def __init__(self, operators: Operators | None) -> None:
        self._operators = operators
        self._counts: Counter[tuple[int, int]] = Counter()
        self._threads: set[int | None] = set()  # those in a sampled step; None stands for the time before any
        self.since_ns: int | None = None  # while it is on
        self.windows: list[tuple[int, int]] = []  # earlier times in which it was on
        self.ran_out = False

    def restart(self) -> None:
        """Everything is recorded until the first step, so that code with no steps has its operators."""
        self._counts.clear()
        self._begin(None, perf_counter_ns())

    def begin_step(self, thread: int, stack: int, now_ns: int | None) -> int:
        """Each loop, which its stack tells from others, has a sample of its own.

        It gives how many of the next steps are not in it. With no time, the step is past and cannot be.
        """
        number = self._counts[thread, stack]
        following = SAMPLED_STEPS[bisect_left(SAMPLED_STEPS, number)]
        if number == following and now_ns is None:
            return 0
        self._counts[thread, stack] = number + 1
        if now_ns is not None:
            if number == following:
                self._begin(thread, now_ns)
            self._threads.discard(None)
            if number < following:
                self.end_step(thread, now_ns)
        return max(0, following - number - 1)

    def end_step(self, thread: int, now_ns: int) -> None:
        self._threads.discard(thread)
        if not self._threads:
            self.stop(now_ns)

    def stop(self, now_ns: int) -> None:
        if self.since_ns is not None:
            full_ns = self._full_ns()
            self.windows.append((self.since_ns, full_ns or now_ns))
            self.since_ns, self.ran_out = None, self.ran_out or bool(full_ns)
            self._threads.clear()
            self.pause(True)

    def stop_if_full(self) -> None:
        if self._full_ns():
            self.stop(0)

    def pause(self, is_paused: bool) -> None:
        """For a compilation, which runs modules and operators on tensors that are not real."""
        is_on = self.since_ns is not None and not is_paused
        hear_inner_calls(is_on)
        if self._operators is not None:
            self._operators.record(is_on)

    def _full_ns(self) -> int:
        return 0 if self._operators is None else self._operators.full_ns()

    def _begin(self, thread: int | None, now_ns: int) -> None:
        self.stop_if_full()
        self._threads.add(thread)
        if self._operators is not None:
            self._operators.make_room(MOST_OPERATORS)
        if self.since_ns is None:
            self.since_ns = now_ns
            self.pause(False)
