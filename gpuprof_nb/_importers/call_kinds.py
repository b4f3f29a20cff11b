"""What a CUDA or HIP call does, by its name."""

import re

PLAIN, LAUNCH, COPY_NOW, COPY_ASYNC, RECORD, STREAM_WAIT, SYNC_DEVICE, SYNC_STREAM, SYNC_EVENT = range(9)
SYNCS = (SYNC_DEVICE, SYNC_STREAM, SYNC_EVENT)

_CALL = re.compile(r"(?:cuda|cu|hip)([A-Z]\w*?)(?:_v\d+|_ptsz|_ptds|_spt)*")
_ROLES = {
    LAUNCH: re.compile(r"\w*Launch(Cooperative)?Kernel(Ex|ExC)?"),
    COPY_ASYNC: re.compile(r"Memcpy\w*Async"),
    COPY_NOW: re.compile(r"Memcpy\w*"),
    RECORD: re.compile(r"EventRecord(WithFlags)?"),
    STREAM_WAIT: re.compile(r"StreamWaitEvent"),
    SYNC_DEVICE: re.compile(r"(Device|Ctx|Thread)Synchronize"),
    SYNC_STREAM: re.compile(r"StreamSynchronize"),
    SYNC_EVENT: re.compile(r"EventSynchronize"),
}


def role_of(name: str) -> int:
    if name == "block_until_ready":  # JAX's wait
        return SYNC_EVENT
    call = _CALL.fullmatch(name) if len(name) < 100 else None
    return next((role for role, verb in _ROLES.items() if call and verb.fullmatch(call[1])), PLAIN)
