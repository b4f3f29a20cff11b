"""In a child: an ordinary recording for each profile above it, and sending that however the process ends.

It starts no process. The profile's own sampler polls the devices, and counts its children's CPU and memory.
"""

import _imp
import atexit
import ctypes
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from pathlib import Path
from types import ModuleType
from typing import Any

from gpuprof_nb._backends.protocols import cause
from gpuprof_nb._native import function
from gpuprof_nb._session.children import hook, roles
from gpuprof_nb._session.children.report import Report

_PERIOD_NS = 100_000_000
_EXIT_DRAIN_S = 0.5  # unprofiled, the process would not wait for its commands at all
_LOCK_TIMEOUT_S = 10.0
_NEVER_RETURN = ("_exit", "execv", "execve")

_lock = threading.RLock()
_reports: dict[str, Report] = {}  # by folder
_originals: dict[tuple[ModuleType, str], tuple[object, object]] = {}  # each with ours


def begin(folders: list[str]) -> None:
    with _signals_blocked(), _lock:
        is_first = bool(folders) and not _reports
        if is_first:  # before the first message, after which a silent death would count as lost work
            _catch_sigterm()
        for folder in set(folders) - _reports.keys():
            try:
                _reports[folder] = Report(Path(folder))
            except Exception as error:
                hook.mark(folder, cause(error))
        if is_first and _reports:
            _catch_endings()
            _hide_threads()
            threading.Thread(target=_run, name="gpuprof-child", daemon=True).start()
        elif is_first:
            _release_sigterm()
    if is_first and _await_sigterm(0):
        _end(0)


def leave(folder: str | None) -> None:
    """For a process that reaches that profile in another way, as a Dask worker does."""
    if folder in hook.folders:
        hook.folders.remove(folder)
    with _lock:
        if (report := _reports.get(folder or "")) is not None:
            report.is_wanted = False


@contextmanager
def _signals_blocked() -> Iterator[None]:
    """Our threads inherit this, so signals still go to the user's."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _release_import_lock() -> None:
    """The main thread may be stopped for good inside an import, and our thread has imports to make."""
    with suppress(RuntimeError):
        while True:
            _imp.release_lock()


_RELEASE_IMPORT_LOCK = ctypes.PYFUNCTYPE(None)(_release_import_lock)  # kept, since C holds its address


def _catch_sigterm() -> None:
    """This thread goes on until it calls `_await_sigterm`."""
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        calls = (ctypes.pythonapi.Py_AddPendingCall, _RELEASE_IMPORT_LOCK, ctypes.pythonapi.PyEval_SaveThread)
        addresses = (ctypes.c_void_p * len(calls))(*(ctypes.cast(call, ctypes.c_void_p) for call in calls))
        function("core_sigterm_catch", None, ctypes.c_void_p, is_quick=True)(addresses)


def _await_sigterm(nanoseconds: int) -> bool:
    return bool(function("core_sigterm_await", ctypes.c_bool, ctypes.c_int64)(nanoseconds))


def _release_sigterm() -> None:
    function("core_sigterm_release", None, is_quick=True)()


def _run() -> None:
    while _reports:
        if _await_sigterm(_PERIOD_NS):
            _end(0)
        with _lock:
            function("core_sigterm_sending", None, is_quick=True)()
            for folder, report in list(_reports.items()):
                if not report.advance():
                    del _reports[folder]
            if not _reports:
                _restore()


def _end(drain_s: float = _EXIT_DRAIN_S) -> None:
    if not _originals:
        return
    function("core_sigterm_sending", None, is_quick=True)()  # first, so that it is never held with the lock
    if _lock.acquire(timeout=_LOCK_TIMEOUT_S):
        try:
            while _reports:
                _reports.popitem()[1].finish(drain_s)
        finally:
            _restore()
            _lock.release()


def _ending_first(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def call(*arguments: Any, **named: Any) -> Any:
        with suppress(BaseException):  # not even an interrupt may keep `os._exit` from exiting
            for folder in _reports if name != "_exit" else ():
                hook.mark(folder, "it called exec")
            _end()
        return original(*arguments, **named)

    call.__module__ = "os"  # so that it can be pickled
    return call


def _replace(module: ModuleType, name: str, ours: object) -> None:
    _originals[module, name] = getattr(module, name), ours
    setattr(module, name, ours)


def _hide_threads() -> None:
    """A script that waits for all of its threads would wait for ours for ever."""
    every = threading.enumerate

    def users() -> list[threading.Thread]:
        return [thread for thread in every() if not thread.name.startswith("gpuprof-")]

    _replace(threading, "enumerate", wraps(every)(users))
    _replace(threading, "active_count", wraps(threading.active_count)(lambda: len(users())))


def _catch_endings() -> None:
    atexit.register(_end)
    for name in _NEVER_RETURN:
        _replace(os, name, _ending_first(name, getattr(os, name)))


def _restore() -> None:
    if _originals:
        _release_sigterm()
    while _originals:
        (module, name), (original, ours) = _originals.popitem()
        if getattr(module, name) is ours:
            setattr(module, name, original)


def _forget_after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    _reports.clear()
    _restore()
    roles.note_fork()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_after_fork)
