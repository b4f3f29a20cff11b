"""The names of modules. Nothing is put on a module, and none is kept alive."""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple


class Known(NamedTuple):
    module: Callable[[], Any]  # a weak reference, since another module may get its id
    name: str
    type: str
    is_model: bool  # it has weights, unlike a loss function


class Modules:
    """The first model's names are those of its `named_modules()`.

    Any other's start with the name by which it was called, so that two models' layers stay apart.
    """

    def __init__(self) -> None:
        self._known: dict[int, Known] = {}
        self._first: Callable[[], Any] = lambda: None
        self._most = 1000

    def get(self, module: Any) -> Known | None:
        known = self._known.get(id(module))
        return known if known is not None and known.module() is module else None

    def learn(self, root: Any, called: str | None, is_outermost: bool) -> Known:
        if len(self._known) > self._most:
            self._known = {key: known for key, known in self._known.items() if known.module() is not None}
            self._most += 2 * len(self._known)
        prefix = called.removeprefix("self.") if called and called != "self" else type(root).__name__
        is_attribute = called is not None and called.startswith("self.")
        if is_outermost and not is_attribute and self._first() is None and _has_weights(root):
            self._first, prefix = weakref.ref(root), ""
        for name, module in root.named_modules(prefix=prefix):
            if self.get(module) is None:
                known = Known(weakref.ref(module), name, type(module).__name__, _has_weights(module))
                self._known[id(module)] = known
        return self._known[id(root)]


def _has_weights(root: Any) -> bool:
    """A quantised layer keeps them packed."""
    return any(
        len(one._parameters) or len(one._buffers) or "_packed_params" in vars(one) for one in root.modules()
    )
