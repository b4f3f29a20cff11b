"""The commands in the plane of a GPU or a TPU."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import pairwise

from gpuprof_nb._importers.trace import COPY, FILL, KERNEL, LARGEST, Trace, correlation_id
from gpuprof_nb._importers.xplane.messages import Event, Plane
from gpuprof_nb._model.records import MISSING

DEVICE = re.compile(r"/device:(GPU|TPU):([0-9]{1,9})")
STATS = ("device_vendor", "gpu_device_name", "device_type_string", "correlation_id")
DETAILS = {"kernel_details": KERNEL, "memcpy_details": COPY, "Memset_details": FILL}
NOT_WORK = ("memalloc_details", "MemFree_details", "MemoryResidency_details")
_DIRECTIONS = {"MemcpyH2D": "HtoD", "MemcpyD2H": "DtoH", "MemcpyD2D": "DtoD", "MemcpyP2P": "PtoP"}
_AXES = re.compile(r"([0-9]{1,10}),([0-9]{1,10}),([0-9]{1,10})")


@lru_cache(4096)
def details(text: str) -> dict[str, str]:
    """
    >>> details("size:4 dest:1")
    {'size': '4', 'dest': '1'}
    """
    return {key: value for key, _, value in (word.partition(":") for word in text.split())}


def _sizes(text: str) -> tuple[tuple[int, ...], ...] | None:
    found = [_AXES.fullmatch(details(text).get(key, "")) for key in ("grid", "block")]
    grid, block = (tuple(map(int, one.groups())) if one else () for one in found)
    return (tuple(map(int.__mul__, grid, block)), block) if grid and block else None


def _bytes(text: str) -> int:
    size = details(text).get("size") or details(text).get("num_bytes", "")
    return int(size) if re.fullmatch("[0-9]{1,18}", size) and int(size) < LARGEST else MISSING


def _copy_name(name: str, text: str) -> str:
    """As torch.profiler names a copy."""
    ends = [details(text).get(key, "unknown").title() for key in ("kind_src", "kind_dst")]
    name = f"Memcpy {_DIRECTIONS[name]}" if name in _DIRECTIONS else name
    return name if set(ends) == {"Unknown"} else f"{name} ({ends[0]} -> {ends[1]})"


def label_of(plane: Plane) -> str | None:
    if (found := DEVICE.fullmatch(plane.name)) is None:
        return None
    vendor = "tpu" if found[1] == "TPU" else "hip" if plane.stats.get("device_vendor") == "AMD" else "cuda"
    return f"{vendor}:{int(found[2])}"


def innermost(events: Iterable[Event]) -> Iterator[Event]:
    """On a TPU, a loop is an operation around those of its body."""
    ordered = sorted(events, key=lambda event: (event.start, -event.end))
    yield from (
        one for one, following in pairwise(ordered) if following.end > one.end or following.start >= one.end
    )
    yield from ordered[-1:]


def add_command(trace: Trace, device: str, queue: int, event: Event) -> None:
    if not event.stats.keys().isdisjoint(NOT_WORK):
        return
    key = next((key for key in DETAILS if key in event.stats), "kernel_details")
    kind, text, name = DETAILS[key], event.text(key), event.name.removesuffix(".kd")
    if kind == COPY:
        name = _copy_name(name, text)
    size, sizes = (MISSING, _sizes(text)) if kind == KERNEL else (_bytes(text), None)
    # Its ids count from 0.
    tie = correlation_id(0, event.number("correlation_id", MISSING) + 1)
    place = trace.codes[device], queue, MISSING, tie, MISSING
    trace.work.add((0, trace.codes[name], kind, *place, event.start, event.end, size, trace.codes[sizes]))
