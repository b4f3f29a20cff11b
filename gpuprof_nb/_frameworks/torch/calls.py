"""On the user's threads: from PyTorch's calls to each thread's loop."""

import sys
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from time import perf_counter_ns
from types import CodeType, FrameType
from typing import Any

from gpuprof_nb._capture import callsite, sources
from gpuprof_nb._capture.stacks import Stacks, current_stack
from gpuprof_nb._frameworks.torch.loop import BACKWARD, DATA, FORWARD, OPTIMIZER, Call, Loop, Step
from gpuprof_nb._frameworks.torch.modules import Known, Modules
from gpuprof_nb._frameworks.torch.sampling import Sampling
from gpuprof_nb._frameworks.torch.watch import Listener, Watches
from gpuprof_nb._store.batch import Catalog


@dataclass(slots=True)
class ModuleCall:
    known: Known
    thread: int
    stack: int
    start_ns: int
    outermost: Call | None = None  # which then has the end
    end_ns: int = 0
    has_failed: bool = False


@dataclass(slots=True)
class _Thread:
    loop: Loop
    open: list[Call] = field(default_factory=list)  # the innermost is last; some may have ended
    # For those whose end the C does not see: the code that each runs in, and what will note the end.
    blocks: dict[Call, tuple[CodeType, object]] = field(default_factory=dict)
    compiled: Call | None = None
    sequence: int = 0  # autograd's count of nodes, as that began

    def settle(self, now_ns: int) -> None:
        """Forgets the calls that have ended. Ctrl-C can make one of the blocks miss its end."""
        while self.open:
            if not (call := self.open[-1]).end_ns:
                if call not in self.blocks or _is_running(self.blocks[call][0]):
                    return
                call.end_ns = now_ns
            self.blocks.pop(self.open.pop(), None)


def _is_running(code: CodeType) -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code is not code:
        frame = frame.f_back
    return frame is not None


