"""Where the search starts: the user's variables, and what a notebook keeps behind their back."""

import re
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

from gpuprof_nb._capture.callsite import is_users_file, not_the_users
from gpuprof_nb._holders.errors import with_causes
from gpuprof_nb._holders.objects import dict_of, field, loaded, locals_of, named
from gpuprof_nb._model.holders import LAST_TRACEBACK

# Memory goes by a name of the first of these that reaches it.
VARIABLE, OUTPUT, UNDERSCORE, TRACEBACK, IN_LIBRARY = range(5)
_UNDERSCORE = re.compile(r"_{1,3}|_\d+")
_NOT_VARIABLES = ("Out", "_oh", "__builtins__")


class Root(NamedTuple):
    name: str
    value: object
    rank: int
    owner: str  # what must be deleted or cleared for it to let go


def users_modules() -> dict[str, dict[Any, Any]]:
    modules = {name: dict_of(module) for name, module in named(sys.modules).items()}
    files = {name: dict.get(names, "__file__") for name, names in modules.items()}
    return {
        name: modules[name]
        for name, file in files.items()
        if name == "__main__" or (type(file) is str and is_users_file(file) and file not in not_the_users)
    }


def _shell() -> dict[str, Any]:
    """The attributes of IPython's shell, if there is one."""
    kind = loaded("IPython.core.interactiveshell", "InteractiveShell")
    shell = kind and kind._instance
    return {
        name: getattr(shell, name)
        for name in ("user_ns", "user_ns_hidden", "history_manager", "displayhook")
        if shell
    }


def roots(modules: dict[str, dict[Any, Any]], error: BaseException | None) -> Iterator[Root]:
    """`error` is on its way to being the last one."""
    shell, namespaces = _shell(), {id(names): (f"{name}.", names) for name, names in modules.items()}
    stack = list(_users_frames(sys._getframe()))
    own = (modules.get("__main__", {}), shell.get("user_ns", {}), *(one.f_globals for one in stack[:1]))
    namespaces |= {id(names): ("", names) for names in own if issubclass(type(names), dict)}
    for prefix, names in sorted(namespaces.values(), key=lambda one: one[0]):
        for name, value in named(names).items():
            if not (shell and not prefix and name in _NOT_VARIABLES):
                rank = UNDERSCORE if shell and _UNDERSCORE.fullmatch(name) else VARIABLE
                yield Root(prefix + name, value, rank, prefix + name)
    for frame in stack:
        for name, value in locals_of(frame).items():
            yield Root(label := f"{frame.f_code.co_name}(): {name}", value, VARIABLE, label)
    history = shell.get("history_manager")
    for count, value in list(history.output_hist.items()) if history else ():
        if type(count) is int:
            yield Root(f"Out[{count}]", value, OUTPUT, f"Out[{count}]")
    for name, value in named(dict_of(shell.get("displayhook"))).items():
        if _UNDERSCORE.fullmatch(name):  # it keeps these even if the user deletes them
            yield Root(name, value, UNDERSCORE, name)
    for name, value in named(shell.get("user_ns_hidden", {})).items():
        if value is not dict.get(shell["user_ns"], name):  # `%reset out` overlooks these
            yield Root(label := f"get_ipython().user_ns_hidden[{name!r}]", value, UNDERSCORE, label)
    yield from _of_errors(error, {*map(id, stack)})


def _users_frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        file = frame.f_code.co_filename
        if is_users_file(file) or file == "<string>":
            yield frame
        frame = frame.f_back


def _of_errors(error: BaseException | None, seen: set[int]) -> Iterator[Root]:
    errors = [one for first in (error, loaded("sys", "last_value")) for one in with_causes(first)]
    for entry in (
        *(field(BaseException, "__traceback__", one) for one in errors),
        loaded("sys", "last_traceback"),
    ):
        while entry is not None:
            frame, entry = entry.tb_frame, entry.tb_next
            if id(frame) not in seen:
                seen.add(id(frame))
                rank = TRACEBACK if is_users_file(frame.f_code.co_filename) else IN_LIBRARY
                for name, value in locals_of(frame).items():
                    yield Root(
                        f"{LAST_TRACEBACK}, {frame.f_code.co_name}(): {name}", value, rank, LAST_TRACEBACK
                    )
    yield from (Root(LAST_TRACEBACK, one, IN_LIBRARY, LAST_TRACEBACK) for one in errors)
