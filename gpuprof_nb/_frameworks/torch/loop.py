"""Finding one thread's steps in the order of its calls. Nothing here knows PyTorch.

Calls are first cut into passes, each with one batch's work. A pass that trains nothing is a step by itself.
Other passes are held until an optimiser has stepped, and then until the loop comes round.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from itertools import chain
from types import CodeType
from typing import NamedTuple

from gpuprof_nb._model.spans import PHASES

DATA, FORWARD, BACKWARD, OPTIMIZER = PHASES
# Past these, no optimiser is coming: there are too many backward passes, or too many calls of any kind.
MOST_ACCUMULATED, MOST_HELD = 256, 4096


@dataclass(slots=True, eq=False)
class Call:
    phase: str
    stack: int
    start_ns: int
    # The model that runs or the optimiser that steps. A loss function and `zero_grad` have none.
    owner: int | None = None
    is_training: bool = False  # the model's mode
    has_gradients: bool = False
    generates: bool = False
    is_nested: bool = False  # in another call, as with an optimiser's closure
    end_ns: int = 0  # 0 until it ends
    has_failed: bool = False
    # Where the C does not see its end: the code that it runs in, and what will note the end.
    runs_in: CodeType | None = None
    finaliser: object = None


class Step(NamedTuple):
    name: str
    thread: int
    end_ns: int
    calls: list[Call]


@dataclass(slots=True)
class _Pass:
    calls: list[Call] = field(default_factory=list)
    keys: set[Hashable] = field(default_factory=set)
    models: dict[int, Call] = field(default_factory=dict)
    optimizers: set[int] = field(default_factory=set)
    has_data: bool = False
    has_backward: bool = False
    may_learn: bool = False
    zeroes_first: bool = False

    def add(self, call: Call) -> None:
        self.calls.append(call)
        self.keys.add((call.stack, call.owner))
        if call.phase == BACKWARD:
            self.has_backward = True
        elif call.phase == DATA:
            self.has_data = True
        elif call.owner is not None:
            if call.phase == OPTIMIZER:
                self.optimizers.add(call.owner)
            else:
                self.models[call.owner] = call
                self.may_learn |= call.is_training and call.has_gradients
        elif call.phase == OPTIMIZER and not self.has_backward:
            self.zeroes_first = True

    def has_work(self) -> bool:
        return bool(self.models or self.has_backward or self.optimizers)

    def ends_before(self, call: Call, earlier_keys: set[Hashable]) -> bool:
        if call.phase == DATA or (call.stack, call.owner) in self.keys:
            return True
        is_after_its_loop = self._is_inference() and self.keys == earlier_keys
        if call.phase != FORWARD or call.owner is None:
            zeroes_again = call.owner is None and self.zeroes_first and bool(self.optimizers)
            return call.phase == OPTIMIZER and (is_after_its_loop or zeroes_again)
        if self.optimizers or is_after_its_loop:
            return True
        if (before := self.models.get(call.owner)) is None or self.has_backward:
            return False
        is_next_input = call.generates or not (self.has_data or call.has_gradients or self.may_learn)
        return is_next_input or before.is_training != call.is_training

    def _is_inference(self) -> bool:
        return not (self.may_learn or self.has_backward or self.optimizers)

    def is_inference(self, following: Call | None) -> bool:
        """A batch that is followed by another has had its chance of a backward pass."""
        is_over = self.has_data and following is not None and following.phase == DATA
        return self._is_inference() or (is_over and not (self.has_backward or self.optimizers))


class Loop:
    def __init__(self, thread: int, emit: Callable[[Step], None], has_optimizer: Callable[[], bool]) -> None:
        self._thread, self._emit, self._has_optimizer = thread, emit, has_optimizer
        self._pass = _Pass()
        self._earlier_keys: set[Hashable] = set()
        self._first_zeroings: set[int] = set()  # the stacks of the `zero_grad`s that have begun a pass
        self._held: list[_Pass] = []  # since the last optimiser's step
        self._held_backward = 0
        self._updates: list[list[_Pass]] = []  # each ends with an optimiser's step
        self._accumulates: bool | None = None  # once the loop has shown whether its optimiser waits

    def add(self, call: Call) -> bool:
        """Whether a step begins with it, as far as can be told so soon."""
        current, begins = self._pass, False
        if call.is_nested:
            pass
        elif not current.has_work():
            # The loader ran out, or this thread only loads.
            if current.calls and (current.calls[-1].has_failed or len(current.calls) > MOST_HELD):
                self._pass = _Pass()
            begins = not self._pass.calls
        elif begins := call.stack in self._first_zeroings or current.ends_before(call, self._earlier_keys):
            self._end_pass(call)
        if begins and call.phase == OPTIMIZER and call.owner is None:
            self._first_zeroings.add(call.stack)
        self._pass.add(call)
        return begins and not (self._held or self._updates)

    def may_be_optimizer(self, call: Call) -> None:
        """A compiled function has ended without making a gradient's graph. What it does cannot be seen."""
        current = self._pass
        if current.calls[-1:] == [call] and current.has_backward and not current.optimizers:
            call.phase = OPTIMIZER
            current.add(current.calls.pop())

    def flush(self) -> None:
        """No more calls belong to the steps so far."""
        if self._pass.has_work():
            self._end_pass(None)
        self._release(None)
        self._pass, self._accumulates = _Pass(), None

    def pending_since_ns(self) -> int | None:
        """The start of the oldest work that is in no step yet."""
        passes = chain(*self._updates, self._held, [self._pass] * self._pass.has_work())
        return next((one.calls[0].start_ns for one in passes), None)

    def _end_pass(self, following: Call | None) -> None:
        ended, self._pass, self._earlier_keys = self._pass, _Pass(), self._pass.keys
        if ended.optimizers:
            self._accumulates = self._held_backward > 0 or None
            update, self._held, self._held_backward = [*self._held, ended], [], 0
            self._add_update(update, following)
        elif ended.is_inference(following):
            self._release(ended.calls[0])
            self._step([ended], following)
        else:
            self._held.append(ended)
            self._held_backward += ended.has_backward
            if self._held_backward > MOST_ACCUMULATED or len(self._held) > MOST_HELD:
                self._accumulates = False
            is_alone = ended.has_backward and (self._accumulates is False or not self._has_optimizer())
            if is_alone or len(self._held) > MOST_HELD:
                self._release(following)

    def _add_update(self, update: list[_Pass], following: Call | None) -> None:
        """Several optimisers share a step. It ends where one of them steps again, or the loop comes round."""
        if any(not earlier[-1].optimizers.isdisjoint(update[-1].optimizers) for earlier in self._updates):
            self._end_updates(len(self._updates), update[0].calls[0])
        self._updates.append(update)
        for index, passes in enumerate(self._updates):
            if following is not None and (following.stack, following.owner) in passes[0].keys:
                self._end_updates(index, passes[0].calls[0])
                self._end_updates(len(self._updates), following)
                return

    def _end_updates(self, count: int, following: Call | None) -> None:
        if count:
            self._step(list(chain(*self._updates[:count])), following)
            del self._updates[:count]

    def _release(self, following: Call | None) -> None:
        """With no optimiser, each backward pass ends a step, and each later pass is one."""
        held, self._held, self._held_backward = self._held, [], 0
        self._end_updates(len(self._updates), held[0].calls[0] if held else following)
        ends = [at for at, one in enumerate(held, 1) if one.has_backward]
        ends = ends[-1:] if self._accumulates else ends
        ends += range(max(ends, default=0) + 1, len(held) + 1)
        for start, end in zip([0, *ends], ends, strict=False):
            self._step(held[start:end], held[end].calls[0] if end < len(held) else following)

    def _step(self, passes: list[_Pass], following: Call | None) -> None:
        """It lasts until the next one begins, if that is of the same loop."""
        calls = [call for one in passes for call in one.calls]
        name = "eval"
        if any(one.has_backward or one.optimizers or (one.may_learn and one.zeroes_first) for one in passes):
            name = "train"
        elif any(call.generates for call in calls):
            name = "generate"
        if following is not None and (
            (following.generates and name == "generate")
            or any((following.stack, following.owner) in one.keys for one in passes)
        ):
            end_ns = following.start_ns
        else:
            end_ns = max(call.end_ns or call.start_ns for call in calls)
        self._emit(Step(name, self._thread, end_ns, calls))
