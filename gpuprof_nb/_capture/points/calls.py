"""`gp.progress`, `gp.region` and `gp.counter`, which must be cheap enough to leave in any code.

Arguments are checked with or without a session, so that profiling never brings on an error.
"""

import inspect
import itertools
import math
import operator
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from numbers import Real
from threading import get_ident
from time import perf_counter_ns
from typing import TYPE_CHECKING, Any, SupportsFloat, SupportsIndex, TypeVar, cast

from gpuprof_nb._capture.nvtx.tool import other_tool
from gpuprof_nb._model.records import MISSING

if TYPE_CHECKING:
    from gpuprof_nb._capture.nvtx.sending import Sender

Function = TypeVar("Function", bound=Callable[..., Any])
Declared = str | tuple[str, float, int]  # a region's name, alone or with its flops and bytes
_LARGEST = 10**15


class Inbox:
    """Flat lists of fields. One `extend` is atomic, and leaves no tuple for the garbage collector."""

    def __init__(self) -> None:
        self.marks: list[Any] = []
        self.arrivals: list[Any] = []
        self.departures: list[Any] = []
        self.counters: list[Any] = []
        self.notes: dict[str, None] = {}
        # From the innermost region: the NVTX range within that, if this thread is in one.
        self.parent_of: Callable[[int], int] | None = None


inbox: Inbox | None = None  # None while no session runs

# The innermost region's id. Each thread and each asyncio task has its own.
innermost_region: ContextVar[int] = ContextVar("gpuprof_region", default=MISSING)
current_region: Callable[[], int] = innermost_region.get
_enter = innermost_region.set
_new_id = itertools.count().__next__


def _sender_to(path: str | None) -> "Sender | None":
    """Not to a bare CUPTI, whose release 13.0 crashes on a range that comes before its own start."""
    if path is None or "libcupti" in path:
        return None
    from gpuprof_nb._capture.nvtx.sending import Sender

    return Sender(path)


_sender = _sender_to(other_tool())


def _arrive(declared: Declared) -> tuple[int, int] | None:
    """Not inlined in the decorator, since cloudpickle would give that its own copy of `inbox`."""
    if (box := inbox) is None:
        return None
    own, parent = _new_id(), current_region()
    _enter(own)
    around = parent if box.parent_of is None else box.parent_of(parent)
    box.arrivals.extend((perf_counter_ns(), declared, get_ident(), own, around))
    return own, parent


def _depart(own: int, parent: int) -> None:
    if (box := inbox) is not None:
        box.departures.extend((perf_counter_ns(), own))
    _enter(parent)


def cut_short_note(name: str) -> str:
    return (
        f"An exception ended a pass through {name!r}, which may not have done all the work that it declared."
    )


def _note_cut_short(declared: Declared) -> None:
    if (box := inbox) is not None and not isinstance(declared, str):
        box.notes[cut_short_note(declared[0])] = None


def _text(value: object, what: str) -> str:
    if not isinstance(value, str):
        hint = '; write @gp.region("name")' if callable(value) and "region" in what else ""
        raise TypeError(f"{what} must be text, not {type(value).__name__}{hint}")
    return str.__str__(value)  # the plain text of a subclass, such as an enumeration's member


def _in_range(value: Any, what: str, largest: float) -> None:
    if not 0 <= value <= largest:
        raise ValueError(f"{what} must be from 0 to {largest:g}, not {value!r}")


def _whole(value: Any, what: str) -> int:
    if isinstance(value, Real) and value % 1 == 0:
        value = math.floor(value)  # such as 4e9
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{what} must be a whole number, not {value!r}") from None
    _in_range(number, what, _LARGEST)
    return int(number)


def _flops(value: Any) -> float:
    if not isinstance(value, Real):
        raise TypeError(f"a region's flops must be a number, not {value!r}")
    _in_range(value, "a region's flops", 1e30)
    return float(value)


