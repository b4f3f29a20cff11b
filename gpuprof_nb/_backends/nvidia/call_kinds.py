"""Which driver functions matter, and where their handles are. The runtime API calls these too."""

import re
from enum import IntEnum


class Role(IntEnum):
    LAUNCH = 1
    GRAPH = 2
    COPY = 3
    COPY_ASYNC = 4
    FILL = 5
    RECORD = 6
    STREAM_WAIT = 7
    SYNC_DEVICE = 8
    SYNC_STREAM = 9
    SYNC_EVENT = 10
    FREE = 11  # which waits for the device, if that is busy
    LOAD = 12
    BEGIN_CAPTURE = 13
    END_CAPTURE = 14
    ALLOCATE = 15
    ALLOCATE_MANAGED = 16
    USE_MANAGED = 17
    FREE_ASYNC = 18
    CLAIM = 19  # no call of the driver: PyTorch counts this block itself


MAKE_WORK = (Role.LAUNCH, Role.GRAPH, Role.COPY, Role.COPY_ASYNC, Role.FILL)
SYNCS = (Role.SYNC_DEVICE, Role.SYNC_STREAM, Role.SYNC_EVENT)
ALLOCATING = (Role.ALLOCATE, Role.ALLOCATE_MANAGED)
_MAY_BLOCK = (*SYNCS, Role.COPY, Role.COPY_ASYNC)

# A name, its role, and the place of its stream, event and context among its arguments, counted from 1.
_FUNCTIONS = (
    (r"Launch(Cooperative)?Kernel(Ex|MultiDevice)?|Launch(Grid(Async)?)?", Role.LAUNCH, 0, 0, 0),
    (r"GraphLaunch", Role.GRAPH, 2, 0, 0),
    (r"Memcpy\w*Async(_v\d)?", Role.COPY_ASYNC, 0, 0, 0),
    (r"Memcpy\w*", Role.COPY, 0, 0, 0),
    (r"Memset\w*", Role.FILL, 0, 0, 0),
    (r"EventRecord(WithFlags)?", Role.RECORD, 2, 1, 0),
    (r"StreamWaitEvent", Role.STREAM_WAIT, 1, 2, 0),
    (r"CtxSynchronize", Role.SYNC_DEVICE, 0, 0, 0),
    (r"CtxSynchronize_v2", Role.SYNC_DEVICE, 0, 0, 1),
    (r"StreamSynchronize", Role.SYNC_STREAM, 1, 0, 0),
    (r"EventSynchronize", Role.SYNC_EVENT, 0, 1, 0),
    (r"MemFree(Host|_v2)?", Role.FREE, 0, 0, 0),
    (r"MemFreeAsync", Role.FREE_ASYNC, 0, 0, 0),
    (r"MemAlloc(_v2|Pitch_v2|Async|FromPoolAsync)", Role.ALLOCATE, 0, 0, 0),
    (r"MemAllocManaged", Role.ALLOCATE_MANAGED, 0, 0, 0),
    (r"Mem(Prefetch\w*|Advise\w*)", Role.USE_MANAGED, 0, 0, 0),
    (r"ModuleLoad\w*|LibraryLoad\w*|LinkComplete", Role.LOAD, 0, 0, 0),
    (r"StreamBeginCapture(_v2|ToGraph)?", Role.BEGIN_CAPTURE, 0, 0, 0),
    (r"StreamEndCapture", Role.END_CAPTURE, 0, 0, 0),
)
FREES, ALLOCATES, ALLOCATES_PITCHED = 1, 2, 3


def _memory(function: str, role: Role) -> int:
    if role in ALLOCATING:
        return ALLOCATES_PITCHED if "Pitch" in function else ALLOCATES
    return FREES if function in ("cuMemFree_v2", "cuMemFreeAsync") else 0


def signature(function: str) -> tuple[int, ...] | None:
    """The fields of `struct signature`, for a function that matters."""
    plain = re.sub(r"_pt(sz|ds)$", "", function)  # these use each thread's own default stream
    for pattern, role, *places in _FUNCTIONS:
        if re.fullmatch(f"cu(?:{pattern})", plain):
            return (
                role,
                role in _MAY_BLOCK,
                plain != function,
                *places,
                role == Role.GRAPH,
                _memory(plain, role),
            )
    return None
