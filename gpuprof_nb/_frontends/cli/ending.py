"""One last action however the process ends: by itself, by an exception, or by SIGTERM."""

import atexit
import ctypes
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from types import FrameType

# SIGTERM holds the main thread still for this long at most: it may have a lock that the action needs.
_PAUSE_S = 5.0
_CHECK_EVERY_S = 0.2
_SA_RESETHAND = 0x80000000


class _Sigaction(ctypes.Structure):
    """Linux's, on x86-64, Arm and POWER."""

    _fields_ = (
        ("handler", ctypes.c_void_p),
        ("mask", ctypes.c_ubyte * 128),
        ("flags", ctypes.c_uint),
        ("restorer", ctypes.c_void_p),
    )


def _sigterm_action() -> _Sigaction:
    action = _Sigaction()
    if sys.platform == "linux":
        ctypes.PyDLL(None).sigaction(signal.SIGTERM, None, ctypes.byref(action))
    return action


def sigterm_is_one_shot() -> bool:
    return bool(_sigterm_action().flags & _SA_RESETHAND)


class Ending:
    """Calls `action(hurried)` once, on a thread of its own, where no signal can break into it."""

    def __init__(self, action: Callable[[bool], None]) -> None:
        self.interrupted = False  # by a Ctrl-C that is ending the process
        self._action = action
        self._pid = os.getpid()
        self._wanted: SimpleQueue[None] = SimpleQueue()  # the one queue that a signal handler may use
        self._done = self._terminated = False
        self._masks = threading.local()

    def arm(self) -> None:
        # Python calls it after the non-daemon threads have ended, and after every later exit handler.
        atexit.register(self._at_exit)
        if sys.platform != "win32" and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, self._on_sigterm)
            os.register_at_fork(before=self._block, after_in_parent=self._unblock, after_in_child=self._leave)
        threading.Thread(target=self._act, args=[_sigterm_action()], name="gpuprof-end", daemon=True).start()

    def _stand_by(self, ours: _Sigaction) -> None:
        while True:
            with suppress(Empty):
                return self._wanted.get(timeout=_CHECK_EVERY_S)
            # LLVM, inside many OpenCL runtimes, puts a one-shot handler in front of ours.
            # `timeout` sends SIGTERM twice, and the second would then kill before ours has run.
            if sigterm_is_one_shot() and signal.getsignal(signal.SIGTERM) == self._on_sigterm:
                ctypes.PyDLL(None).sigaction(signal.SIGTERM, ctypes.byref(ours), None)

    def _act(self, sigterm_action: _Sigaction) -> None:
        self._stand_by(sigterm_action)
        try:
            self._action(self.interrupted or self._terminated)
        finally:
            self._done = True
            if self._terminated:
                os.kill(self._pid, signal.SIGTERM)  # for the handler, if it has stopped waiting

    def _wait(self, timeout_s: float) -> None:
        self._wanted.put(None)
        deadline = time.monotonic() + timeout_s
        while not self._done and time.monotonic() < deadline:
            with suppress(KeyboardInterrupt):  # an impatient second Ctrl-C must not cost the profile
                time.sleep(0.005)

    def _at_exit(self) -> None:
        if os.getpid() == self._pid:
            for stream in (sys.stdout, sys.stderr):  # the script's output comes before ours
                with suppress(Exception):
                    stream.flush()
            self._wait(float("inf"))
            if self.interrupted:
                # Python dies of SIGINT, which stops a shell's loop, only if the last text that it ran
                # ended in an interrupt. The action's imports run other text, in every namedtuple.
                with suppress(KeyboardInterrupt):
                    exec("raise KeyboardInterrupt")

    def _on_sigterm(self, number: int, frame: FrameType | None) -> None:
        if os.getpid() == self._pid:
            self._terminated = True
            self._wait(_PAUSE_S)
            if not self._done:
                return
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    # A forked child must die of SIGTERM at once. Python forgets a signal that it catches during
    # the fork, so the signal is held back until the child has the default action again.

    def _block(self) -> None:
        self._masks.before_fork = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    def _unblock(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._masks.before_fork)

    def _leave(self) -> None:
        if signal.getsignal(signal.SIGTERM) == self._on_sigterm:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        self._unblock()
