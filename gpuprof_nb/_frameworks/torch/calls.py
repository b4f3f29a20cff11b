"""On the user's threads: hearing of PyTorch's calls, and saying what each is.

All of this runs in every step, so it does as little as it can for a call that it has seen before.
"""

import sys
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from threading import get_ident
from time import perf_counter_ns
from typing import Any

from gpuprof_nb._capture.interrupts import is_from_a_signal_handler
from gpuprof_nb._capture.stacks import Stacks
from gpuprof_nb._frameworks.torch.loop import BACKWARD, DATA, FORWARD, OPTIMIZER, Call
from gpuprof_nb._frameworks.torch.modules import Known, Modules
from gpuprof_nb._frameworks.torch.threads import Threads
from gpuprof_nb._frameworks.torch.watch import Listener, Watches
from gpuprof_nb._store.batch import Catalog

_LOADER_SETTINGS = ("num_workers", "pin_memory", "persistent_workers", "batch_size")


@dataclass(slots=True)
class ModuleCall:
    known: Known
    thread: int
    stack: int
    start_ns: int
    outermost: Call | None = None  # which then has the end
    end_ns: int = 0
    has_failed: bool = False


class Calls:
    def __init__(
        self, torch: Any, catalog: Catalog, threads: Threads, fail: Callable[[Exception], None]
    ) -> None:
        self._torch, self._threads, self._sampling, self._fail = torch, threads, threads.sampling, fail
        self._frames, self._stacks = catalog.frames.values, Stacks(catalog.frames)
        self._generates, self._modules = cache(self._is_in_generate), Modules()
        self._compiled: dict[
            int, tuple[Call, int]
        ] = {}  # by thread, with autograd's count of nodes before it
        self.modules: list[ModuleCall] = []
        self.loaders: dict[int, dict[str, int | None]] = {}  # by the stack that iterates

    def watch(self, watches: Watches) -> None:
        torch, loading = self._torch, self._torch.utils.data.dataloader
        call = vars(torch.nn.Module)["_wrapped_call_impl"]
        watches.special_method(call, self.safely(self._module), is_outermost_only=True)
        watches.special_method(loading.DataLoader.__iter__, self.safely(self._loader))
        watches.special_method(loading._BaseDataLoaderIter.__next__, self.safely(self._batch))
        watches.special_method(torch.autograd.profiler.record_function.__enter__, self.safely(self._block))
        watches.function(torch.autograd, "_engine_run_backward", self.safely(self._backward))

    def safely(self, listener: Listener) -> Listener:
        def listen(argument: Any, stack: int, now_ns: int) -> object:
            try:
                return listener(argument, stack, now_ns)
            except BaseException as error:
                self._threads.forget_this_one()
                if not isinstance(error, Exception) or is_from_a_signal_handler(error):
                    raise
                self._fail(error)
                return None

        return listen

    def _module(self, module: Any, stack: int, now_ns: int) -> object:
        threads, is_sampled = self._threads, self._sampling.since_ns is not None
        if (known := self._modules.get(module)) is None:
            if threads.is_compiling() or "_is_replica" in vars(module):  # as DataParallel makes in each step
                return None
            if (is_inner := threads.is_inside_a_call()) and not is_sampled:
                return None
            known = self._modules.learn(module, self._called(stack), is_outermost=not is_inner)
        if known.is_model:
            modes = getattr(module, "training", False), self._torch.is_grad_enabled(), self._generates(stack)
            call = threads.begin(Call(FORWARD, stack, now_ns, id(module), *modes))
        else:
            call = threads.begin(Call(FORWARD, stack, now_ns))
        if self._sampling.since_ns is None or threads.is_compiling():
            return call
        self.modules.append(record := ModuleCall(known, get_ident(), stack, now_ns, call))
        return call or record

    def _loader(self, loader: Any, stack: int, now_ns: int) -> object:
        given = {name: vars(loader).get(name) for name in _LOADER_SETTINGS}
        self.loaders[stack] = {name: one if isinstance(one, int) else None for name, one in given.items()}
        return self._batch(loader, stack, now_ns)

    def _batch(self, _: Any, stack: int, now_ns: int) -> object:
        return self._threads.begin(Call(DATA, stack, now_ns))

    def _backward(self, _: Any, stack: int, now_ns: int) -> object:
        return self._threads.begin(Call(BACKWARD, stack, now_ns))

    def _block(self, block: Any, stack: int, now_ns: int) -> None:
        """An optimiser puts its work in a `record_function` block, which is freed as the block ends."""
        if isinstance(name := block.name, str) and name.startswith("Optimizer."):
            caller = sys._getframe(2)
            owner = id(caller.f_locals.get("self")) if name.startswith("Optimizer.step#") else None
            call = Call(OPTIMIZER, stack, now_ns, owner, runs_in=caller.f_code)
            # All in C, since Ctrl-C would be lost in a finaliser of Python's.
            stamp = partial(next, map(partial(setattr, call, "end_ns"), iter(perf_counter_ns, None)))
            call.finaliser = weakref.ref(block, stamp)
            self._threads.begin(call)

    def compiled_function(self, compiler: Any, stack: int, now_ns: int) -> None:
        """torch.compile turns itself on as a compiled function begins, and off as it ends."""
        has_gradients, nodes = self._torch.is_grad_enabled(), self._torch.autograd._get_sequence_nr()
        if compiler is not None:
            call = Call(FORWARD, stack, now_ns, stack, has_gradients, has_gradients, self._generates(stack))
            call.runs_in = sys._getframe(3).f_code
            if self._threads.begin(call):
                self._compiled[get_ident()] = call, nodes
        elif (begun := self._compiled.get(get_ident())) and self._threads.is_innermost(begun[0]):
            begun[0].end_ns = now_ns
            if has_gradients and begun[1] == nodes:
                self._threads.may_be_optimizer(begun[0])
            del self._compiled[get_ident()]

    def _called(self, stack: int) -> str | None:
        """The name by which a module was called, above any `__call__` of a library's subclass."""
        code = self._stacks[stack].stack
        while code is not None and (frame := self._frames[code]).function.endswith("__call__"):
            if frame.is_users:
                break
            code = frame.parent
        return None if code is None else self._frames[code].call

    def _is_in_generate(self, stack: int) -> bool:
        code = self._stacks[stack].stack
        while code is not None and self._frames[code].function.rpartition(".")[2] != "generate":
            code = self._frames[code].parent
        return code is not None
