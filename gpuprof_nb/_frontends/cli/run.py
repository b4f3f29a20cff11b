"""`gpuprof run`: a script inside a session."""

import argparse
import sys
from importlib import import_module
from pathlib import Path

from gpuprof_nb._capture import callsite
from gpuprof_nb._formats.writing import expanded
from gpuprof_nb._frontends.cli import blas_threads
from gpuprof_nb._frontends.cli.ending import Ending
from gpuprof_nb._frontends.cli.messages import complain, errors_on_one_line, say
from gpuprof_nb._frontends.cli.report import refuse_input
from gpuprof_nb._frontends.cli.script import Script


def run(arguments: argparse.Namespace) -> None:
    _forget_launcher()
    with errors_on_one_line(2):
        words = arguments.words[arguments.words[:1] == ["--"] :]
        if not words:
            raise ValueError("name a script, or a module after -m (see `gpuprof run --help`)")
        script = Script(words[0], words[1:], arguments.module)
        if arguments.save is not None:
            refuse_input(expanded(arguments.save), Path(words[0]))

        # Now, since not every module can be imported during exit. Older pyarrow needs the second to save.
        for module in ("gpuprof_nb._formats.file", "concurrent.futures.thread"):
            import_module(module)
        from gpuprof_nb._api.session import Session, import_for_result
        from gpuprof_nb._formats.destination import NewDestination

        path = f"{script.stem}.gpuprof" if arguments.save is None else arguments.save
        session = Session(
            arguments.interval,
            arguments.metrics,
            arguments.backends,
            path,
            sources=arguments.sources,
            children=not arguments.no_children,
        )
        outcomes: list[Path | Exception] = []
        session._tell, session._report_save = complain, outcomes.append
        if arguments.save is None:
            session._new_destination = NewDestination

        def set_up(_: object) -> None:
            if arguments.save is None and session._journal is not None and session._journal.is_in_place:
                complain(f"if this run is killed, its profile so far is in {session._journal.path}")
            script.prepare()

        import_for_result()
        session._start(set_up)

    failure: BaseException | None = None

    def finish(hurried: bool) -> None:
        """Saving comes before the summary, since a scheduler's SIGKILL may be on its way."""
        script.give_back_imports()
        try:
            session._stop(hurried, failure)
        finally:
            if not arguments.quiet:
                say(repr(session.profile))
            for outcome in outcomes:
                if isinstance(outcome, Exception):
                    complain(f"the profile was not saved: {outcome}")
                elif not arguments.quiet or arguments.save is None:
                    complain(f"saved {outcome}")

    ending = Ending(finish)
    ending.arm()
    blas_threads.follow_environment()
    try:
        script.run()
    except BaseException as error:
        # Not the error itself, whose traceback would keep the script's objects alive.
        failure = SystemExit(error.code if isinstance(error, SystemExit) else 1)
        session._explain(error)
        ending.interrupted = isinstance(error, KeyboardInterrupt)
        raise


def _forget_launcher() -> None:
    """What started this command is no part of the user's program, and nor is its folder."""
    if launcher := getattr(sys.modules["__main__"], "__file__", None):
        callsite.not_the_users.add(launcher)
    if not sys.flags.safe_path:
        del sys.path[0]
