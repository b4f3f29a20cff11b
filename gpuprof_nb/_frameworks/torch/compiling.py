"""torch.compile: when it compiles and why, and when a compiled function runs."""

import re
import sys
import threading
from collections import Counter
from contextlib import suppress
from typing import Any, NamedTuple

from gpuprof_nb._frameworks.torch.calls import Calls
from gpuprof_nb._frameworks.torch.threads import Threads
from gpuprof_nb._frameworks.torch.watch import Watches

_MOST_REASONS = 20
# The graph's number, the line of source after the guard, and a string of the user's, which may be a secret.
_NOT_OF_THE_REASON = re.compile(r"""^[\d/_!]+: |\s*(#|\n).*|(?<= == )[b(\[{]*['"].*""", re.DOTALL)


class Compilation(NamedTuple):
    thread: int
    stack: int
    start_ns: int
    end_ns: int


class Compiling:
    def __init__(self, dynamo: Any, watches: Watches, calls: Calls, threads: Threads) -> None:
        self._dynamo, self._threads = dynamo, threads
        self._begun: Compilation | None = None
        self._switched = calls.safely(calls.compiled_function)
        self.finished: list[Compilation] = []
        self.reasons: Counter[str] = Counter()
        # Not as callbacks of its own, which `torch.compiler.reset()` would remove.
        watches.function(dynamo.callback_handler, "run_start_callbacks", self._begin)
        watches.function(dynamo.callback_handler, "run_end_callbacks", self._end)
        watches.function(dynamo.eval_frame, "_maybe_set_eval_frame", self._switch)

    def _switch(self, compiler: Any, stack: int, now_ns: int) -> None:
        """What only turns the compiler off for a while, as each optimiser does, has another name."""
        if sys._getframe(1).f_code.co_name == "compile_wrapper":
            self._switched(compiler, stack, now_ns)

    def _begin(self, _: Any, stack: int, now_ns: int) -> None:
        self._begun = Compilation(threading.get_ident(), stack, now_ns, 0)
        self._pause(self._begun.thread)

    def _end(self, _: Any, stack: int, now_ns: int) -> None:
        self._pause(None)
        if self._begun is not None:
            self.finished.append(self._begun._replace(end_ns=now_ns))
            self._begun = None
            with suppress(AttributeError, KeyError, TypeError):  # where there is none
                reason = self._dynamo.utils.get_metrics_context()._metrics["recompile_reason"]
                reason = _NOT_OF_THE_REASON.sub("", reason)[:200]
                if reason in self.reasons or len(self.reasons) < _MOST_REASONS:
                    self.reasons[reason] += 1

    def _pause(self, thread: int | None) -> None:
        with self._threads.lock:
            self._threads.compiling = thread
            self._threads.sampling.pause(thread is not None)
