"""What tracers report, before it becomes tables."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

# Stands for NA in an int64 column.
MISSING = -(2**63)

KINDS = ("kernel", "copy", "fill", "map", "other")
# Of `allocations` that are PyTorch's: made in the profile, made before it, and reserved but not allocated.
TENSOR, EARLIER, CACHED = "tensor", "earlier", "cached"
SMALL_SAMPLED = "small_tensors_sampled"  # in a profile's stats, if those on the CPU were not all followed

Sizes = tuple[int, ...] | None

# A note, by which comparisons know such a profile.
LOCKS_CLOCKS = (
    "Sampling NVIDIA's hardware counters can lock the GPU's clocks, which changes how long kernels take. "
    "Compare this profile only with others that sample them."
)
# A note, which analyses of idle time repeat.
SHADOW_GAPS = (
    "A GPU's queue without profiling was timed through a second queue, which can itself put gaps between "
    "short commands. Make the queue with PROFILING_ENABLE, or inside the profile."
)


class Frame(NamedTuple):
    """One call on a stack. Frames are kept in a list, where a frame's position is its code."""

    parent: int | None  # the caller's code, which is lower
    function: str
    file: str
    line: int | None  # as the editor counts
    is_users: bool
    call: str | None = None  # the dotted name that it was calling, as written


def with_callers(frames: Sequence[Frame], codes: Iterable[int | None], known: set[int]) -> list[int]:
    """Those codes and their callers' that are not `known` yet, which they then are. Callers come first."""
    found = []
    for code in codes:
        while code is not None and code not in known:
            known.add(code)
            found.append(code)
            code = frames[code].parent
    return sorted(found)


class Site(NamedTuple):
    """All that repeats from one launch to the next, so that a row needs only its code.

    A wait's site has just a thread, a place and a stack.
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
    stack: int | None = None  # the code of its innermost `Frame`
    # For a span: a module's class, and an operator's inputs.
    type: str | None = None
    shapes: str | None = None
    dtypes: str | None = None
    # For a CUDA kernel: its `Resources`.
    registers: int | None = None
    shared_bytes: int | None = None
    architecture: str | None = None
    multiprocessors: int | None = None


def read_site(fields: Iterable[Any]) -> Site:
    """From JSON. A new field goes last and has a default, so that earlier journals still read."""
    values: list[Any] = [tuple(field) if isinstance(field, list) else field for field in fields]
    return Site(*values)


def lines_of(text: str | None) -> list[str]:
    """As Python counts them: `splitlines` would also break at a form feed."""
    return text.removesuffix("\n").split("\n") if text else []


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
