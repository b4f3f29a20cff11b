"""Replacing a library's functions, and putting them back."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def _rebind(swaps: list[tuple[object, object]]) -> None:
    """In every module, point each name that is bound to the first of a pair at the second."""
    if not swaps:
        return
    new_by_id = {id(old): new for old, new in swaps}
    ids = set(new_by_id)
    for module in list(sys.modules.values()):
        if not issubclass(type(module), ModuleType):
            continue
        # Ordinary attribute access would make a lazy module load.
        names = object.__getattribute__(module, "__dict__")
        if not ids.isdisjoint(map(id, names.values())):
            for name, value in names.copy().items():
                if id(value) in ids:
                    names[name] = new_by_id[id(value)]


class Patches:
    def __init__(self) -> None:
        self._functions: list[tuple[object, object]] = []
        self._members: list[tuple[object, str, object]] = []

    def replace_functions(self, swaps: list[tuple[object, object]]) -> None:
        """Replace functions under whatever name modules hold them, which catches `from x import f`."""
        self._functions += swaps
        _rebind(swaps)

    def replace_member(self, owner: object, name: str, wrap: Callable[[Any], object]) -> None:
        original = vars(owner)[name]
        self._members.append((owner, name, original))
        setattr(owner, name, wrap(original))

    def undo(self) -> None:
        for owner, name, original in reversed(self._members):
            setattr(owner, name, original)
        # Searched afresh: names imported since the start are bound to the wrappers.
        _rebind([(wrapper, original) for original, wrapper in self._functions])
        self._members, self._functions = [], []


class OnImport:
    """Calls `callback` once a module is imported, without importing it.

    Libraries read their settings at import, and the cell may be about to set them.
    """

    def __init__(self, name: str, callback: Callable[[], None]) -> None:
        self._name = name
        self._callback = callback
        self.is_importing = False

    def start(self) -> None:
        if sys.modules.get(self._name) is not None:
            self._callback()
        else:
            sys.meta_path.insert(0, self)

    def cancel(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name or self not in sys.meta_path:
            return None
        # Only later finders: another of these may be watching for the same module.
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec = next((spec for spec in specs if spec is not None), None)
        if spec is not None and spec.loader is not None:
            self._watch(spec.loader)
        return spec

    def _watch(self, loader: Any) -> None:
        original = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            vars(loader).pop("exec_module", None)
            self.is_importing = True
            try:
                original(module)
                if self in sys.meta_path:
                    self.cancel()
                    self._callback()
            finally:
                self.is_importing = False

        loader.exec_module = exec_module
