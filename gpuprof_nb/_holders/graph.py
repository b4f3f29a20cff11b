"""The objects that lie between the user's names and device memory."""

import gc
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import compress
from operator import not_
from types import FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

from gpuprof_nb._holders import arrays, tensors
from gpuprof_nb._holders.arrays import Block
from gpuprof_nb._holders.objects import dict_of, field, is_kind, loaded, module_name, of_type

Links = Iterable[tuple[str, object]]

_ATOMS = {*map(id, (str, int, float, bool, bytes, complex, type(None), type(compile("", "", "exec"))))}
_PLAIN = {*map(id, (list, tuple, dict, set, frozenset, deque))}
# These lead to everything, and what a notebook keeps for the user has names of its own.
_MACHINERY = ("IPython", "ipykernel", "gpuprof_nb")
_MANY = 100


class _Kind(NamedTuple):
    """What to do with the objects of one type."""

    is_end: bool = False
    blocks: Callable[[Any], Iterator[Block]] | None = None
    links: Callable[[Any], Links] | None = None  # those that the garbage collector does not know


def _with_types(objects: list[Any], type_ids: Collection[int], wanted: bool) -> list[Any]:
    found = map(type_ids.__contains__, map(id, map(type, objects)))
    return list(compress(objects, found if wanted else map(not_, found)))


def _kept_by_ndarray(array: Any) -> Links:
    base = loaded("numpy", "ndarray")
    yield "", field(base, "base", array)
    if field(base, "dtype", array).kind == "O":
        yield "", base.tolist(array)


class Graph:
    """Objects go by their ids, which are theirs for as long as this keeps them."""

    def __init__(self, users_modules: Collection[str]) -> None:
        self.objects: dict[int, Any] = {}
        self.blocks: dict[int, list[Block]] = {}
        self.links: dict[int, list[tuple[str, object]]] = {}
        self._parents: defaultdict[int, list[int]] = defaultdict(list)
        self._users_modules = users_modules
        self._kinds: dict[int, _Kind] = {}
        self._ends = set(_ATOMS)  # ids of types
        self._namespaces = {id(dict_of(module)) for module in list(sys.modules.values())}
        self._readers = [
            (loaded("torch._C", "TensorBase"), _Kind(False, tensors.of_tensor, tensors.kept_by_tensor)),
            (loaded("torch._C", "StorageBase"), _Kind(False, tensors.of_storage)),
            (loaded("torch._C", "ScriptModule"), _Kind(False, None, tensors.kept_by_script)),
            (loaded("numpy", "ndarray"), _Kind(False, None, _kept_by_ndarray)),
            (loaded("numpy", "generic"), _Kind(True)),
            (ModuleType, _Kind(True)),
            *((kind, _Kind(False, read)) for kind, read in arrays.readers()),
        ]

    def _kind_of(self, kind: type) -> _Kind:
        if id(kind) not in self._kinds:
            found = next((one for base, one in self._readers if is_kind(kind, base)), _Kind())
            if module_name(kind).partition(".")[0] in _MACHINERY:
                found = _Kind(True)
            elif tensors.is_node(kind):
                found = _Kind(links=partial(tensors.kept_by_node, fields=tensors.node_fields(kind)))
            self._kinds[id(kind)] = found
            self._ends |= {id(kind)} if found.is_end else set()
        return self._kinds[id(kind)]

    def _referents(self, owner: Any) -> list[Any]:
        kind = type(owner)
        if id(owner) in self._namespaces or (
            issubclass(kind, type) and module_name(owner) not in self._users_modules
        ):
            return []
        found = gc.get_referents(owner)
        if kind is FunctionType:
            return [one for one in found if one is not owner.__globals__ and one is not owner.__builtins__]
        if kind is FrameType:  # its caller has a name of its own
            return [one for one in found if type(one) is not FrameType and one is not owner.f_globals]
        return found

    def _is_barren(self, objects: list[Any]) -> bool:
        """Whether they are plain data all the way down. It looks at a whole level at once."""
        for _ in range(8):
            objects = list(dict(zip(map(id, objects), objects, strict=True)).values())
            if not _PLAIN.issuperset(map(id, map(type, objects))):
                return False
            if not (objects := _with_types(gc.get_referents(*objects), self._ends, False)):
                return True
        return False

    def add(self, starts: Iterable[object]) -> None:
        objects, parents, ends, kinds = self.objects, self._parents, self._ends, self._kinds
        waiting = list(starts)
        while waiting:
            if (key := id(owner := waiting.pop())) in objects:
                continue
            objects[key] = owner
            kind = kinds.get(id(type(owner))) or self._kind_of(type(owner))
            if kind.is_end:
                continue
            found = self._referents(owner)
            if kind.blocks or kind.links:
                found += self._read(owner, kind)
            if len(found) > _MANY:
                self._kind_of(type(found[-1]))
                if self._is_barren(found := _with_types(found, ends, False)):
                    continue
            for one in found:
                if id(type(one)) not in ends:
                    parents[id(one)].append(key)
                    waiting.append(one)

    def _read(self, owner: object, kind: _Kind) -> list[object]:
        """A library refuses to tell of an array that has no memory of its own, or is only half made."""
        blocks: list[Block] = []
        links = self.links[id(owner)] = []
        with suppress(Exception):
            blocks.extend(kind.blocks(owner) if kind.blocks else ())
        with suppress(Exception):
            links.extend(kind.links(owner) if kind.links else ())
        if blocks := [one for one in blocks if one.address and one.bytes]:
            self.blocks[id(owner)] = blocks
        return [one for _, one in links]

    def arrays_anywhere(self) -> list[object]:
        """All that the garbage collector knows."""
        everything = gc.get_objects()
        kinds = dict(zip(map(id, map(type, everything)), map(type, everything), strict=True))
        bases = {id(base) for base, kind in self._readers if kind.blocks}
        wanted = {
            key for key, kind in kinds.items() if not bases.isdisjoint(map(id, of_type(kind, "__mro__")))
        }
        return _with_types(everything, wanted, True)

    def children(self) -> dict[int, list[int]]:
        """Of each object that leads to memory, those of its children that do too."""
        found: dict[int, list[int]] = {key: [] for key in self.blocks}
        waiting = list(found)
        while waiting:
            for parent in self._parents.get(child := waiting.pop(), ()):
                if parent not in found:
                    found[parent] = []
                    waiting.append(parent)
                found[parent].append(child)
        return found
