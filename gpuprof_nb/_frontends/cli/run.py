"""`gpuprof run`: a script inside a session."""

import argparse
import itertools
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from gpuprof_nb._capture import callsite
from gpuprof_nb._formats.writing import check_writable, expanded
from gpuprof_nb._frontends.cli.ending import Ending
from gpuprof_nb._frontends.cli.messages import complain, errors_on_one_line, say
from gpuprof_nb._frontends.cli.report import check_output
from gpuprof_nb._frontends.cli.script import Script

if TYPE_CHECKING:
    from gpuprof_nb._api.profile import Profile


def run(arguments: argparse.Namespace) -> None:
    _forget_launcher()
    with errors_on_one_line(2):
        words = arguments.words[arguments.words[:1] == ["--"] :]
        if not words:
            raise ValueError("name a script, or a module after -m (see `gpuprof run --help`)")
        script = Script(words[0], words[1:], arguments.module)
        # Absolute from here on, in case the script changes folder.
        if arguments.save is None:
            check_writable(path := Path(f"{script.stem}.gpuprof").absolute())
        else:
            check_output(path := expanded(arguments.save).absolute(), Path(words[0]))

        # Now, since not every module can be imported during exit. Older pyarrow needs the second to save.
        for module in ("gpuprof_nb._formats.file", "concurrent.futures.thread"):
            import_module(module)
        from gpuprof_nb._api.session import Session

        session = Session(arguments.interval, arguments.metrics, arguments.backends)
        session._journal_for = None if arguments.save is None else path
        session.start()

    def finish(hurried: bool) -> None:
        script.give_back_imports()
        try:
            session._stop(interrupted=hurried)
        finally:
            _keep(session.profile, session._write, path, arguments)

    ending = Ending(finish)
    ending.arm()
    try:
        script.run()
    except KeyboardInterrupt:
        ending.interrupted = True
        raise


def _forget_launcher() -> None:
    """What started this command is no part of the user's program, and nor is its folder."""
    if launcher := getattr(sys.modules["__main__"], "__file__", None):
        callsite._is_users[launcher] = False
    if not sys.flags.safe_path:
        del sys.path[0]


def _keep(
    profile: "Profile", save: Callable[[Path], None], path: Path, arguments: argparse.Namespace
) -> None:
    """Saving comes before the summary, since a scheduler's SIGKILL may be on its way."""
    try:
        if arguments.save is None:
            path = _save_as_new(save, path)
        else:
            save(path)
        outcome = None if arguments.quiet and arguments.save is not None else f"saved {path}"
    except (OSError, ValueError) as error:
        outcome = f"the profile was not saved: {error}"
    if not arguments.quiet:
        say(repr(profile))
    if outcome is not None:
        complain(outcome)


def _save_as_new(save: Callable[[Path], None], first_choice: Path) -> Path:
    for number in itertools.count(1):
        path = first_choice.with_stem(f"{first_choice.stem}-{number}") if number > 1 else first_choice
        with suppress(FileExistsError):
            path.touch(exist_ok=False)  # takes the name, even from jobs that end at the same moment
            break
    try:
        save(path)
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    return path
