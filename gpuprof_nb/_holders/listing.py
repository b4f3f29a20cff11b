"""Each block of memory once, under its most useful name, with the other names that keep it."""

import gc
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter, itemgetter

from gpuprof_nb._holders import tensors
from gpuprof_nb._holders.graph import Graph
from gpuprof_nb._holders.paths import Paths
from gpuprof_nb._holders.roots import IN_LIBRARY, Root, roots, users_modules
from gpuprof_nb._model.holders import CACHE, INSIDE, LAST_TRACEBACK, UNNAMED, Holder
from gpuprof_nb._model.units import format_names, format_value


@dataclass
class _Memory:
    device: str
    start: int
    end: int
    arrays: dict[int, bool] = field(default_factory=dict)  # with whether each is a view


def holders(error: BaseException | None = None) -> list[Holder]:
    """The largest first. `error` is on its way to being the last one."""
    # A collection would run the user's finalisers, and free what is being listed.
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        with tensors.without_overrides():
            return sorted(_rows(error), key=lambda row: (-row.bytes, row.holder))
    finally:
        if was_enabled:
            gc.enable()


def _rows(error: BaseException | None) -> Iterator[Holder]:
    graph = Graph(modules := users_modules())
    starts = list(roots(modules, error))
    unreached = graph.arrays_anywhere()
    graph.add(root.value for root in starts)
    graph.add(unreached := [one for one in unreached if id(one) not in graph.objects])
    children = graph.children()
    starts = sorted((root for root in starts if id(root.value) in children), key=attrgetter("rank"))
    paths, owners = Paths(graph, children), _owners(starts, children)
    paths.follow(starts)
    paths.follow(
        [Root(UNNAMED, one, IN_LIBRARY, UNNAMED) for one in unreached if id(one) in children], is_open=False
    )
    bit_names = list(dict.fromkeys(root.owner for root in starts))

    sizes, counts = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    sharers: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    of_torch = Counter[str]()
    for memory in _merged(graph):
        best = paths.best[min(memory.arrays, key=partial(_rank, paths, memory))]
        row, size = (best.name, memory.device), memory.end - memory.start
        sizes[row] += size
        counts[row] += 1
        of_torch[memory.device] += size * any(tensors.is_torchs(graph.objects[key]) for key in memory.arrays)
        bits, others = 0, []
        for key in memory.arrays:
            bits |= owners.get(key, 0)
            own = (paths.best[key], *paths.others.get(key, ()))
            others += [one.name for one in own if one.owner == best.owner != LAST_TRACEBACK and one.is_open]
        while bits:
            others.append(bit_names[(lowest := bits & -bits).bit_length() - 1])
            bits ^= lowest
        for other in dict.fromkeys(others):
            if other not in (best.name, best.owner) and not other.startswith(f"{best.name}."):
                sharers[row][other] += size
    for row, size in sizes.items():
        yield Holder(*row, size, counts[row], _sharers_text(sharers[row], size))
    for device, allocated, reserved in tensors.allocators():
        rest = ((INSIDE, allocated - of_torch[device]), (CACHE, reserved - allocated))
        yield from (Holder(name, device, size) for name, size in rest if size > 0)


def _rank(paths: Paths, memory: _Memory, key: int) -> tuple[int, ...]:
    """A whole array names memory better than a view of it."""
    is_detour, rank, steps = (path := paths.best[key]).cost
    return path.owner == UNNAMED, is_detour, rank, memory.arrays[key], steps, paths.order[key]


def _merged(graph: Graph) -> list[_Memory]:
    found: list[_Memory] = []
    blocks = ((block, key) for key, own in graph.blocks.items() for block in own)
    for (device, start, size, is_view), key in sorted(blocks, key=itemgetter(0)):
        if not found or found[-1].device != device or found[-1].end <= start:
            found.append(_Memory(device, start, start))
        found[-1].end = max(found[-1].end, start + size)
        found[-1].arrays[key] = is_view
    return found


def _owners(starts: list[Root], children: dict[int, list[int]]) -> dict[int, int]:
    """For each object, a bit for each owner that reaches it. They are numbered in order of appearance."""
    numbers = {owner: at for at, owner in enumerate(dict.fromkeys(root.owner for root in starts))}
    bits = dict.fromkeys(children, 0)
    for root in starts:
        bits[id(root.value)] |= 1 << numbers[root.owner]
    waiting = deque(dict.fromkeys(id(root.value) for root in starts))
    while waiting:
        own = bits[key := waiting.popleft()]
        for child in children[key]:
            if own & ~bits[child]:
                bits[child] |= own
                waiting.append(child)
    return bits


def _sharers_text(sharers: Counter[str], size: int) -> str | None:
    """With their bytes, where they keep only a part."""
    names = [
        name if own == size else f"{name} ({format_value(own, 'B')})" for name, own in sharers.most_common()
    ]
    return format_names(names) or None
