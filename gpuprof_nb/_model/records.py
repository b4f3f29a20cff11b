"""What tracers report, before it becomes tables."""

from collections.abc import Iterable
from typing import Any, NamedTuple

# Stands for NA in an int64 column.
MISSING = -(2**63)

KINDS = ("kernel", "copy", "fill", "map", "other")

Sizes = tuple[int, ...] | None


class Site(NamedTuple):
    """All that repeats from one launch to the next, so that a row needs only its code.

    A wait's site has just a thread and a place.
    """

    thread: int | None
    file: str | None
    line: int | None
    name: str | None = None
    kind: str | None = None
    backend: str | None = None
    device: str | None = None
    queue: int | None = None
    global_size: Sizes = None
    local_size: Sizes = None
    # For a tracer that cannot tell a command's region: the thread in whose regions to look for it by time.
    regions_of: int | None = None


def read_site(fields: Iterable[Any]) -> Site:
    """From JSON. A new field goes last and has a default, so that earlier journals still read."""
    values: list[Any] = [tuple(field) if isinstance(field, list) else field for field in fields]
    return Site(*values)


class Source(NamedTuple):
    """A cell or file that call sites point to."""

    label: str  # `In[3]`, or a file's name
    text: str | None
    # An excerpt has only the lines with figures, without their strings and comments. The others are blank.
    is_excerpt: bool = False


class Unfinished(NamedTuple):
    """The oldest unfinished command of a queue, or a wait that has not returned.

    A command that is known only by its device has no name, and is not drawn.
    """

    site: Site
    since_ns: int  # it cannot have started earlier
    may_be_running: bool = True