def progress(name: str, count: SupportsIndex = 1) -> None:
    """A throughput point: `count` more units of the work called `name` are done."""
    if type(name) is not str or type(count) is not int or not 0 <= count <= _LARGEST:
        name, count = _text(name, "a progress point's name"), _whole(count, "a progress point's count")
    if (box := inbox) is not None:
        box.marks.extend((perf_counter_ns(), name, get_ident(), count))


def counter(name: str, value: SupportsFloat, unit: str = "") -> None:
    """One value of your own series, such as a loss. It is read with `float()`, and only in a session."""
    if type(name) is not str or type(unit) is not str:
        name, unit = _text(name, "a counter's name"), _text(unit, "a counter's unit")
    if type(value) is not float and (not hasattr(value, "__float__") or isinstance(value, str)):
        raise TypeError(f"a counter's value must be a number, not {type(value).__name__}")
    if (box := inbox) is not None:
        try:
            number = float(value)
        except Exception as error:
            box.notes[f"Values of the counter {name!r} were left out ({type(error).__name__}: {error})."] = (
                None
            )
        else:
            box.counters.extend((perf_counter_ns(), name, unit, number))


class region:
    """A latency point: a named span of host time, as a `with` block or as a function's decorator.

    `flops` and `bytes` declare the work of one pass through it.
    """

    __slots__ = ("_declared", "_open")

    def __init__(self, name: str, flops: float | None = None, bytes: int | None = None) -> None:
        self._declared: Declared = name if type(name) is str else _text(name, "a region's name")
        if flops is not None or bytes is not None:
            self._declared = (
                self._declared,
                math.nan if flops is None else _flops(flops),
                MISSING if bytes is None else _whole(bytes, "a region's bytes"),
            )
        self._open: dict[int, tuple[int, int]] = {}  # by id: the parent and the thread

    def __enter__(self) -> None:
        if _sender is not None:
            _sender.start(
                (id(self), get_ident()), name if isinstance(name := self._declared, str) else name[0]
            )
        if (box := inbox) is not None:
            own, parent, thread = _new_id(), current_region(), get_ident()
            self._open[own] = parent, thread
            _enter(own)
            around = parent if box.parent_of is None else box.parent_of(parent)
            box.arrivals.extend((perf_counter_ns(), self._declared, thread, own, around))

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if _sender is not None:
            _sender.end((id(self), get_ident()))
        if not self._open:
            return
        if kind is not None:
            _note_cut_short(self._declared)
        now, own = perf_counter_ns(), current_region()
        if (entry := self._open.pop(own, None)) is not None:
            _enter(entry[0])
        elif self._open.pop(own := self._left_out_of_turn(), None) is None:
            return
        if (box := inbox) is not None:
            box.departures.extend((now, own))

    def _left_out_of_turn(self) -> int:
        """Generators leave regions in any order, and the garbage collector does so from anywhere."""
        thread = get_ident()
        return max((own for own, entry in self._open.copy().items() if entry[1] == thread), default=MISSING)

    def __call__(self, function: Function) -> Function:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("a generator's call does none of its work; put `with gp.region(...)` inside it")
        if not callable(function) or isinstance(function, type | staticmethod):
            raise TypeError(f"gp.region decorates a function, right above its `def`; not {function!r}")

        declared = self._declared

        @wraps(function)
        def plain(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            entered = _arrive(declared)
            try:
                return function(*args, **kwargs)
            except BaseException:
                _note_cut_short(declared)
                raise
            finally:
                if entered:
                    _depart(*entered)

        @wraps(function)
        async def awaiting(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            with self._copy():
                return await function(*args, **kwargs)

        @wraps(function)
        def sending(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            with self._copy():
                return function(*args, **kwargs)

        if inspect.iscoroutinefunction(function):
            return cast(Function, awaiting)
        return cast(Function, plain if _sender is None else sending)

    def _copy(self) -> "region":
        """So that no call can be taken for another one that is under way."""
        fresh = region("")
        fresh._declared = self._declared
        return fresh