class Calls:
    """Its lists are for the consumer, which holds `lock` to take from them."""

    def __init__(
        self, torch: Any, catalog: Catalog, sampling: Sampling, fail: Callable[[Exception], None]
    ) -> None:
        self._torch, self._sampling, self._fail = torch, sampling, fail
        self._frames, self._stacks = catalog.frames.values, Stacks(catalog.frames)
        self._generates = cache(self._is_in_generate)
        self._current_stack, self._modules = current_stack(), Modules()
        self._threads: dict[int, _Thread] = {}
        self._shell, self._cell = sources.running_shell(), None
        self._has_seen_optimizer = False
        self.lock = threading.RLock()
        self.compiling: int | None = None  # the thread whose calls are torch.compile's, on unreal tensors
        self.steps: list[Step] = []
        self.modules: list[ModuleCall] = []
        self.loaders: dict[int, dict[str, Any]] = {}  # by the stack that iterates

    def watch(self, watches: Watches) -> None:
        torch, loading = self._torch, self._torch.utils.data.dataloader
        call = vars(torch.nn.Module)["_wrapped_call_impl"]
        watches.special_method(call, self.listener(self._module), is_outermost_only=True)
        watches.special_method(loading.DataLoader.__iter__, self.listener(self._loader))
        watches.special_method(loading._BaseDataLoaderIter.__next__, self.listener(self._batch))
        watches.special_method(torch.autograd.profiler.record_function.__enter__, self.listener(self._range))
        watches.function(torch.autograd, "_engine_run_backward", self.listener(self._backward))

    def listener(self, handle: Callable[[_Thread, Any, int, int], object]) -> Listener:
        """`handle` gets the thread, the call's first argument, its stack and the time."""

        def listen(argument: Any) -> object:
            now_ns, ident = perf_counter_ns(), threading.get_ident()
            try:
                with self.lock:
                    if (thread := self._threads.get(ident)) is None:
                        loop = Loop(ident, self.steps.append, self._has_optimizer)
                        thread = self._threads[ident] = _Thread(loop)
                    if ident == self.compiling:
                        return None
                    thread.settle(now_ns)
                    return handle(thread, argument, self._current_stack(), now_ns)
            except BaseException as error:
                self._threads.pop(ident, None)  # it may be half changed
                if _is_the_users(error):
                    raise
                assert isinstance(error, Exception)
                self._fail(error)
                return None

        return listen

    def flush(self, only_if_over: bool = False) -> None:
        """A thread's loop is over once the thread or its cell has ended."""
        cell = self._shell and self._shell.execution_count
        alive = sys._current_frames().keys() if only_if_over and cell == self._cell else ()
        self._cell = cell
        for ident, thread in list(self._threads.items()):
            if ident not in alive:
                thread.loop.flush()
                self._sampling.end_step(ident, perf_counter_ns())
                if all(call.end_ns for call in thread.open):
                    del self._threads[ident]

    def pending_since_ns(self) -> int | None:
        return min(
            filter(None, (one.loop.pending_since_ns() for one in self._threads.values())), default=None
        )

    def _begin(self, thread: _Thread, call: Call) -> Call | None:
        """None if it is part of another call, as a transform is of loading."""
        if opened := thread.open:
            if opened[-1].phase in (DATA, BACKWARD, call.phase):
                return None
            call.is_nested = True
        elif self._torch._C._current_graph_task_id() != -1:  # one of autograd's threads
            return None
        elif self._shell is not None and self._shell.execution_count != self._cell:
            opened.append(call)  # which keeps the thread
            self.flush()
            opened.pop()
        if thread.loop.add(call):
            self._sampling.begin_step(threading.get_ident(), call.stack, call.start_ns)
        opened.append(call)
        return call

    def _module(self, thread: _Thread, module: Any, stack: int, now_ns: int) -> object:
        if "_is_replica" in vars(module):
            return None
        is_inner = any(call.phase != OPTIMIZER for call in thread.open)
        if is_inner and self._sampling.since_ns is None:
            return None
        known = self._modules.get(module) or self._modules.learn(module, self._called(stack), not is_inner)
        call = None
        if not is_inner:
            call = Call(FORWARD, stack, now_ns)
            if known.is_model:
                call.owner, call.is_training = id(module), getattr(module, "training", False)
                call.has_gradients, call.generates = self._torch.is_grad_enabled(), self._generates(stack)
            call = self._begin(thread, call)
        if self._sampling.since_ns is None:
            return call
        self.modules.append(record := ModuleCall(known, threading.get_ident(), stack, now_ns, call))
        return call or record

    def _loader(self, thread: _Thread, loader: Any, stack: int, now_ns: int) -> object:
        names = ("num_workers", "pin_memory", "persistent_workers", "batch_size")
        given = {name: vars(loader).get(name) for name in names}
        self.loaders[stack] = {name: one if isinstance(one, int) else None for name, one in given.items()}
        return self._begin(thread, Call(DATA, stack, now_ns))

    def _batch(self, thread: _Thread, _: Any, stack: int, now_ns: int) -> object:
        return self._begin(thread, Call(DATA, stack, now_ns))

    def _backward(self, thread: _Thread, _: Any, stack: int, now_ns: int) -> object:
        return self._begin(thread, Call(BACKWARD, stack, now_ns))

    def _range(self, thread: _Thread, block: Any, stack: int, now_ns: int) -> None:
        """An optimiser puts its work in a `record_function` block, which is freed as the block ends."""
        if not (isinstance(block.name, str) and block.name.startswith("Optimizer.")):
            return
        call, caller = Call(OPTIMIZER, stack, now_ns), sys._getframe(2)
        if block.name.startswith("Optimizer.step#"):
            call.owner = id(caller.f_locals.get("self"))
        if self._begin(thread, call):
            # All in C, since Ctrl-C would be lost in a finaliser of Python's.
            stamp = partial(next, map(partial(setattr, call, "end_ns"), iter(perf_counter_ns, None)))
            thread.blocks[call] = caller.f_code, weakref.ref(block, stamp)

    def compiled_function(self, thread: _Thread, compiler: Any, stack: int, now_ns: int) -> None:
        """torch.compile turns itself on as a compiled function begins, and off as it ends."""
        if compiler is not None and all(call.phase == OPTIMIZER for call in thread.open):
            has_gradients = self._torch.is_grad_enabled()
            call = Call(FORWARD, stack, now_ns, stack, has_gradients, has_gradients, self._generates(stack))
            if self._begin(thread, call):
                thread.compiled, thread.sequence = call, self._torch.autograd._get_sequence_nr()
                thread.blocks[call] = sys._getframe(3).f_code, None
        elif compiler is None and thread.open[-1:] == [thread.compiled]:
            (call := thread.open[-1]).end_ns = now_ns
            if call.has_gradients and thread.sequence == self._torch.autograd._get_sequence_nr():
                thread.loop.may_be_optimizer(call)

    def _has_optimizer(self) -> bool:
        """Whether any has been made: that marks its class's `step`."""
        kinds = [] if self._has_seen_optimizer else [self._torch.optim.Optimizer]
        for kind in kinds:
            kinds += type.__subclasses__(kind)
            self._has_seen_optimizer |= hasattr(kind.step, "hooked")
        return self._has_seen_optimizer

    def _called(self, stack: int) -> str | None:
        code = self._stacks[stack].stack
        while code is not None and self._frames[code].function.endswith("__call__"):
            if self._frames[code].is_users:
                break
            code = self._frames[code].parent
        return None if code is None else self._frames[code].call

    def _is_in_generate(self, stack: int) -> bool:
        code = self._stacks[stack].stack
        while code is not None and self._frames[code].function.rpartition(".")[2] != "generate":
            code = self._frames[code].parent
        return code is not None


def _is_the_users(error: BaseException) -> bool:
    """Ctrl-C, or what a signal handler of theirs raised."""
    traceback = error.__traceback__
    while traceback is not None and traceback.tb_next is not None:
        traceback = traceback.tb_next
    file = "" if traceback is None else traceback.tb_frame.f_code.co_filename
    return not isinstance(error, Exception) or callsite.is_users_file(file)
