"""Each thread's open calls and its loop.

A call is followed at once if it is new, or if a sampled step may begin with it. The others are left for the
consumer, which does the same work in a batch, while PyTorch has let go of the GIL.
"""

import sys
from collections import deque
from dataclasses import dataclass, field
from threading import RLock, get_ident
from time import perf_counter_ns
from types import CodeType, FrameType
from typing import Any

from gpuprof_nb._capture import sources
from gpuprof_nb._frameworks.torch.loop import BACKWARD, DATA, OPTIMIZER, Call, Loop, Step
from gpuprof_nb._frameworks.torch.sampling import Sampling


@dataclass(slots=True)
class _Thread:
    loop: Loop
    open: list[Call] = field(default_factory=list)  # the innermost is last; some may have ended


def _is_running(code: CodeType) -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code is not code:
        frame = frame.f_back
    return frame is not None


class Threads:
    """The consumer holds `lock` to use it."""

    def __init__(self, torch: Any, sampling: Sampling) -> None:
        self._torch, self.sampling = torch, sampling
        self._threads: dict[int, _Thread] = {}
        self._shell, self._cell = sources.running_shell(), None
        self._has_seen_optimizer = False
        self._is_nested: dict[int, bool] = {}  # by each stack whose calls belong to a loop
        self._inner: set[int] = set()  # the stacks whose calls are only part of others
        self._unsampled: dict[int, int] = {}  # by a stack that begins steps: how many it may yet begin unseen
        self._later: deque[tuple[int, Call]] = deque()
        self.lock = RLock()
        self.compiling: int | None = None  # the thread whose calls are torch.compile's, on unreal tensors
        self.steps: list[Step] = []

    def begin(self, call: Call) -> Call | None:
        """None if it is only part of another call, as a transform is of loading."""
        stack = call.stack
        is_nested, left = self._is_nested.get(stack), self._unsampled.get(stack)
        can_wait = left is None or (left and self._is_same_cell())
        if can_wait and is_nested is not None and self.sampling.since_ns is None:
            if left:
                self._unsampled[stack] = left - 1
            call.is_nested = is_nested
            self._later.append((get_ident(), call))
            return call
        if stack in self._inner or self.is_compiling():
            return None
        with self.lock:
            if opened := self._open_calls():
                if opened[-1].phase in (DATA, BACKWARD, call.phase):
                    self._inner.add(stack)
                    return None
            elif self._torch._C._current_graph_task_id() != -1:  # one of autograd's threads
                return None
            elif not self._is_same_cell():
                self.flush()
            call.is_nested = self._is_nested[stack] = bool(opened)
            self._follow(get_ident(), call, call.start_ns)
        return call

    def is_compiling(self) -> bool:
        return self.compiling == get_ident()

    def is_inside_a_call(self) -> bool:
        with self.lock:
            return any(call.phase != OPTIMIZER for call in self._open_calls())

    def is_innermost(self, call: Call) -> bool:
        with self.lock:
            return self._open_calls()[-1:] == [call]

    def may_be_optimizer(self, call: Call) -> None:
        with self.lock:
            if thread := self._threads.get(get_ident()):
                thread.loop.may_be_optimizer(call)

    def forget_this_one(self) -> None:
        """After an interrupt, which may have left it half changed."""
        self._threads.pop(get_ident(), None)

    def flush(self, only_if_over: bool = False) -> None:
        """A thread's loop is over once the thread or its cell has ended."""
        alive = set(sys._current_frames()) if only_if_over and self._is_same_cell() else ()
        self._cell = self._shell and self._shell.execution_count
        self._catch_up()
        for ident, thread in list(self._threads.items()):
            if ident not in alive:
                thread.loop.flush()
                self.sampling.end_step(ident, perf_counter_ns())
                self._is_nested, self._inner, self._unsampled = {}, set(), {}
                if all(call.end_ns for call in thread.open):
                    self._threads.pop(ident, None)

    def pending_since_ns(self) -> int | None:
        starts = [thread.loop.pending_since_ns() for thread in list(self._threads.values())]
        return min(filter(None, starts), default=None)

    def _is_same_cell(self) -> bool:
        return self._shell is None or self._shell.execution_count == self._cell

    def _catch_up(self) -> None:
        for _ in range(len(self._later)):
            self._follow(*self._later.popleft(), None)

    def _follow(self, ident: int, call: Call, now_ns: int | None) -> None:
        if (thread := self._threads.get(ident)) is None:
            thread = self._threads[ident] = _Thread(Loop(ident, self.steps.append, self._has_optimizer))
        opened = thread.open
        while opened and (not call.is_nested or 0 < opened[-1].end_ns <= call.start_ns):
            opened.pop()
        opened.append(call)
        if thread.loop.add(call):
            left = self.sampling.begin_step(ident, call.stack, now_ns)
            if now_ns is not None or not left:
                self._unsampled[call.stack] = left

    def _open_calls(self) -> list[Call]:
        """Of this thread. Ctrl-C can make a call miss its end, unless the C notes that."""
        self._catch_up()
        opened = thread.open if (thread := self._threads.get(get_ident())) else []
        while opened and (
            opened[-1].end_ns or not (opened[-1].runs_in is None or _is_running(opened[-1].runs_in))
        ):
            opened.pop()
        return opened

    def _has_optimizer(self) -> bool:
        """Whether any has been made: that marks its class's `step`."""
        kinds = [] if self._has_seen_optimizer else [self._torch.optim.Optimizer]
        for kind in kinds:
            kinds += type.__subclasses__(kind)
            self._has_seen_optimizer |= hasattr(kind.step, "hooked")
        return self._has_seen_optimizer
