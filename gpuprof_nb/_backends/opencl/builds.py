"""Timing the calls that compile and link programs."""

import sys
from functools import wraps
from threading import get_ident
from time import perf_counter_ns
from typing import Any

from gpuprof_nb._backends.opencl.outbox import Outbox
from gpuprof_nb._backends.opencl.recorder import Recorder
from gpuprof_nb._backends.opencl.waits import Function
from gpuprof_nb._capture.callsite import user_place


class Builds:
    def __init__(self, outbox: Outbox, recorder: Recorder) -> None:
        self._outbox = outbox
        self._recorder = recorder
        self.active = True

    def wrap(self, original: Function) -> Function:
        @wraps(original)
        def build(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            start = perf_counter_ns()
            try:
                return original(*args, **kwargs)
            finally:
                if self.active:
                    call = (start, perf_counter_ns(), get_ident(), user_place(sys._getframe(1)))
                    self._outbox.add((self._recorder.on_compilation, *call))

        return build
