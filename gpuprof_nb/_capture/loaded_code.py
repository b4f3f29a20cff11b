"""Which lines of a file's text are those of the code that this process holds."""

import ast
import builtins
import gc
import sys
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FrameType, FunctionType

_CHECKED = "<gpuprof check>"


def within(code: CodeType) -> Iterator[CodeType]:
    """It, and all that it defines."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from within(constant)


@lru_cache(maxsize=16)
def compiled(text: str) -> list[CodeType]:
    """All code objects of a text, or none if it does not compile."""
    # Its warnings were given when it ran. `catch_warnings` would undo other threads' filters.
    warnings.filterwarnings("ignore", module=_CHECKED)
    with suppress(SyntaxError, ValueError, RecursionError):
        return list(
            within(compile(text, _CHECKED, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True))
        )
    return []


def running() -> Iterator[CodeType]:
    frame: FrameType | None
    for frame in sys._current_frames().values():
        while frame is not None:
            yield frame.f_code
            frame = frame.f_back


def alive(files: Collection[str]) -> defaultdict[str, list[CodeType]]:
    """By file, the code of every function and frame. That includes what a reload has left behind."""
    # Every function refers to the builtins. `get_objects` would also hand out others' half-built tuples.
    functions = (one.__code__ for one in gc.get_referrers(vars(builtins)) if type(one) is FunctionType)
    found = defaultdict(list)
    for code in {id(code): code for code in (*functions, *running()) if code.co_filename in files}.values():
        found[code.co_filename].append(code)
    return found


def _shape(code: CodeType) -> Hashable:
    """Equal for the same text, wherever in a file it stands."""
    constants = tuple(
        (_shape(one), one.co_firstlineno - code.co_firstlineno) if isinstance(one, CodeType) else one
        for one in code.co_consts
    )
    names = code.co_name, code.co_names, code.co_varnames, code.co_freevars
    return names, code.co_code, code.co_linetable, constants, tuple(map(type, constants))


def placed(codes: Iterable[CodeType]) -> set[tuple[Hashable, int]]:
    """Equal for the same text at the same line."""
    return {(_shape(code), code.co_firstlineno) for code in codes}


def _as_autoreloaded(text: str, names: Collection[str]) -> Iterator[str]:
    """`%autoreload` compiles a changed function on its own, so its lines count from its own top."""
    with suppress(SyntaxError, ValueError, RecursionError):
        for node in ast.walk(ast.parse(text, _CHECKED)):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name in names:
                yield (alone := ast.unparse(node))
                yield f"class __autoreload_class__:\n{textwrap.indent(alone, '    ')}"


def lines_that_ran(text: str, codes: Collection[CodeType]) -> str | None:
    """The text of these code objects, each line at the number that they give it.

    The other lines are blank, as is one whose text is not found, or that two versions of the code claim.
    """
    wanted = [inner for code in codes for inner in within(code)]
    origins: defaultdict[Hashable, dict[int, list[str]]] = defaultdict(dict)

    def learn(known: str) -> None:
        lines = known.split("\n")
        for code in compiled(known):
            origins[_shape(code)].setdefault(code.co_firstlineno, lines)

    learn(text)
    if lost := {code.co_name for code in wanted if _shape(code) not in origins}:
        for alone in _as_autoreloaded(text, lost):
            learn(alone)
    claims: defaultdict[int, set[str]] = defaultdict(set)
    for code in wanted:
        places = origins.get(_shape(code), {})
        first = code.co_firstlineno if code.co_firstlineno in places else next(iter(places), 0)
        for number in {number for _, _, number in code.co_lines() if number}:
            claims[number].add(places[first][number - code.co_firstlineno + first - 1] if places else "")
    return agreed_text(claims)


def agreed_text(claims: Mapping[int, Collection[str]]) -> str | None:
    """Given the texts that each line may have: those with just one, each at its number.

    >>> agreed_text({1: {"a()", "b()"}, 2: {"c()"}})
    '\\nc()'
    """
    sure = {number: next(iter(texts)) for number, texts in claims.items() if len(texts) == 1}
    return "\n".join(sure.get(n, "") for n in range(1, max(sure, default=0) + 1)).rstrip("\n") or None
