"""The text that ran, for files that may be edited and reloaded at any time.

A file that is older than the process is taken as it is. A newer one is checked against the loaded code,
before the clock starts if it is loaded by then. If two versions may have run in one profile, it has no text.
"""

import gc
import os
import sys
import time
import tokenize
from functools import lru_cache
from types import CodeType, ModuleType
from typing import Any, NamedTuple

import psutil

from gpuprof_nb._capture.callsite import is_users_file
from gpuprof_nb._capture.interrupts import is_from_a_signal_handler
from gpuprof_nb._capture.loaded_code import alive, compiled, lines_that_ran, placed, running, within

LONGEST_TEXT = 1_000_000
_MOST_READ_AHEAD = 200
# The system gives a process's start only to the second.
_STARTED_NS = int((psutil.Process().create_time() - 2) * 1e9)


class _State(NamedTuple):
    """What is quick to find out about a file."""

    stamp: tuple[int, ...] | None  # the time of its last change comes first
    module: int | None  # the `id` of its module
    spec: Any  # which a reload replaces

    def is_loaded_as(self, other: "_State") -> bool:
        return self.module is not None and self.module == other.module and self.spec is other.spec


class _Known(NamedTuple):
    state: _State  # when it was read
    text: str | None
    codes: list[CodeType] | None = None  # where the text is not whole: the code that it is of


_known: dict[str, _Known] = {}
_checked: dict[str, _State] = {}  # as of the last search for a newer version of its code
_began_ns = _STARTED_NS


def loaded_files() -> dict[str, tuple[int, Any]]:
    found = {}
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            names = object.__getattribute__(module, "__dict__")  # which does not wake a lazy module
            if isinstance(file := names.get("__file__"), str):
                found[file] = id(module), names.get("__spec__")
    return found


def _stamp(file: str) -> tuple[int, ...] | None:
    try:
        status = os.stat(file)  # noqa: PTH116 (quicker)
    except (OSError, ValueError) as error:
        if is_from_a_signal_handler(error):  # a `TimeoutError` is an `OSError`
            raise
        return None
    return max(status.st_mtime_ns, status.st_ctime_ns), status.st_mtime_ns, status.st_size, status.st_ino


def _state(file: str, modules: dict[str, tuple[int, Any]]) -> _State:
    return _State(_stamp(file), *modules.get(file, (None, None)))


def _read(file: str, state: _State) -> str | None:
    if state.stamp is None or not 0 < state.stamp[2] <= LONGEST_TEXT:
        return None
    try:
        with tokenize.open(file) as opened:
            text = opened.read()
    except (OSError, SyntaxError, ValueError) as error:
        if is_from_a_signal_handler(error):
            raise
        return None
    return text if _stamp(file) == state.stamp else None


def _is_new(state: _State) -> bool:
    return state.stamp is not None and state.stamp[0] >= _STARTED_NS


def _awaits_reload(state: _State) -> bool:
    """Its cached bytecode is older, so what stands outside its functions may not be what ran."""
    cached = getattr(state.spec, "cached", None)
    stamp = _stamp(cached) if isinstance(cached, str) else None
    return stamp is not None and state.stamp is not None and stamp[1] < state.stamp[1]


def _look(states: dict[str, _State]) -> None:
    texts = {file: _read(file, state) for file, state in states.items()}
    new = {file: text for file, text in texts.items() if text and _is_new(states[file])}
    _known.update({file: _Known(states[file], texts[file]) for file in states.keys() - new.keys()})
    if not new:
        return
    codes, on_disk = alive(new), {file: placed(compiled(text)) for file, text in new.items()}
    stale = [file for file in new if not placed(codes[file]) <= on_disk[file]]
    # The classes that a reload replaced linger until a collection, and cannot run again.
    if gc.isenabled() and any(file not in _known or _known[file].state != states[file] for file in stale):
        gc.collect()
        codes = alive(new)
    for file, text in new.items():
        if placed(codes[file]) <= on_disk[file] and not _awaits_reload(states[file]):
            _known[file] = _Known(states[file], text)
        else:
            _known[file] = _Known(states[file], lines_that_ran(text, codes[file]), codes[file])


def _still_holds(known: _Known, state: _State, codes: list[CodeType]) -> bool:
    """Whether no other version has been loaded since. `%autoreload` swaps only functions' code."""
    if known.text is None or not state.is_loaded_as(known.state):
        return False
    own = compiled(known.text) if known.codes is None else [c for one in known.codes for c in within(one)]
    return placed(codes) <= placed(own)


def begin() -> None:
    """Call it before the clock starts, when no other profile is running."""
    global _began_ns
    _began_ns, modules = time.time_ns(), loaded_files()
    files = dict.fromkeys([*modules, *(code.co_filename for code in running())])
    states = {file: _state(file, modules) for file in files if is_users_file(file)}
    for file in _known.keys() - states.keys():
        del _known[file]
    _checked.clear()
    current = _carry_over(states)
    # Read now, a file keeps its text if it is edited during the profile.
    ahead = set(list(states)[-_MOST_READ_AHEAD:])
    unread = {file: one for file, one in states.items() if one.stamp and file not in current}
    _look({file: one for file, one in unread.items() if _is_new(one) or file in ahead})


def _carry_over(states: dict[str, _State]) -> set[str]:
    """The files whose text from an earlier profile still holds: unchanged, or edited and not reloaded."""
    whole = {file: one for file, one in _known.items() if one.codes is None and one.text}
    edited = {file for file, one in whole.items() if one.state.stamp != states[file].stamp}
    for file in whole.keys() - edited:
        _known[file] = whole[file]._replace(state=states[file])
    codes = alive(edited) if edited else {}
    return whole.keys() - {
        file for file in edited if not _still_holds(whole[file], states[file], codes.get(file, []))
    }


def text_of(file: str, is_final: bool = True) -> str | None:
    """Unless `is_final`, it searches the process's code only when the file or its module has changed."""
    known = _known.get(file)
    if known is not None and (
        known.text is None or (known.codes is None and known.state.stamp == _stamp(file))
    ):
        return known.text
    state = _state(file, loaded_files())
    if known is None:
        if state.stamp is None or state.stamp[0] >= _began_ns:
            _known[file] = _Known(state, None)
        else:
            _look({file: state})
    elif is_final or (last := _checked.get(file)) is None or last != state or not state.is_loaded_as(last):
        is_untouched = state.module is None and state == known.state  # it is no module, so has no reload
        if not is_untouched and not _still_holds(known, state, alive({file})[file]):
            _known[file] = _Known(state, None)
    _checked[file] = state
    return _known.get(file, _Known(state, None)).text


def lines_at_hand(file: str) -> list[str]:
    known = _known.get(file)
    return _lines_on_disk(file, _stamp(file)) if known is None else (known.text or "").split("\n")


@lru_cache(64)  # each reader of stacks, in each profile, needs the same few files of a library
def _lines_on_disk(file: str, stamp: tuple[int, ...] | None) -> list[str]:
    return (_read(file, _State(stamp, None, None)) or "").split("\n")


def is_imported(file: str) -> bool:
    """Whether it is a loaded module's, other than the main one."""
    module, _ = loaded_files().get(file, (None, None))
    return module is not None and all(
        module != id(sys.modules.get(name)) for name in ("__main__", "__mp_main__")
    )
