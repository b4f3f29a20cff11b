"""The C that launches in a tight loop go through. Without it they take the same steps in Python."""

import ctypes
import struct
import sys
import sysconfig
from collections.abc import Callable
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any, Protocol

from pyopencl import _cl

from gpuprof_nb._backends.compiling import compiled
from gpuprof_nb._backends.protocols import UnavailableError
from gpuprof_nb._capture.points.calls import current_region
from gpuprof_nb._model.records import Sizes

Function = Callable[..., Any]
SOURCES = Path(__file__).parent
_DRIVER = (
    *("clGetEventProfilingInfo", "clRetainEvent", "clReleaseEvent", "clFlush"),
    *("clEnqueueMarkerWithWaitList", "clEnqueueBarrierWithWaitList", "clEnqueueNDRangeKernel"),
)
_PLAN = struct.Struct("3P8N")


class Log(Protocol):
    def launch(self, *arguments: Any) -> Any: ...

    def hand_over(self) -> None: ...

    def close(self) -> None: ...


def plan(user: int, shadow: int, kernel: int, outer: Sizes, inner: Sizes) -> bytes:
    """What log.c needs to repeat a launch: handles, with 0 for no shadow, and the sizes in work items."""
    ranked = ((len(sizes), *sizes, 0, 0, 0)[:4] for sizes in (outer or (), inner or ()))
    return _PLAN.pack(user, shadow, kernel, *next(ranked), *next(ranked))


def _library() -> Path:
    headers = Path(sysconfig.get_path("include"))
    if sys.platform != "linux" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        raise UnavailableError("its fast path needs Linux, and a Python with the GIL.")
    if not (headers / "Python.h").exists():
        raise UnavailableError("its fast path needs Python's headers. Install python3-dev.")
    return compiled("fast path", SOURCES, [f"-I{headers}"])


class FastPath:
    def __init__(self) -> None:
        spec = spec_from_file_location("_fast_path", _library())
        assert spec is not None
        self._module = module_from_spec(spec)
        loader = ctypes.CDLL(_cl.__file__)  # the very OpenCL library that pyopencl calls
        self._driver = b"".join(bytes(getattr(loader, name)) for name in _DRIVER)

    def new_log(
        self,
        recent: dict[Any, Any],
        slowly: Function,
        normalised: Function,
        sink: Function,
        handler: int,
    ) -> Log:
        helpers = (_cl.Event.from_int_ptr, current_region)
        log: Log = self._module.Log(recent, slowly, normalised, *helpers, sink, handler, self._driver)
        return log

    def wrap_set_arguments(self, original: Function, known: set[int], adopt: Function) -> object:
        return self._module.wrap_set_arguments(original, _cl.MemoryObjectHolder, known, adopt)


@cache
def fast_path() -> FastPath | str:
    """Or the reason why there is none."""
    try:
        return FastPath()
    except (UnavailableError, ImportError, OSError, AttributeError) as error:
        return f"The OpenCL back end adds more to each launch than it could: {error}"
