"""The HIP tracer. The hooks are in `_native/hip`; this starts them, and takes what they log."""

import ctypes
import sys
import threading
from collections import deque
from ctypes import c_bool, c_char_p, c_int64, c_size_t, c_void_p
from functools import cache, partial
from types import ModuleType
from typing import Any

from gpuprof_nb._backends.amd.hip import hooks
from gpuprof_nb._backends.amd.hip.log import MOST_DEVICES, Role, Table, take_rows
from gpuprof_nb._backends.amd.hip.recorder import NOT_TRACED, Recorder
from gpuprof_nb._backends.amd.hip.runtime import PACKAGES, Runtime
from gpuprof_nb._backends.amd.inventory import identify
from gpuprof_nb._backends.attaching import AttachingTracer
from gpuprof_nb._backends.protocols import UnavailableError, explain
from gpuprof_nb._capture.interpreter import share_frames
from gpuprof_nb._capture.patching import Patches
from gpuprof_nb._capture.ring import ConsumerRing
from gpuprof_nb._native import function
from gpuprof_nb._store.batch import Batch, Catalog, Handler, Record, size_of

MOST_TIMERS = 65_536  # on each device
PATIENCE_NS = 2_000_000  # of a thread that waits for its turn on a stream
# hip-python's modules for libraries that launch from C, where no hook sees it.
_LIBRARIES = (
    *("hipblas", "hipblaslt", "hipfft", "hiprand", "hipsolver"),
    *("hipsparse", "hipsparselt", "hiptensor", "rccl"),
)
_UNSEEN = "The kernels that {} launches are not traced. To see them, import a trace of rocprofv3."
_OF_PYTHON = (
    "PyGILState_GetThisThreadState",
    "_PyThreadState_UncheckedGet" if sys.version_info < (3, 13) else "PyThreadState_GetUnchecked",
    *("PyEval_SaveThread", "PyEval_RestoreThread"),
)


@cache
def _runtime() -> Runtime:
    return Runtime(sys.modules.get(f"{PACKAGES[0]}.hip") or sys.modules[f"{PACKAGES[1]}.hip"])


_load_failures: deque[str] = deque(maxlen=1)


def _load(count: int, names: Any, addresses: Any) -> bool:
    """At the user's first call. Until then, the cell may still choose another copy of the runtime."""
    try:
        for at in range(count):
            addresses[at] = _runtime().address_of(names[at].decode())
    except Exception as error:
        _load_failures.append(NOT_TRACED.format(explain(error)))
        return False
    return True


_LOADER = ctypes.CFUNCTYPE(c_bool, c_size_t, ctypes.POINTER(c_char_p), ctypes.POINTER(c_void_p))(_load)


def _identify(ordinal: int) -> tuple[str, str]:
    return identify(ordinal, _runtime().pci_addresses(), _runtime().device_name(ordinal))


def _commands_in(record: Record) -> int:
    return int((record[1]["role"] <= Role.MEMSET).sum())


class HipTracer(AttachingTracer):
    cannot_attach = "hip-python could not be traced"

    def __init__(self, ring: ConsumerRing[Record], catalog: Catalog) -> None:
        names = ("hip", "hiprtc", *_LIBRARIES)
        super().__init__(ring, catalog, [f"{package}.{name}" for package in PACKAGES for name in names])
        self._recorder = Recorder(catalog, _identify)
        self._code = catalog.handlers.code(Handler(self._recorder.take, "amd", "commands", _commands_in))
        self._patches = Patches()
        self._taking = threading.RLock()
        self._is_started = False
        self._notes: list[str] = []
        # From the user's threads.
        self._unseen: set[str] = set()
        self._untraced_commands: deque[str] = deque()

    @property
    def traces(self) -> str | None:
        """Not `hip`: it does not see the calls of PyTorch, which needs the torch back end still."""
        return "hip-python" if self._is_started and not self._why_blind() else None

    def attach(self, module: str) -> None:
        imported, name = sys.modules[module], module.rpartition(".")[2]
        if name in _LIBRARIES:
            tell = partial(self._note_library, _UNSEEN.format(name))
            hooks.notice_calls(self._patches, hooks.functions_of(imported), tell)
        else:
            self._hook(imported)

    def unpatch(self) -> None:
        if self._is_started:
            hooks.redirect(False)
        self._patches.undo()

    def detach(self) -> None:
        with self._taking:
            was_started, self._is_started = self._is_started, False
            if was_started:
                function("hip_stop", None)()

    def hand_over(self) -> None:
        with self._taking:
            if self._is_started and size_of(rows := take_rows(Table.CALL_ROWS)):
                self.ring.add_later((self._code, rows))

    def stats(self) -> dict[str, Any]:
        with self._taking:
            rows = take_rows(Table.POOL_ROWS) if self._is_started else {}
        pools, devices = {}, self._recorder.devices
        for row, gpu in enumerate(rows.pop("id").tolist() if rows else ()):
            if (device := devices.get(gpu % MOST_DEVICES)) is not None:
                pools[device[0]] = {name: int(column[row]) for name, column in rows.items()}
        return {"event_pools": pools} if pools else {}

    def poll(self, closing: bool) -> Batch:
        batch = Batch()
        if self._is_started:
            if self._recorder.timing.is_waiting:
                function("hip_read", None)()
            with self._taking:
                times, waiting = take_rows(Table.TIME_ROWS), take_rows(Table.WAITING_ROWS)
            batch = self._recorder.poll(times, waiting)
            batch.notes += self._notes * bool(batch.commands)
            untraced = [self._untraced_commands.popleft() for _ in range(len(self._untraced_commands))]
            batch.notes += [f"The launches of {name} are not traced." for name in dict.fromkeys(untraced)]
            if lost := len(untraced) + function("hip_take_lost", c_int64, is_quick=True)():
                batch.lost["commands"] = lost
        batch.unseen += [self._unseen.pop() for _ in range(len(self._unseen))]
        batch.unseen += filter(None, [self._why_blind()])
        return batch

    def empty_reason(self) -> str:
        return (
            self._why_blind()
            or "No HIP command was seen; only calls made through hip-python or PyTorch are traced."
        )

    def _why_blind(self) -> str | None:
        return self.failure or self._recorder.failure or next(iter(_load_failures * self._is_started), None)

    def _hook(self, module: ModuleType) -> None:
        unhooked = hooks.prepare(module)
        if not self._is_started:
            self._notes = share_frames()
            _load_failures.clear()
            functions = (_LOADER, *(ctypes.pythonapi[name] for name in _OF_PYTHON))
            settings = (*(ctypes.cast(one, c_void_p).value for one in functions), MOST_TIMERS, PATIENCE_NS)
            if not function("hip_start", c_bool, c_void_p)((c_void_p * len(settings))(*settings)):
                raise UnavailableError("there is no memory left.")
            self._is_started = True
        hooks.redirect(True)
        named = {name: one for name, one in hooks.functions_of(module).items() if name in unhooked}
        hooks.notice_calls(self._patches, named, self._note_unhooked)

    def _note_library(self, note: str, *_: object) -> None:
        self._unseen.add(note)

    def _note_unhooked(self, name: str, result: Any) -> None:
        if not hooks.ENQUEUES.fullmatch(name):
            self._unseen.add(
                f"The calls of {name} are not traced: this hip-python has changed its parameters."
            )
        elif not result[0] and self._is_started:
            self._untraced_commands.append(name)
