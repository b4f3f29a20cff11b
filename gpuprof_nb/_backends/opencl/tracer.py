"""The OpenCL tracer. The hooks are in `_native/opencl`; this starts them, and takes what they log."""

import ctypes
import sys
import threading
import time

from gpuprof_nb._backends.attaching import AttachingTracer
from gpuprof_nb._backends.opencl import runtime
from gpuprof_nb._backends.opencl.labels import label_of
from gpuprof_nb._backends.protocols import UnavailableError
from gpuprof_nb._capture.interpreter import share_frames
from gpuprof_nb._capture.log_decoder import LogDecoder, Renumbering
from gpuprof_nb._capture.native_log import Chunk, LogKeys, take_chunks
from gpuprof_nb._capture.ring import ConsumerRing
from gpuprof_nb._native import function
from gpuprof_nb._store.batch import Batch, Catalog, Handler, Record

# Apple's OpenCL has no dispatch tables, and only on Linux can we find the drivers that own them.
WRAPS_PYOPENCL = sys.platform != "linux"
_BLIND_SPOTS = {
    "e": "A library has asked the OpenCL driver for {}. Commands from extensions like that are not traced.",
    "u": "The OpenCL driver {} cannot be traced, since calls reach it without its dispatch table.",
    "l": "The OpenCL driver {} was noticed only after it was loaded, so its first commands may be missing.",
}
_ONLY_PYOPENCL = "On this system only the OpenCL calls of pyopencl are traced."
_AddressOf = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)


class OpenCLTracer(AttachingTracer):
    cannot_attach = "pyopencl could not be traced"

    def __init__(self, ring: ConsumerRing[Record], catalog: Catalog) -> None:
        super().__init__(ring, catalog, ["pyopencl"] if WRAPS_PYOPENCL else [])
        self._renumbered = Renumbering(catalog)
        self._decoder = LogDecoder(
            catalog, LogKeys.of_this_process(catalog.frames), "opencl", lambda device: label_of(device.handle)
        )
        self._code = catalog.handlers.code(Handler(self._decode, "opencl"))
        self._taking = threading.RLock()
        self._notes: list[str] = []
        self._text = ctypes.create_string_buffer(4096)
        self._blind_spots = function(
            "opencl_blind_spots", ctypes.c_size_t, ctypes.c_char_p, ctypes.c_size_t, is_quick=True
        )

    @property
    def traces(self) -> str | None:
        return "opencl" if function("opencl_driver_count", ctypes.c_size_t, is_quick=True)() else None

    def start(self) -> None:
        with self._taking:
            self._notes = share_frames()
            function("opencl_start", None, ctypes.c_bool)(not WRAPS_PYOPENCL)
        super().start()

    def attach(self, module: str) -> None:
        extension = ctypes.CDLL(sys.modules["pyopencl._cl"].__file__)
        runtime_library = runtime.pyopencls_runtime()

        def address_of(name: bytes) -> int | None:
            return ctypes.cast(getattr(runtime_library, name.decode(), 0), ctypes.c_void_p).value

        hook = function("opencl_hook_imports", ctypes.c_bool, ctypes.c_void_p, _AddressOf)
        if not hook(extension.PyInit__cl, _AddressOf(address_of)):
            raise UnavailableError("the system does not let its calls be redirected.")

    def detach(self) -> None:
        with self._taking:
            function("opencl_stop", None)()

    def close(self) -> None:
        function("opencl_close", None)()

    def hand_over(self) -> None:
        now_ns = time.perf_counter_ns()
        function("core_log_seal", None)()
        with self._taking:
            # An empty chunk says that the buffers are still as they were, which a new session must hear.
            for chunk in [*take_chunks()] or [Chunk(now_ns, {})] * bool(self._decoder.live_bytes):
                self.ring.add_later((self._code, chunk))

    def poll(self, closing: bool) -> Batch:
        batch = self._decoder.take_batch()
        if batch.commands:
            batch.notes += self._notes
            batch.unseen += [_ONLY_PYOPENCL] * WRAPS_PYOPENCL
        size = self._blind_spots(self._text, len(self._text))
        for line in self._text.raw[:size].decode(errors="replace").splitlines() if size else ():
            # A driver that seems late may be one that a loader is about to ask.
            if line[0] != "l" or closing:
                batch.unseen.append(_BLIND_SPOTS[line[0]].format(line[1:]))
        if self.failure:
            batch.unseen.append(self.failure)
        return batch

    def empty_reason(self) -> str | None:
        if advice := runtime.came_too_late():
            return advice
        if "pyopencl" in sys.modules and runtime.seems_absent():
            return f"This machine has no OpenCL runtime. {runtime.cure()}"
        return self.failure

    def _decode(self, records: list[Record]) -> None:
        for _, chunk in records:
            self._decoder.add(self._renumbered(chunk))
