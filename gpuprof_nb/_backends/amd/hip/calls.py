"""What a call of hip-python asks for, from the names of the function and its parameters.

There are some eighty copies and fills, and each release adds more; their names are regular.
"""

import re
from collections.abc import Mapping
from ctypes import c_void_p
from enum import Enum, auto
from math import prod
from types import ModuleType
from typing import Any, NamedTuple

from gpuprof_nb._backends.amd.hip.runtime import LEGACY_STREAM, NULL_STREAM, PER_THREAD_STREAM, Runtime
from gpuprof_nb._model.records import MISSING, Sizes

Arguments = Mapping[str, Any]


class Blocks(Enum):
    """Whether the call returns only once its command has ended."""

    NEVER = auto()
    MAYBE = auto()  # it depends on the kind of memory
    ALWAYS = auto()
    SERIALISED = auto()  # the environment says so, but may have been set after HIP read it


class Work(NamedTuple):
    name: str
    kind: str
    size: int = MISSING
    blocks: Blocks = Blocks.NEVER
    global_size: Sizes = None
    local_size: Sizes = None


ENQUEUES = re.compile(
    r"hip((Module|Ext|Drv)?Launch(Cooperative)?Kernel(Ex|ExC)?|GraphLaunch|LaunchHostFunc|StreamAddCallback"
    r"|(Drv)?Mem(cpy|set)\w*|(Drv)?Mem\w*Prefetch\w*Async(_v2)?)(_spt)?"
)
# Their streams are in lists of structures, or were given to an earlier call.
UNTRACEABLE = re.compile(r"hip(\w*Launch\w*MultiDevice|LaunchByPtr)")

_TO_DEVICE, _TO_HOST = "copy to device", "copy to host"
_ON_DEVICE, _BETWEEN_DEVICES = "copy on device", "copy between devices"
_BY_KIND = {0: "copy on host", 1: _TO_DEVICE, 2: _TO_HOST, 3: _ON_DEVICE, 1024: _ON_DEVICE}
_BY_ENDS = {
    (True, True): 0,
    (True, False): 1,
    (False, True): 2,
    (False, False): 3,
}  # whether each is the host
_HOST_MEMORY, _UNIFIED_MEMORY = "hipMemoryTypeHost", "hipMemoryTypeUnified"
_STRUCTURES = {
    "hipMemcpy3D": "hipMemcpy3DParms",
    "hipMemcpy3DPeer": "hipMemcpy3DPeerParms",
    "hipMemcpyParam2D": "hip_Memcpy2D",
    "hipDrvMemcpy2DUnaligned": "hip_Memcpy2D",
    "hipDrvMemcpy3D": "HIP_MEMCPY3D",
    "hipLaunchKernelExC": "hipLaunchConfig_st",
    "hipDrvLaunchKernelEx": "HIP_LAUNCH_CONFIG_st",
}
_STREAM_IN_CONFIG = 32  # its offset, in both kinds


def _first(arguments: Arguments, *names: str) -> Any:
    return next((arguments[name] for name in names if name in arguments), None)


def kernel(name: str, grid: tuple[int, ...], block: tuple[int, ...]) -> Work:
    items = tuple(int(groups) * int(size) for groups, size in zip(grid, block, strict=True))
    return Work(name, "kernel", global_size=items, local_size=tuple(map(int, block)))


