"""The most useful name of each object that leads to memory, written as Python would reach it."""

import heapq
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from types import FrameType, FunctionType, GeneratorType
from typing import Any, NamedTuple

from gpuprof_nb._holders.graph import Graph, Links
from gpuprof_nb._holders.objects import descriptors, dict_of, is_kind, loaded, locals_of, named, of_type
from gpuprof_nb._holders.roots import Root

_MOST_ITEMS = 8  # a container with more has one name for them all
_LONGEST_NAME, _LONGEST_KEY = 100, 40
# What a step costs. A name that only keeps memory as a side effect comes after any that the user gave it.
_STEP, _DETOUR = 1, 10**9


class Path(NamedTuple):
    cost: tuple[bool, int, int]  # whether it is by a detour, its root's rank, and its steps
    name: str
    owner: str  # its root's
    is_open: bool = True  # further steps add to the name
    model: str | None = None  # the name of the outermost module around it


def _key_text(key: object) -> str | None:
    if type(key) is tuple and len(key) < 5 and all(type(one) is not tuple and _key_text(one) for one in key):
        return repr(key)
    is_short = (type(key) is str and len(key) <= _LONGEST_KEY) or (type(key) is int and abs(key) < 10**18)
    return repr(key) if is_short else None


def _items(owner: Any) -> Iterator[tuple[object, object]]:
    if issubclass(type(owner), dict):
        yield from list(dict.items(owner))
    for base in (list, tuple, deque):
        if issubclass(type(owner), base):
            yield from enumerate(list(base.__iter__(owner)))
    for base in (set, frozenset):  # type: ignore[assignment]
        if issubclass(type(owner), base):
            yield from ((None, one) for one in list(base.__iter__(owner)))


def _attributes(owner: Any) -> Links:
    kind = type(owner)
    if kind is GeneratorType or kind is FrameType:
        frame = owner if kind is FrameType else owner.gi_frame
        yield from ((f".<local {name}>", one) for name, one in (locals_of(frame) if frame else {}).items())
        return
    if kind is FunctionType:
        for name, cell in zip(owner.__code__.co_freevars, owner.__closure__ or (), strict=True):
            with suppress(ValueError):  # it is empty
                yield f".<closure {name}>", cell.cell_contents
        yield from ((".__defaults__", owner.__defaults__), (".__kwdefaults__", owner.__kwdefaults__))
    entries = of_type(owner, "__dict__").copy() if issubclass(kind, type) else dict_of(owner)
    yield from ((f".{name}", one) for name, one in named(entries).items())
    for name, slot in descriptors(kind) if kind is not FunctionType else ():
        with suppress(AttributeError, TypeError):
            yield f".{name}", slot.__get__(owner)


class Paths:
    def __init__(self, graph: Graph, children: dict[int, list[int]]) -> None:
        self._graph, self._children = graph, children
        self._module = loaded("torch.nn.modules.module", "Module")
        self._optimizer = loaded("torch.optim.optimizer", "Optimizer")
        self.best: dict[int, Path] = {}
        self.order: dict[int, int] = {}  # the better the name, the lower
        self.others: defaultdict[int, list[Path]] = defaultdict(list)

    def follow(self, roots: list[Root], is_open: bool = True) -> None:
        order = count()
        waiting = [
            (path.cost, next(order), id(root.value), path)
            for root in roots
            for path in [Path((False, root.rank, 0), root.name, root.owner, is_open)]
        ]
        heapq.heapify(waiting)
        while waiting:
            *_, key, path = heapq.heappop(waiting)
            if key in self.best:
                if key in self._graph.blocks and path.is_open:
                    self.others[key].append(path)
                continue
            self.best[key], self.order[key] = path, len(self.order)
            for child, further in self._steps(key, path) if self._children[key] else ():
                heapq.heappush(waiting, (further.cost, next(order), child, further))

    def _steps(self, key: int, path: Path) -> Iterator[tuple[int, Path]]:
        owner, is_named = self._graph.objects[key], set()
        is_detour, rank, steps = path.cost
        for child, name, cost, is_open, model in self._named_steps(owner, path):
            if id(child) in self._children:
                is_named.add(id(child))
                if not path.is_open or len(name) > _LONGEST_NAME:
                    name, is_open = path.name + "…" * path.is_open, False
                further = (is_detour or cost == _DETOUR, rank, steps + cost)
                yield id(child), Path(further, name, path.owner, is_open, model)
        # What is left has no name in Python, or is only the dict or the cell that a name goes through.
        rest = Path((is_detour, rank, steps + 100 * _STEP), path.name, path.owner, False)
        for child in self._children[key]:
            if child not in is_named and not is_named.issuperset(self._children[child] or [0]):
                yield child, rest

    def _named_steps(self, owner: Any, path: Path) -> Iterator[tuple[object, str, int, bool, str | None]]:
        for text, child in self._graph.links.get(id(owner), ()):
            if text.endswith("()"):
                yield child, (path.model or path.name) + text, 0, True, path.model
            elif text == ".grad":
                yield child, path.name + "[*]" * path.name.endswith("()") + text, _STEP, True, None
            else:
                yield child, path.name + text, _DETOUR, False, None
        items = [(key, one) for key, one in _items(owner) if id(one) in self._children]
        for key, one in items:
            index = _key_text(key) if len(items) <= _MOST_ITEMS else None
            yield one, f"{path.name}[{index or '*'}]", _STEP, True, None
        is_module, is_optimizer = (is_kind(type(owner), base) for base in (self._module, self._optimizer))
        model = (path.model or path.name) if is_module else None
        for text, child in _attributes(owner):
            if is_module and text in ("._parameters", "._buffers"):
                yield from ((one, f"{model}.{text[2:]}()", 0, True, None) for _, one in _items(child))
            elif is_module and text == "._modules":
                for name, one in _items(
                    dict.get(dict_of(child), "_python_modules", child)
                ):  # if it is scripted
                    step = f".{name}" if type(name) is str else ""
                    yield one, path.name + (f"[{step[1:]}]" if step[1:].isdigit() else step), 0, True, model
            elif is_optimizer and text == ".state":
                yield from ((one, path.name + text, _STEP, False, None) for _, one in _items(child))
                yield child, path.name + ".param_groups", _DETOUR, False, None
            elif is_optimizer and text == ".param_groups":
                yield child, path.name + text, _DETOUR, False, None
            elif text in (".base_data", "._c"):  # of a pyopencl array, and of a scripted module
                yield child, path.name, 0, True, model
            else:
                yield child, path.name + text, _STEP, True, None
