"""How kernels and places are named for display. Tables keep the whole name."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

_LONGEST = 64
_TOKEN = re.compile(r"[A-Za-z_]\w*(?:::)?|[<>(){}]")
_CLOSERS = {"<": ">", "(": ")", "{": "}"}
# Wrappers and plain types, which say nothing of what a templated kernel computes.
_MUTE = re.compile(
    r"void|bool|char|short|int|long|float|double|unsigned|signed|const|true|false|operator|u|ul|l|[aA]rray"
    r"|u?int\d+_t|__half|Half|BFloat16|bfloat16_t|half_t|gpu_kernel_impl\w*|func_wrapper_t|ReduceOp"
    r"|[AB]UnaryFunctor|BinaryFunctor|TensorListMetadata"
)


def _essence(name: str) -> str | None:
    """`function<operation>`, or None if this is no C++ signature."""
    function, operation = None, None
    opened: list[str] = []
    for token in _TOKEN.findall(name.replace("(anonymous namespace)::", "")):
        if token == "(" and not opened:
            break
        if token in _CLOSERS:
            opened.append(token)
        elif token in _CLOSERS.values():
            if not opened or _CLOSERS[opened.pop()] != token:
                return None
        elif token.endswith("::"):
            continue
        elif not opened:
            function, operation = token, None
        elif operation is None and set(opened) == {"<"} and not _MUTE.fullmatch(token):
            operation = token
    if function is None or operation is None:
        return function
    return operation if re.fullmatch(r"Kernel\d?", function) else f"{function}<{operation}>"  # as in CUTLASS


@lru_cache(maxsize=4096)
def shorten(name: str) -> str:
    """
    >>> shorten("void at::native::elementwise_kernel<4, at::native::FillFunctor<float> >(int, char*)")
    'elementwise_kernel<FillFunctor>'
    """
    if re.match(r"(void )?(\w+::|\w+[<(]|\(anonymous)", name):
        name = _essence(name) or name
    return cut(name)


def cut(name: str) -> str:
    return name if len(name) <= _LONGEST else name[: _LONGEST - 1] + "…"


def printable(text: str) -> str:
    """A name must not move the terminal's cursor, or break an XML document."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def place_text(label: str | None, line: int | None) -> str:
    """`In[3] line 5`; empty where the place is unknown."""
    return "" if label is None else label if line is None else f"{label} line {line}"


def short_names(names: Iterable[str]) -> dict[str, str]:
    """Distinct names stay distinct: the second with the same short form gets `#2`."""
    seen: Counter[str] = Counter()
    short = {}
    for name in dict.fromkeys(names):
        seen[text := shorten(name)] += 1
        short[name] = text if seen[text] == 1 else f"{text} #{seen[text]}"
    return short
