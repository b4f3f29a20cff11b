"""Writing results to stdout, and all else that the command says to stderr."""

import io
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress


def say(text: str) -> None:
    """On the process's own stderr, whatever a script has done to `sys.stderr`."""
    if sys.__stderr__ is not None:
        with suppress(OSError):
            os.write(2, f"{text}\n".encode(sys.__stderr__.encoding, "backslashreplace"))


def show(text: str) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every encoding has a µ
    try:
        print(text, flush=True)
    except OSError as error:
        # Python flushes again as it exits, and would report the same failure at length.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):  # as after `| head`
            raise


def complain(error: object) -> None:
    say(f"gpuprof: {' '.join(str(error).splitlines())}")


@contextmanager
def errors_on_one_line(status: int) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, MemoryError) as error:
        complain(str(error) or type(error).__name__)
        sys.exit(status)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
