"""How kernels and places are named for display. Tables keep the whole name."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache

_LONGEST, _LONGEST_MARK, _MOST_MARKS = 64, 24, 3
_TOKEN = re.compile(r"[A-Za-z_]\w*(?:::)?|[<>(){}]")
_CLOSERS = {"<": ">", "(": ")", "{": "}"}
# Wrappers and plain types, which say nothing of what a templated kernel computes.
_MUTE = re.compile(
    r"void|bool|char|short|int|long|float|double|unsigned|signed|const|true|false|operator|u|ul|l|[aA]rray"
    r"|u?int\d+_t|__half|Half|BFloat16|bfloat16_t|half_t|gpu_kernel_impl\w*|func_wrapper_t|ReduceOp"
    r"|[AB]UnaryFunctor|BinaryFunctor|TensorListMetadata|decltype"
)
# What PyTorch appends to its NVTX ranges, which would make nearly every name unique.
NVTX_DETAILS = re.compile(r", (?=(?:seq|op_id|sizes|input_op_ids) = )")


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
    name = re.sub(r"\[(abi:\w+|v\d+,[\w+/=]+)\]", "", name)  # tags, such as Numba's
    if re.match(r"(void )?(\w+::|\w+[<(]|\(anonymous)", name):
        name = _essence(name) or name
    return cut(name)


def cut(name: str, longest: int = _LONGEST) -> str:
    """In the middle, since names that begin alike mostly differ at their ends.

    >>> cut("gemm_f16_tile_128x64_stage3", 16)
    'gemm_f16…_stage3'
    """
    head = longest // 2
    return name if len(name) <= longest else f"{name[:head]}…{name[head + 1 - longest :]}"


def printable(text: str) -> str:
    """A name must not move the terminal's cursor, or break an XML document."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def place_text(label: str | None, line: int | None) -> str:
    """`In[3] line 5`; empty where the place is unknown."""
    return "" if label is None else label if line is None else f"{label} line {line}"


def _words(name: str) -> list[str]:
    """Those with letters first, as `float` says more than the number of a lambda."""
    words = re.findall(r"\w+", name)
    for piece in (r"[^\W_]+", r"\d+|\D+"):
        words = [
            own for one in words for own in (re.findall(piece, one) if len(one) > _LONGEST_MARK else [one])
        ]
    return sorted(dict.fromkeys(words), key=lambda word: word[0].isdigit())


def _told_apart(short: str, names: Iterable[str]) -> dict[str, str]:
    """Each gets the few words of its whole name that the others lack, or failing that a number."""
    words, holders = {name: _words(name) for name in sorted(names)}, defaultdict(set)
    for name, own in words.items():
        for word in own:
            holders[word].add(name)
    found, seen = {}, Counter[str]()
    for name, own in words.items():
        marks: list[str] = []
        count = len(words)
        alike: set[str] | None = None  # those that have all of the marks
        while own and count > 1 and len(marks) < _MOST_MARKS:
            left = {word: holders[word] if alike is None else holders[word] & alike for word in own}
            if len(left[word := min(own, key=lambda word: len(left[word]))]) == count:
                break
            alike, count = left[word], len(left[word])
            marks.append(cut(word, _LONGEST_MARK))
        mark = f" [{', '.join(marks)}]" if marks else ""
        seen[text := cut(short, max(_LONGEST // 2, _LONGEST - len(mark))) + mark] += 1
        found[name] = text if seen[text] == 1 else f"{text} #{seen[text]}"
    return found


class ShortNames:
    """Distinct names stay distinct. A label depends on which names there are, and not on their order.

    >>> ShortNames(["f<float, 4>(int)", "f<double, 4>(int)"])["f<double, 4>(int)"]
    'f [double]'
    """

    def __init__(self, names: Iterable[str] = ()) -> None:
        self._alike: defaultdict[str, set[str]] = defaultdict(set)
        self._labels: dict[str, dict[str, str]] = {}
        for name in names:
            self.add(name)

    def add(self, name: str) -> None:
        if name not in self._alike[short := shorten(name)]:
            self._alike[short].add(name)
            self._labels.pop(short, None)

    def __getitem__(self, name: str) -> str:
        if len(alike := self._alike.get(short := shorten(name), ())) < 2:
            return short
        if short not in self._labels:
            self._labels[short] = _told_apart(short, alike)
        return self._labels[short].get(name, short)
