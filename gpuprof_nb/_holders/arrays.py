"""The memory behind the arrays of pyopencl, CuPy and JAX."""

import ctypes
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from gpuprof_nb._backends.opencl.labels import label_of
from gpuprof_nb._backends.opencl.runtime import pyopencls_runtime
from gpuprof_nb._holders.objects import field, loaded, of_type
from gpuprof_nb._native import function


class Block(NamedTuple):
    """Blocks of one device that overlap are the same memory."""

    device: str
    address: int
    bytes: int
    is_view: bool = False  # the array shows only a part of it


def _by_handle(handle: int) -> int:
    """For memory with no address: one that overlaps nothing else."""
    return handle << 64


def readers() -> Iterator[tuple[type, Callable[[Any], Iterator[Block]]]]:
    """For each class that has been imported. A pyopencl array is an ordinary object that holds a buffer."""
    for module, name, read in (
        ("pyopencl._cl", "MemoryObjectHolder", _of_buffer),
        ("pyopencl._cl", "SVMAllocation", _of_svm),
        ("pyopencl._cl", "PooledSVM", _of_svm),
        ("cupy._core.core", "_ndarray_base", _of_cupy_array),
        ("cupy.cuda.memory", "MemoryPointer", _of_cupy_pointer),
        ("cupy.cuda.memory", "BaseMemory", _of_cupy_memory),
        ("jax._src.array", "ArrayImpl", _of_jax_array),
    ):
        if (kind := loaded(module, name)) is not None:
            yield kind, read


def _is_held(owner: object, handle: int, flag_at: int) -> bool:
    """After `release()` pyopencl keeps a dead handle, and any question about that may crash the driver.

    Only a C++ flag tells, so many words from the handle. nanobind says where the C++ object is.
    """
    words, head = (ctypes.c_size_t * 10)(), id(owner) + object.__basicsize__
    offset, flags = (ctypes.c_int32 * 2).from_address(head)
    read = function("read_if_mapped", ctypes.c_bool, ctypes.c_size_t, ctypes.c_void_p, ctypes.c_size_t)
    address, size = id(owner) + offset, of_type(type(owner), "__basicsize__")
    if 0 < offset < size:
        ctypes.memmove(words, address, min(size - offset, ctypes.sizeof(words)))
    if not flags & 4:  # it is behind a pointer
        address = words[0]
    if not (flags & 4 and 0 < offset < size) and not read(address, words, ctypes.sizeof(words)):
        return False
    return handle in words[1:8] and bool(words[words[:].index(handle, 1) + flag_at] & 0xFF)


def _ask(handle: int, what: int) -> int:
    """0 if the driver refuses. pyopencl would take a reference to a parent, whose count may be 0 by now."""
    answer, word = ctypes.c_size_t(), ctypes.c_size_t
    ask = pyopencls_runtime().clGetMemObjectInfo
    ask(word(handle), what, word(ctypes.sizeof(answer)), ctypes.byref(answer), None)
    return answer.value


def _of_buffer(buffer: Any) -> Iterator[Block]:
    base, info = loaded("pyopencl._cl", "MemoryObjectHolder"), loaded("pyopencl._cl", "mem_info")
    handle, is_pooled = field(base, "int_ptr", buffer), type(buffer) is loaded("pyopencl._cl", "PooledBuffer")
    if _is_held(buffer, handle, 2 if is_pooled else -1):
        whole = handle
        while parent := _ask(whole, info.ASSOCIATED_MEMOBJECT):
            whole = parent
        # Intel's runtime tells nothing of a parent that only its parts keep.
        size = _ask(whole, info.SIZE) or _ask(handle, info.OFFSET) + _ask(handle, info.SIZE)
        device = label_of(base.get_info(buffer, info.CONTEXT).devices[0].int_ptr)
        yield Block(device, _by_handle(whole), size, whole != handle)


def _of_svm(memory: Any) -> Iterator[Block]:
    """It does not tell its device."""
    base = loaded("pyopencl._cl", "SVMPointer")
    address, is_pooled = field(base, "svm_ptr", memory), type(memory) is loaded("pyopencl._cl", "PooledSVM")
    if address and (not is_pooled or _is_held(memory, address, 4)):
        yield Block("opencl", address, field(base, "size", memory))


def _of_cupy_array(array: Any) -> Iterator[Block]:
    base = loaded("cupy._core.core", "_ndarray_base")
    for block in _of_cupy_pointer(field(base, "data", array)):
        yield block._replace(is_view=field(base, "base", array) is not None)


def _of_cupy_pointer(pointer: Any) -> Iterator[Block]:
    return _of_cupy_memory(field(loaded("cupy.cuda.memory", "MemoryPointer"), "mem", pointer))


def _of_cupy_memory(memory: Any) -> Iterator[Block]:
    base = loaded("cupy.cuda.memory", "BaseMemory")
    address, size, number = (field(base, name, memory) for name in ("ptr", "size", "device_id"))
    kind = "hip" if loaded("cupy_backends.cuda.api.runtime", "is_hip") else "cuda"
    yield Block(f"{kind}:{number}", address, size)


def _of_jax_array(array: Any) -> Iterator[Block]:
    for shard in array._arrays or ():
        device = shard.device
        kind = device.client.platform_version if device.platform == "gpu" else device.platform
        kind = "hip" if "rocm" in kind else "cuda" if "cuda" in kind else device.platform
        # Asking for the address of a result would wait for it.
        address = shard.unsafe_buffer_pointer() if shard.is_ready() else _by_handle(id(array))
        label = kind if kind == "cpu" else f"{kind}:{device.local_hardware_id or 0}"
        yield Block(label, address, shard.on_device_size_in_bytes())
