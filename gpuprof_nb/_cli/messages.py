"""What the command itself says, all of it on stderr."""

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
