"""Holding Ctrl-C back while threads, locks and patches are half set up or half taken down."""

import ctypes
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from itertools import pairwise
from traceback import walk_tb
from types import FrameType

# After this long, a further interrupt goes through: what holds the first one back may be stuck.
PATIENCE_S = 1.0
_SIGACTION_BYTES = 256  # more than any system's
_libc = None if sys.platform == "win32" else ctypes.PyDLL(None)


def _swap_native(action: bytes | None) -> bytes:
    """Python knows nothing of a handler that C code set, such as cysignals', and would wipe it out."""
    before = ctypes.create_string_buffer(_SIGACTION_BYTES)
    if _libc is not None:
        _libc.sigaction(signal.SIGINT, action, before)
    return before.raw


class Held:
    """A block at whose end an interrupt is delivered. It may nest, and does nothing off the main thread."""

    def __init__(self) -> None:
        self._handler: Callable[[int, FrameType | None], object] | None = None
        self._native: bytes | None = None
        self._holding = False
        self._since: float | None = None

    def __enter__(self) -> None:
        if threading.current_thread() is threading.main_thread() and _in_force() is None:
            handler = signal.getsignal(signal.SIGINT)
            if callable(handler):  # otherwise SIGINT raises nothing
                self._handler, self._native, self._holding = handler, _swap_native(None), True
                signal.signal(signal.SIGINT, self)

    def __exit__(self, *_: object) -> None:
        __tracebackhide__ = True
        if self._handler is not None:
            self._step_aside()
            if self._since is not None:
                self._handler(signal.SIGINT, sys._getframe(1))

    def __call__(self, number: int, frame: FrameType | None) -> None:
        __tracebackhide__ = True
        assert self._handler is not None
        if self._holding and self._since is None:
            self._since = time.monotonic()
        elif not self._holding or time.monotonic() - (self._since or 0) >= PATIENCE_S:
            self._since = None
            self._handler(number, frame)

    def _step_aside(self) -> None:
        try:
            # A library that was imported meanwhile may have set its own handler, and may call this one.
            if _installed() is self:
                try:
                    signal.signal(signal.SIGINT, self._handler)
                finally:
                    _swap_native(self._native)
        finally:
            self._holding = False


def _installed() -> object:
    return signal.getsignal(signal.SIGINT)


def _in_force() -> Held | None:
    handler = _installed()
    return handler if isinstance(handler, Held) and handler._holding else None


def pending() -> bool:
    """Whether an interrupt is being held back, so that a long wait should end."""
    held = _in_force()
    return held is not None and held._since is not None


def is_from_a_signal_handler(error: BaseException) -> bool:
    """Such an error is the user's, whatever its type. A handler is given the frame that it interrupted."""
    for (interrupted, _), (frame, _) in pairwise(walk_tb(error.__traceback__)):
        for given in frame.f_locals.values():
            if any(one is interrupted for one in (given if type(given) is tuple else [given])):
                return True
    return False


def _forget_after_fork() -> None:
    """If another thread forked, the block never ends in the child."""
    if (held := _in_force()) is not None:
        held._since = None
        held._step_aside()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_after_fork)
