"""Noticing `clear_output()`. Early releases of ipykernel 6 do not show it to their display hooks."""

from typing import Any

from gpuprof_nb._model.weak_set import WeakSet

_watches: "WeakSet[ClearingWatch]" = WeakSet()


class ClearingWatch:
    """All watches share one wrapper, so that they can end in any order."""

    def __init__(self, publisher: Any) -> None:
        self.cleared = False
        self._publisher = publisher
        if not isinstance(publisher.clear_output, _Wrapper):
            publisher.clear_output = _Wrapper(publisher)
        _watches.add(self)

    def stop(self) -> None:
        _watches.discard(self)
        wrapper = self._publisher.clear_output
        if not _watches and isinstance(wrapper, _Wrapper):
            wrapper.remove()


class _Wrapper:
    def __init__(self, publisher: Any) -> None:
        self._publisher = publisher
        self._clear = publisher.clear_output
        self._was_patched = "clear_output" in vars(publisher)

    def __call__(self, *args: Any, **options: Any) -> Any:
        for watch in _watches:
            watch.cleared = True
        return self._clear(*args, **options)

    def remove(self) -> None:
        if self._was_patched:
            self._publisher.clear_output = self._clear
        else:
            del self._publisher.clear_output
