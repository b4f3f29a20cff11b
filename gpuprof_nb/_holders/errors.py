"""Telling an out-of-memory error from others."""

import re
from collections.abc import Iterator

from gpuprof_nb._holders.objects import field, is_kind, loaded

# CuPy's is a MemoryError.
_KINDS = (("builtins", "MemoryError"), ("torch._C", "OutOfMemoryError"), ("pyopencl._cl", "MemoryError"))
# The RuntimeErrors of PyTorch and JAX.
_WORDS = re.compile(
    r"DefaultCPUAllocator: (can't allocate|not enough) memory|(CUDA|HIP|MPS|XPU)\b.{0,20} out of memory"
    r"|(CUBLAS|CUDNN)_STATUS_ALLOC_FAILED|(RESOURCE_EXHAUSTED|INTERNAL): .*Out of memory"
)
_OPENCL_CODES = (-5, -6)  # out of resources, and of host memory


def with_causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        cause = field(BaseException, "__cause__", error)
        error = field(BaseException, "__context__", error) if cause is None else cause


def is_out_of_memory(error: BaseException) -> bool:
    """Also if it was raised because of one."""
    return any(map(_says_so, with_causes(error)))


def _says_so(error: BaseException) -> bool:
    if any(is_kind(type(error), loaded(*kind)) for kind in _KINDS):
        return True
    first = next(iter(field(BaseException, "args", error)), None)
    if type(first) is loaded("pyopencl._cl", "_ErrorRecord"):
        return first.code() in _OPENCL_CODES  # type: ignore[union-attr]
    return is_kind(type(error), RuntimeError) and type(first) is str and bool(_WORDS.search(first))
