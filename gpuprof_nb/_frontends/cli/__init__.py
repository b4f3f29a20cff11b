"""The `gpuprof` command. Heavy imports wait until a subcommand needs them, so that `--help` is quick."""

import argparse
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from gpuprof_nb._frontends.cli import check, compare, lessons, report, run
from gpuprof_nb._frontends.cli.messages import complain
from gpuprof_nb._session.registry import known_sets

_SOURCES = "carry the whole text of the source files, strings included"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        complain(f"{message} (see `{self.prog} --help`)")
        sys.exit(2)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"gpuprof {version('gpuprof-nb')}")
        parser.exit()


def _parser() -> _Parser:
    parser = _Parser(prog="gpuprof", description="Profile GPU work, and read profiles.", allow_abbrev=False)
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def subcommand(function: Callable[[argparse.Namespace], None], **texts: Any) -> Callable[..., object]:
        own = commands.add_parser(function.__name__, allow_abbrev=False, **texts)
        own.set_defaults(command=function)
        return own.add_argument

    add = subcommand(
        run.run,
        help="run a Python script and save its profile",
        usage="%(prog)s [options] (SCRIPT | -m MODULE) [ARGS ...]",
        description="Run a script as `python` would, save its profile, and print a summary on stderr.",
    )
    add("--interval", default="10ms", metavar="10ms", help="time between samples: 100us, 10ms, 0.5s")
    add("--metrics", metavar="LIST", help=f"metric names, globs and sets ({', '.join(known_sets())})")
    add("--backends", metavar="LIST", help="back ends to use; by default, all that work here")
    add("--save", metavar="PATH", help="where to save; by default, a new file named after the script")
    add("--sources", action="store_true", help=_SOURCES)
    add("--no-children", action="store_true", help="do not record the processes that the script starts")
    add("--quiet", action="store_true", help="print no summary")
    add("-m", dest="module", action="store_true", help="run a module, as `python -m` does")
    add("words", nargs=argparse.REMAINDER, metavar="SCRIPT", help="all that follows it goes to the script")

    add = subcommand(
        report.report,
        help="print or convert a profile or a trace",
        description="Print the summary of a profile or a trace, or convert it.",
    )
    add("file", metavar="FILE", help="a .gpuprof file, another profiler's file, or the folder of a run")
    add(
        "-o",
        "--output",
        metavar="OUT",
        help="write a .html, .json(.gz), .speedscope.json, .csv, .coz or .gpuprof file",
    )
    add("--table", metavar="NAME", help="the table for a .csv file; commands by default")
    add("--sources", action="store_true", help=_SOURCES)

    add = subcommand(
        compare.compare,
        help="say whether a change helped, or fail on a slowdown",
        description="Compare two profiles or traces. The status is 1 if the gate fails, and 2 for an error.",
    )
    add("before", metavar="BEFORE", help="any file or folder that `report` opens")
    add("after", metavar="AFTER")
    add("--format", choices=compare.FORMATS, default="text", help="what to print; text by default")
    add(
        "--fail-above",
        type=compare.read_limit,
        metavar="5%",
        help="fail on a slowdown beyond this and the noise",
    )
    add("--measure", metavar="NAME", help="let only this row of the overall table fail")

    add = subcommand(
        check.check,
        help="test the profiler on this machine's devices",
        description="Run known work on each device, and compare its profile with the runtime's own figures.",
    )
    add("--backends", metavar="LIST", help="back ends to check; by default, all")

    add = subcommand(
        lessons.lessons,
        help="copy the course on GPU performance into a folder",
        description="Copy the teaching notebooks into a folder. No file that is there already is changed.",
    )
    add("folder", metavar="DIR", help="it is made if need be")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    arguments.command(arguments)
    return 0
