"""The magic's flags."""

import argparse
import keyword
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from itertools import takewhile
from pathlib import Path
from typing import Any, NoReturn

from IPython.core.error import UsageError

from gpuprof_nb._formats.replacing import PROFILE, check_replaceable
from gpuprof_nb._model.units import NS_PER_UNIT, parse_interval
from gpuprof_nb._processes.dask.client import check_client
from gpuprof_nb._session.choosing import choose
from gpuprof_nb._session.registry import known_sets

_LONGEST_FLAGS = 4096
# Quotes group, and nothing escapes. Word processors and web pages make them curly.
_QUOTED = re.compile("\"([^\"]*)\"|'([^']*)'|\u201c([^\u201d]*)\u201d|\u2018([^\u2019]*)\u2019")
_WORD = re.compile(rf"\s*((?:{_QUOTED.pattern}|\S)+)")
_DASHES = ("-", "\u2013", "\u2014")


@dataclass
class Flags:
    output: str | None = None
    interval: str = "10ms"
    metrics: str | None = None
    backends: str | None = None
    no_live: bool = False
    quiet: bool = False
    save: str | None = None
    sources: bool = False
    cluster: str | None = None
    repeat: int | None = None
    no_children: bool = False


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; {' '.join(self.format_usage().split())}")


def _parser() -> _Parser:
    parser = _Parser(prog="%%gpuprof", add_help=False, allow_abbrev=False)
    add = parser.add_argument
    add("-o", dest="output", metavar="NAME", help="bind the Profile to NAME, also when the cell fails")
    add("--interval", metavar="10ms", help="time between samples: 100us, 10ms, 0.5s or plain seconds")
    add("--metrics", metavar="LIST", help=f"metric names, globs and sets ({', '.join(known_sets())})")
    add("--backends", metavar="LIST", help="back ends to use; by default, all that work here")
    add("--no-live", action="store_true", help="show only the final result")
    add("--quiet", action="store_true", help="show nothing")
    add("--save", metavar="PATH", help="write the profile to this .gpuprof file, also when the cell fails")
    add("--sources", action="store_true", help="save the whole text of cells and files, strings included")
    add("--cluster", metavar="CLIENT", help="the name of a distributed.Client, to profile its workers too")
    add("--repeat", type=int, metavar="N", help="run it N times, and give the time of one run")
    add("--no-children", action="store_true", help="do not record the processes that the cell starts")
    return parser


def help_text() -> str:
    return _parser().format_help()


class _Words:
    """Reads a line word by word, so that what follows the flags stays exactly as it was typed."""

    def __init__(self, line: str) -> None:
        self._line = line
        self._position = 0

    @property
    def rest(self) -> str:
        return self._line[self._position :].strip()

    def peek(self) -> str:
        match = _WORD.match(self._line, self._position, _LONGEST_FLAGS)
        return "" if match is None or match[1].startswith("#") else match[1]

    def take(self) -> str:
        match = _WORD.match(self._line, self._position, _LONGEST_FLAGS)
        assert match is not None
        if match.end() == _LONGEST_FLAGS:
            raise UsageError(f"the flags are longer than {_LONGEST_FLAGS} characters")
        self._position = match.end()
        return _QUOTED.sub(lambda quoted: quoted[0][1:-1], match[1])

    def at_value(self) -> bool:
        return bool(self.peek()) and not re.match(r"-[-a-zA-Z]", self.peek())


def _take_flag(words: _Words) -> str:
    """A flag with its value as one word. Spaces may stand before a unit and around commas."""
    flag, equals, value = re.sub(r"^-o(?=[^=])", "-o=", words.take()).partition("=")
    if flag not in ("-o", "--interval", "--metrics", "--backends", "--save", "--cluster", "--repeat"):
        return flag + equals + value
    if not value:
        if not words.at_value():
            return flag
        value = words.take()
    if value == "--":  # argparse would make an empty list of it
        return flag
    if flag == "--interval":
        if not value[-1:].isalpha() and words.peek().lower() in NS_PER_UNIT:
            value += " " + words.take()
    elif flag in ("--metrics", "--backends"):
        while words.at_value() and (value.endswith(",") or words.peek().startswith(",")):
            value += words.take()
    return f"{flag}={value}"


def _printable(message: str) -> str:
    """A path may hold a line break, or a lone surrogate that no stream can print."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in message)


def parse(line: str) -> tuple[Flags, str]:
    """The flags at the start of a line, and the statement that follows them."""
    words, arguments = _Words(line), []
    while words.peek().startswith(_DASHES):
        if (argument := _take_flag(words)) == "--":
            break
        arguments.append(argument)
    parser = _parser()
    flags, unknown = parser.parse_known_args(arguments, Flags())
    if unknown:
        parser.error(f"unknown flag {unknown[0]!r}")
    if flags.output is not None:
        flags.output = unicodedata.normalize("NFKC", flags.output)  # as Python does with names
        if not flags.output.isidentifier() or flags.output in (*keyword.kwlist, "__debug__"):
            raise UsageError(f"-o needs a variable name, not {flags.output!r}")
    if flags.repeat is not None and flags.repeat < 1:
        raise UsageError(f"--repeat needs a number of runs from 1 up, not {flags.repeat}")
    try:
        parse_interval(flags.interval)
        choose(flags.metrics, flags.backends)
        if flags.save is not None:
            check_replaceable(Path(flags.save), PROFILE)
    except (ValueError, OSError) as error:
        raise UsageError(_printable(str(error))) from None
    return flags, "" if words.rest.startswith("#") else words.rest


def asks_to_repeat(line: str) -> bool:
    """It checks nothing, and so raises nothing."""
    return any(
        word[1].partition("=")[0] == "--repeat"
        for word in takewhile(lambda word: word[1][0] != "#", _WORD.finditer(line, 0, _LONGEST_FLAGS))
    )


def find_client(name: str, *namespaces: Mapping[str, Any]) -> Any:
    """What `--cluster` names: a variable, or an attribute of one."""
    first, *attributes = parts = unicodedata.normalize("NFKC", name).split(".")
    if not all(part.isidentifier() for part in parts):
        raise UsageError(
            f"--cluster needs the name of a variable that holds a distributed.Client, not {name!r}"
        )
    names = next((names for names in namespaces if first in names), None)
    if names is None:
        raise UsageError(
            f"--cluster: {first!r} is not defined; make the distributed.Client in an earlier cell"
        )
    try:
        check_client(client := reduce(getattr, attributes, names[first]))
    except (AttributeError, TypeError, ValueError) as error:
        raise UsageError(f"--cluster {name}: {error}") from None
    return client


def parse_cell_line(line: str) -> Flags:
    flags, rest = parse(line)
    if rest:
        raise UsageError(f"unexpected {rest!r}; separate names with commas, and put code on the lines below")
    return flags
