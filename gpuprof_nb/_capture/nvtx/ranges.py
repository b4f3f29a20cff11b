"""From the rows of `_native/cuda/nvtx.c` to arrivals and departures, as `gp.region` makes them."""

import ctypes
import struct
from functools import lru_cache

from gpuprof_nb._capture.interpreter import share_frames
from gpuprof_nb._capture.points.calls import Inbox
from gpuprof_nb._model.names import NVTX_DETAILS
from gpuprof_nb._native import function

_ROW = struct.Struct("=6q")
_DEPARTURE, _WIDE = 0, 2
_LOST = "Some NVTX ranges were left out: they came faster than they could be read, or lay over 128 deep."


@lru_cache(4096)
def _name(text: bytes, kind: int) -> str:
    label = text.decode("utf-32-le" if kind == _WIDE else "utf-8", "replace")
    return NVTX_DETAILS.split(label, 1)[0] or "unnamed"


class Ranges:
    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self._listen = function("nvtx_listen", None, ctypes.c_bool, is_quick=True)
        self._take = function("nvtx_take", ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, is_quick=True)

    def start(self) -> None:
        share_frames()
        self._inbox.parent_of = function("nvtx_parent", ctypes.c_int64, ctypes.c_int64, is_quick=True)
        self._listen(True)

    def stop(self) -> None:
        self._listen(False)

    def hand_over(self) -> None:
        size, lost, at = ctypes.c_size_t(), ctypes.c_int64(), 0
        address = self._take(ctypes.byref(size), ctypes.byref(lost))
        rows, inbox = ctypes.string_at(address, size.value) if size.value else b"", self._inbox
        while at < len(rows):
            time_ns, kind, thread, own, parent, length = _ROW.unpack_from(rows, at)
            at += _ROW.size + length
            if kind == _DEPARTURE:
                inbox.departures.extend((time_ns, own))
            else:
                inbox.arrivals.extend((time_ns, _name(rows[at - length : at], kind), thread, own, parent))
        if lost.value:
            inbox.notes[_LOST] = None
