"""A script that runs one program, tells how it ended, and ends it once its owner lets go or dies.

It is a process of its own because the program may hang in a driver while it holds the GIL. To start quickly,
it imports nothing of the package.

Descriptors 0 to 2 are the program's. On `REPORTS` go two lines: the program's id, then its exit code.
The owner holds a record lock on `LIFELINE`. Unlike the end of a pipe, such a lock does not pass to a fork.
"""

import _thread
import ctypes
import fcntl
import os
import signal
import sys
import time

REPORTS, LIFELINE = 3, 4
_PR_SET_PDEATHSIG = 1
_CHILDREN_FOLDER = "gpuprof-children"  # as `_processes/children/folder.py` names it
_TRIES = 50  # to see the owner gone, which it is only once its parent has waited for it


def _become(command: list[str]) -> None:
    try:
        os.setpgid(0, 0)
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        os.write(REPORTS, b"%d\n" % os.getpid())
        os.closerange(REPORTS, LIFELINE + 1)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        os.execv(command[0], command)
    except OSError as error:
        print(error, file=sys.stderr, flush=True)
    finally:
        os._exit(127)


def _end(program: int) -> None:
    """With whatever it has started, such as a driver's linker."""
    for kill in os.kill, os.killpg:
        try:  # noqa: SIM105 (contextlib is slow to import)
            kill(program, signal.SIGKILL)
        except OSError:
            pass


def _end_without_owner(program: int, grace_s: float) -> None:
    try:
        fcntl.lockf(LIFELINE, fcntl.LOCK_EX)
        time.sleep(grace_s)
    finally:
        _end(program)


def _is_alone() -> bool:
    try:
        fcntl.lockf(LIFELINE, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def _tidy_up_after(owner: int) -> None:
    """If it has crashed during a profile, nothing else may be left to remove its children's folder."""
    import shutil
    import tempfile
    from pathlib import Path

    folders = list(Path(tempfile.gettempdir()).glob(f"{_CHILDREN_FOLDER}-*-{owner}-*"))
    try:
        for _ in range(_TRIES if folders else 0):
            os.kill(owner, 0)
            time.sleep(0.1)
    except ProcessLookupError:
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)


def main(owner: int, grace_s: float, command: list[str]) -> None:
    if os.getppid() == owner and os.fork():
        return
    os.setsid()  # Jupyter interrupts the whole process group
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it is ignored, no exit code is kept
    for inherited in map(int, os.listdir("/dev/fd")):  # noqa: PTH208 (pathlib is slow to import)
        if inherited > LIFELINE:
            os.closerange(inherited, inherited + 1)
    if not (program := os.fork()):
        _become(command)
    os.closerange(0, 2)
    _thread.start_new_thread(_end_without_owner, (program, grace_s))
    _, status = os.waitpid(program, 0)
    _end(program)
    is_alone = _is_alone()
    try:
        os.write(REPORTS, b"%d\n" % os.waitstatus_to_exitcode(status))
    finally:
        if is_alone:
            _tidy_up_after(owner)


if __name__ == "__main__":
    try:
        main(int(sys.argv[1]), float(sys.argv[2]), sys.argv[3:])
    except OSError as error:
        print(error, file=sys.stderr, flush=True)
    os._exit(0)
