"""Whether an answer is the student's latest. A cell that fails leaves its earlier definitions in place."""

import re
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from gpuprof_nb._capture.sources import running_shell

# Not by parsing, since the cell's fault may be its syntax.
_DEFINED = re.compile(r"^(?: *def|class) +(\w+)|^(\w+) *=(?!=)", re.MULTILINE)
_UNSET = object()


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)


class Cells:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._defined: dict[str, set[str]] = {}  # by the editor's id of a cell, when it last ran well
        self._running: dict[str, int] = {}  # what the running cell should define, and the id of each now
        self._stale: dict[str, tuple[int, int]] = {}  # the value's id, and the cell that did not replace it
        shell.events.register("pre_run_cell", self._begin)
        shell.events.register("post_run_cell", self._end)

    def _id_of(self, name: str) -> int:
        return id(self._shell.user_ns.get(name, _UNSET))

    def _begin(self, info: Any) -> None:
        # A typing mistake may be in the very line that defines the name.
        names = _defined_in(info.raw_cell) | self._defined.get(getattr(info, "cell_id", None) or "", set())
        self._running = {name: self._id_of(name) for name in names}

    def _end(self, result: Any) -> None:
        running, self._running = self._running, {}
        if result is None:
            return
        for name, earlier in running.items():
            if result.success or self._id_of(name) != earlier:
                self._stale.pop(name, None)
            else:
                self._stale[name] = earlier, len(self._shell.history_manager.input_hist_raw) - 1
        if result.success and (cell := getattr(result.info, "cell_id", None)):
            self._defined[cell] = _defined_in(result.info.raw_cell)

    def stale(self, *answer: object) -> tuple[str, int] | None:
        """A name that the answer has or uses, and the cell that failed before it could set that anew."""
        space, parts = self._shell.user_ns, list(answer)
        seen = set(map(id, parts))
        for part in parts:
            for name, (value, count) in self._stale.items():
                if id(part) == value == self._id_of(name):
                    return name, count
            if isinstance(part, FunctionType) and part.__globals__ is space:
                used = [space[name] for name in _names_in(part.__code__) if name in space]
                parts += [one for one in used if id(one) not in seen]
                seen.update(map(id, used))
        return None


def _defined_in(cell: str) -> set[str]:
    return {function or variable for function, variable in _DEFINED.findall(cell)}


cells = Cells(shell) if (shell := running_shell()) else None
