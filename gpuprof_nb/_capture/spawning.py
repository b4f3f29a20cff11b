"""On Unix: starting a program that is not this process's child.

The usual way is through a go-between that starts the program and exits. But the go-between is a child itself:
it raises SIGCHLD, and a thread that is in `os.wait()` gets it. Linux can `clone` one with no exit signal,
which no ordinary wait sees, as long as it never calls `exec`.
"""

import ctypes
import os
import platform
import signal
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import Any

from gpuprof_nb._capture.interrupts import Held

_CLONE_VM, _CLONE_FILES, _WCLONE = 0x100, 0x400, -0x80000000
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER, _PR_GET_CHILD_SUBREAPER = 1, 36, 37
_STACK_BYTES = 2**16
_OPAQUE_BYTES = 2**13  # more than the rest of a ucontext_t, or a posix_spawn_file_actions_t

_libc = ctypes.CDLL(None, use_errno=True)
_CAN_CLONE = (
    sys.platform == "linux"
    and platform.machine() in ("x86_64", "aarch64")
    and hasattr(_libc, "gnu_get_libc_version")
)


class _Context(ctypes.Structure):
    """glibc's ucontext_t."""

    _fields_ = (
        ("flags", ctypes.c_ulong),
        ("link", ctypes.c_void_p),
        ("stack", ctypes.c_void_p),
        ("stack_flags", ctypes.c_int),
        ("stack_bytes", ctypes.c_size_t),
        ("rest", ctypes.c_char * _OPAQUE_BYTES),
    )


def spawn(command: Sequence[str], environment: Mapping[str, str], descriptors: Sequence[int]) -> None:
    """The program gets `descriptors` as 0, 1 and so on, and has all signals blocked.

    If it finds that this process is its parent, it must fork and exit.
    """
    # By way of higher numbers, so that none is overwritten before it has been copied.
    spare = range(max(descriptors) + 1, max(descriptors) + 1 + len(descriptors))
    copies = [*zip(descriptors, spare, strict=True), *((high, low) for low, high in enumerate(spare))]
    if _CAN_CLONE:
        with Held():  # the descriptors must stay open until the clone has passed them on
            _spawn_from_clone(command, environment, copies)
        return
    actions = [(os.POSIX_SPAWN_DUP2, *copy) for copy in copies]
    blocked = signal.valid_signals()
    child = os.posix_spawn(command[0], [*command], environment, file_actions=actions, setsigmask=blocked)
    with suppress(ChildProcessError):  # SIGCHLD is ignored, or the user's wait came first
        os.waitpid(child, 0)


def _strings(texts: Sequence[str]) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * (len(texts) + 1))(*map(os.fsencode, texts))


def _spawn_from_clone(
    command: Sequence[str], environment: Mapping[str, str], copies: list[tuple[int, int]]
) -> None:
    Path(command[0]).stat()  # the clone cannot say why it failed
    # The first process of a container adopts every orphan, so there the clone stays, as the program's parent.
    stays = os.getpid() == 1
    program, failures = ctypes.c_int(), list[OSError]()
    arguments, variables = _strings(command), _strings([f"{k}={v}" for k, v in environment.items()])
    done, say_done = os.pipe()

    def run() -> None:
        with ExitStack() as stack:
            stack.callback(os.close, say_done)
            stack.enter_context(suppress(BrokenPipeError))
            stack.callback(os.write, say_done, b".")
            actions = ctypes.create_string_buffer(_OPAQUE_BYTES)
            _libc.posix_spawn_file_actions_init(actions)
            stack.callback(_libc.posix_spawn_file_actions_destroy, actions)
            for copy in copies:
                _libc.posix_spawn_file_actions_adddup2(actions, *copy)
            path = os.fsencode(command[0])
            calls: list[tuple[Any, ...]] = [
                (_libc.prctl, _PR_SET_PDEATHSIG, signal.SIGKILL),
                # So that the program's CPU time is never added to that of the user's children.
                (_libc.signal, signal.SIGCHLD, signal.SIG_IGN),
                (_libc.posix_spawn, ctypes.byref(program), path, actions, None, arguments, variables),
            ]
            if stays:
                calls += [(_libc.write, say_done, b".", 1), (_libc.wait, None)]
            try:
                with _adopting_nothing():
                    _call_in_clone([*calls, (_libc._exit, 0)])
            except OSError as error:
                failures.append(error)

    # The clone borrows its thread's storage and signal mask, so it gets a thread that does nothing else.
    thread = threading.Thread(target=run, name="gpuprof-spawn", daemon=True)
    with FileIO(done) as news:
        thread.start()
        news.read(1)
    if not stays:
        thread.join()
    if not program.value:
        raise failures[0] if failures else OSError(f"{command[0]} could not be run")


def _call_in_clone(calls: list[tuple[Any, ...]]) -> None:
    """Call C functions in turn, in a process that shares this one's memory and files, and wait for its end.

    No Python may run there, and `clone` takes just one function with one argument. So the calls are contexts,
    each linked to the next.
    """
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    contexts = [_Context() for _ in calls]
    own_stack, *stacks = (ctypes.create_string_buffer(_STACK_BYTES) for _ in range(len(calls) + 1))
    following = None
    for (function, *arguments), context, stack in zip(reversed(calls), contexts, stacks, strict=True):
        _libc.getcontext(ctypes.byref(context))
        context.link, context.stack, context.stack_bytes = following, ctypes.addressof(stack), _STACK_BYTES
        words = [ctypes.c_long(one) if isinstance(one, int) else one for one in arguments]
        _libc.makecontext(ctypes.byref(context), function, len(words), *words)
        following = ctypes.addressof(context)
    top = ctypes.byref(own_stack, _STACK_BYTES)
    clone = _libc.clone(_libc.setcontext, top, _CLONE_VM | _CLONE_FILES, ctypes.c_void_p(following))
    if clone < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    os.waitpid(clone, _WCLONE)


@contextmanager
def _adopting_nothing() -> Iterator[None]:
    """A subreaper would become the program's parent when the clone exits."""
    was = ctypes.c_int()
    _libc.prctl(_PR_GET_CHILD_SUBREAPER, ctypes.byref(was))
    if not was.value or os.getpid() == 1:
        yield
        return
    _libc.prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(0))
    try:
        yield
    finally:
        _libc.prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