class Calls:
    def __init__(self, module: ModuleType) -> None:
        self._module = module
        self._pointer: Any = module.ihipStream_t.__base__
        self._graphs: dict[int, str] = {}
        self._graph_count = 0

    def address(self, handle: Any) -> int:
        """Of anything that hip-python takes for a pointer."""
        return (
            0
            if handle is None
            else int(handle if isinstance(handle, self._pointer) else self._pointer(handle))
        )

    def is_fixed(self, handle: Any) -> bool:
        return handle is None or isinstance(handle, int | self._pointer)

    def stream(self, function: str, arguments: Arguments) -> int:
        if "config" in arguments:
            # hip-python 7 hides a structure's pointers. HIP itself refuses a null configuration.
            config = self.address(arguments["config"])
            return (config and c_void_p.from_address(config + _STREAM_IN_CONFIG).value) or NULL_STREAM
        stream = self.address(_first(arguments, "stream", "hStream"))
        if function.endswith("_spt") and stream in (NULL_STREAM, LEGACY_STREAM):
            return PER_THREAD_STREAM
        return stream

    def work(self, runtime: Runtime, function: str, arguments: Arguments) -> Work:
        """For a call that succeeded, so that its pointers can be followed."""
        if "Kernel" in function:
            return self._kernel(runtime, function, arguments)
        if "Graph" in function:
            return Work(self._graph_name(self.address(arguments["graphExec"])), "kernel")
        if "Memset" in function:
            blocks = Blocks.NEVER if "Async" in function else Blocks.MAYBE
            return Work("fill", "fill", self._size(function, arguments), blocks)
        if "Prefetch" in function:
            return Work("prefetch", "copy", blocks=Blocks.MAYBE)  # how much of its range moves is not known
        if "Memcpy" in function:
            return self._copy(function, arguments)
        return Work("host function", "other")

    def allocation(self, arguments: Arguments, result: tuple[Any, ...]) -> tuple[int, int]:
        """Its address and bytes."""
        if "extent" in arguments:
            pitched = self._module.hipPitchedPtr.fromObj(arguments.get("pitchedDevPtr", result[-1]))
            extent = self._module.hipExtent.fromObj(arguments["extent"])
            return self.address(pitched.ptr), pitched.pitch * extent.height * extent.depth
        size = (
            result[2] * arguments["height"]
            if "height" in arguments
            else _first(arguments, "size", "sizeBytes")
        )
        return self.address(result[1]), int(size)

    def forget_graph(self, graph: int) -> None:
        self._graphs.pop(graph, None)

    def _graph_name(self, graph: int) -> str:
        if graph not in self._graphs:
            self._graph_count += 1
            self._graphs[graph] = f"graph {self._graph_count}"
        return self._graphs[graph]

    def _structure(self, function: str, pointer: Any) -> Any:
        return getattr(self._module, _STRUCTURES[re.sub("(Async)?(_spt)?$", "", function)]).fromObj(pointer)

    def _kernel(self, runtime: Runtime, function: str, arguments: Arguments) -> Work:
        handle = self.address(_first(arguments, "f", "function_address", "fPtr"))
        name = runtime.kernel_name(handle, is_host_function=not function.startswith(("hipModule", "hipDrv")))
        if "config" in arguments:
            config = self._structure(function, arguments["config"])
            arguments = {field: getattr(config, field) for field in config.PROPERTIES() if "Dim" in field}
        if "gridDimX" in arguments:
            grid, block = (tuple(arguments[f"{of}Dim{axis}"] for axis in "XYZ") for of in ("grid", "block"))
        else:
            given = (
                _first(arguments, "gridDim", "numBlocks"),
                _first(arguments, "blockDim", "blockDimX", "dimBlocks"),
            )
            grid, block = ((size.x, size.y, size.z) for size in map(self._module.dim3.fromObj, given))
        return kernel(name, grid, block)

    def _copy(self, function: str, arguments: Arguments) -> Work:
        direction: Any = arguments.get("kind")
        if "Batch" in function:
            return Work("copy", "copy", MISSING, Blocks.MAYBE)
        if (pointer := _first(arguments, "p", "pCopy")) is None:
            size = self._size(function, arguments)
            if ends := re.search("([HDA])to([HDA])", function):
                direction = _BY_ENDS[ends[1] == "H", ends[2] == "H"]
        elif hasattr(copy := self._structure(function, pointer), "extent"):
            direction = getattr(copy, "kind", None)
            # With an array at either end, the width is in its elements.
            has_array = any(self.address(getattr(copy, end, 1)) for end in ("srcArray", "dstArray"))
            size = MISSING if has_array else self._size(function, {"extent": copy.extent})
        else:
            kinds = copy.srcMemoryType.name, copy.dstMemoryType.name
            if _UNIFIED_MEMORY not in kinds:
                direction = _BY_ENDS[kinds[0] == _HOST_MEMORY, kinds[1] == _HOST_MEMORY]
            size = copy.WidthInBytes * copy.Height * getattr(copy, "Depth", 1)
        name = _BETWEEN_DEVICES if "Peer" in function else _BY_KIND.get(direction, "copy")
        if "Async" in function and name in (_ON_DEVICE, _BETWEEN_DEVICES):
            return Work(name, "copy", size, Blocks.NEVER)
        is_blocking = "Async" not in function and name in (_TO_DEVICE, _TO_HOST)
        return Work(name, "copy", size, Blocks.ALWAYS if is_blocking else Blocks.MAYBE)

    def _size(self, function: str, arguments: Arguments) -> int:
        if "extent" in arguments:
            extent = self._module.hipExtent.fromObj(arguments["extent"])
            return int(extent.width * extent.height * extent.depth)
        bits = re.search(r"D(16|32)(Async)?$", function)
        factors = ("sizeBytes", "ByteCount", "count", "width", "height")
        return prod(int(arguments[name]) for name in factors if name in arguments) * (
            int(bits[1]) // 8 if bits else 1
        )
