"""What a call to a device does, by its name."""

import re

PLAIN, LAUNCH, COPY_NOW, COPY_ASYNC, RECORD, STREAM_WAIT, SYNC_DEVICE, SYNC_STREAM, SYNC_EVENT = range(9)
GRAPH, CAPTURE, FREE = range(9, 12)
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
    GRAPH: re.compile(r"GraphLaunch"),
    CAPTURE: re.compile(r"StreamBeginCapture\w*"),
    FREE: re.compile(r"(Mem)?Free(Host)?|HostFree"),
}
_OTHERS = {
    "block_until_ready": SYNC_EVENT,  # JAX's
    "synchronizeStream": SYNC_STREAM,  # MTIA's
    "enqueueCommand waitOnEvent": STREAM_WAIT,
    **dict.fromkeys(("urEventWait", "piEventsWait", "zeEventHostSynchronize"), SYNC_EVENT),  # XPU's
    **dict.fromkeys(("urQueueFinish", "piQueueFinish", "zeCommandQueueSynchronize"), SYNC_STREAM),
}


def role_of(name: str) -> int:
    call = _CALL.fullmatch(name) if len(name) < 100 else None
    other = _OTHERS.get(name, PLAIN)
    return next((role for role, verb in _ROLES.items() if call and verb.fullmatch(call[1])), other)
