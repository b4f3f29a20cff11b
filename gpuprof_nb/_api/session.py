"""A profiling session's lifecycle."""

from __future__ import annotations

import logging
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from gpuprof_nb._backends.machine import rank
from gpuprof_nb._backends.protocols import Device, cause
from gpuprof_nb._capture.interrupts import Held
from gpuprof_nb._formats.writing import expanded
from gpuprof_nb._holders.errors import is_out_of_memory
from gpuprof_nb._model.holders import Holder
from gpuprof_nb._model.metrics import split_names
from gpuprof_nb._model.text import encodable
from gpuprof_nb._model.units import parse_interval
from gpuprof_nb._processes.dask.client import check_client
from gpuprof_nb._session.choosing import choose, offered_rows
from gpuprof_nb._session.joined import JoinedRunning
from gpuprof_nb._session.registry import BACKENDS
from gpuprof_nb._session.running import INTERRUPTED_TIMEOUT_S, Running, own_time
from gpuprof_nb._store.spill import memory_budget
from gpuprof_nb._views.live.marimo import is_in_marimo

if TYPE_CHECKING:
    import pandas as pd

    from gpuprof_nb._api.profile import Profile
    from gpuprof_nb._formats.destination import SessionDestination
    from gpuprof_nb._formats.journal.writer import Journal
    from gpuprof_nb._views.live.output import Output

# How long the stop waits for commands in flight.
IN_FLIGHT_TIMEOUT_S = 5.0

_newest: Profile | None = None


class Session:
    """Records counters and device commands, as a context manager or from `start()` to `stop()`.

    `interval` is the time between samples: `"100us"`, `"10ms"`, or seconds. `metrics` takes set names,
    metric names and globs, and `backends` names of back ends; each as a list or separated by commas.
    `save` names a file that the profile is written to when the session stops. Until then a journal beside
    it lets `load` recover from a crash. `cluster` is a `distributed.Client`, whose workers are profiled too.
    With `sources`, the file and the journal carry the whole text of your code, as in `Profile.save`.
    With `children`, the Python processes that the work starts are recorded too.
    """

    def __init__(
        self,
        interval: str | float = "10ms",
        metrics: str | Iterable[str] | None = None,
        backends: str | Iterable[str] | None = None,
        save: str | os.PathLike[str] | None = None,
        cluster: Any = None,
        *,
        sources: bool = False,
        children: bool = True,
    ) -> None:
        # Absolute, so that a change of folder during the session does not move the file.
        self._save_path = None if save is None else expanded(save).absolute()
        self._sources = sources
        self._new_destination: type[SessionDestination] | None = None
        self._destination: SessionDestination | None = None
        self._file_notes: list[str] = []
        # The front ends have their own ways to say these.
        self._tell: Callable[[str], None] = _log
        self._report_save: Callable[[Path | Exception], None] = _warn_if_unsaved
        self._journal: Journal | None = None
        memory_budget()  # so that a bad one is refused with the other arguments
        self._interval_ns = parse_interval(interval)
        # Each worker chooses among its own, by the same names.
        named = {"metrics": metrics, "backends": backends}
        self._named = {key: None if names is None else split_names(names) for key, names in named.items()}
        self._metrics, self._backends = choose(**self._named)
        self._cluster, self._children = cluster, children
        if cluster is not None:
            check_client(cluster)
        self._lock = threading.RLock()
        self._running: Running | None = None
        self._final: Profile | None = None
        self._holders: list[Holder] | None = None
        self._output: Output | None = None

    def start(self) -> Self:
        """Start recording. A running session goes on; a stopped one begins a new profile."""
        import_for_result()
        return self._start(lambda running: None)

    def _start(self, set_up: Callable[[Running], None]) -> Self:
        """A front end does its own start-up in `set_up`, which comes before the clock starts."""
        running = None
        try:
            with Held(), own_time(), self._lock:
                if self._running is None:
                    self._journal, self._file_notes = None, []
                    if self._save_path is not None:
                        self._begin_saving(self._save_path)
                    running = self._new_running()
                    running.start(partial(self._set_up, running, set_up))
                    self._running = running
        except BaseException:
            if running is not None:
                self._undo_start(running)
            raise
        return self

    def _begin_saving(self, path: Path) -> None:
        from gpuprof_nb._formats.destination import SessionDestination, rank_among_several

        kind = self._new_destination or SessionDestination
        self._destination = kind(path, rank_among_several(rank()), self._note_file)
        self._journal = self._destination.begin(self._sources)

    def _set_up(self, running: Running, front_end: Callable[[Running], None]) -> None:
        for note in self._file_notes:
            running.store.note(note)
        if self._journal is not None:
            running.keep_journal(self._journal)
        front_end(running)

    def _note_file(self, note: str) -> None:
        self._file_notes.append(note)
        self._tell(note)

    def _new_running(self) -> Running:
        asked = {**self._named, "drain_s": IN_FLIGHT_TIMEOUT_S}
        arguments = self._interval_ns, self._metrics, self._backends, asked, self._children
        if self._cluster is None:
            return JoinedRunning(*arguments)
        from gpuprof_nb._session.cluster import ClusterRunning

        check_client(self._cluster)
        return ClusterRunning(self._cluster, *arguments)

    def _undo_start(self, running: Running) -> None:
        with Held(), self._lock:
            if self._running is running:
                self._running = None
            running.release()
            if self._journal is not None:
                self._journal.discard()

    def stop(self) -> Profile:
        """Wait up to 5 s for commands in flight, undo every patch, and return the profile."""
        try:
            return self._stop(interrupted=False, error=sys.exception())  # it may be called from `finally`
        except KeyboardInterrupt:
            self._stop(interrupted=True)  # it may have come ahead of the hold
            raise

    @property
    def profile(self) -> Profile:
        """A consistent snapshot while running, from any thread; the final profile afterwards."""
        if (running := self._running) is not None:
            return _profile_of(running)
        if self._final is None:
            raise RuntimeError("this session has not started; use it in a `with` block, or call start()")
        return self._final

    def __enter__(self) -> Self:
        if self._running is not None or not is_in_marimo():
            return self.start()
        # marimo has no magics, so the block has the live view.
        from gpuprof_nb._views.live.output import Output

        output = self._output = Output()
        return self._start(
            lambda new: new.watch(output.follow(new.metrics, new.interval_ns)) if output.open_live() else None
        )

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            self._stop(isinstance(error, KeyboardInterrupt), error)
        except KeyboardInterrupt:
            self._stop(interrupted=True)  # it may have come ahead of the hold
            raise
        finally:
            output, self._output = self._output, None
            if output is not None and is_in_marimo():
                with own_time():
                    output.finish(None if self._final is None else self._final._recording)

    def _stop(self, interrupted: bool, error: BaseException | None = None) -> Profile:
        global _newest
        if (running := self._running) is not None:
            running.stop_clock()
        if running is not None and running.pid != os.getpid():
            self._running = None  # a forked child leaves the `with` block; the session is its parent's
            self._final = _profile_of(running)
        with Held(), own_time(), self._lock:
            if (running := self._running) is not None:
                try:
                    running.drain(INTERRUPTED_TIMEOUT_S if interrupted else IN_FLIGHT_TIMEOUT_S)
                finally:
                    try:
                        running.release()
                    finally:
                        from gpuprof_nb._api import history

                        self._explain(error)
                        self._final = _newest = _profile_of(running, self._holders)
                        self._running = self._holders = None
                        history.remember(self._final, running.origin)
                        self._save(self._final, has_failed=interrupted or _is_failure(error))
            return self.profile

    def _explain(self, error: BaseException | None) -> None:
        """After an out-of-memory error, see what holds the memory, while its traceback is there."""
        if error is not None and is_out_of_memory(error):
            try:
                from gpuprof_nb._holders.listing import holders

                self._holders = holders(error)
            except Exception as failure:  # such as one more MemoryError
                if self._running is not None:
                    self._running.store.note(f"What holds the memory could not be listed ({cause(failure)}).")

    def _save(self, profile: Profile, has_failed: bool) -> None:
        """The work is done and the profile is in memory, so a failure here must not fail the user's code."""
        if self._destination is None or self._journal is None:
            return
        recording, self._file_notes = profile._recording, []
        recording.about.update(self._destination.about(has_failed))
        outcome: Path | Exception
        try:
            outcome = self._destination.save(profile._for_file(self._sources))
            self._journal.discard()
        except (OSError, ValueError) as error:
            outcome = error
            recording.notes.append(encodable(_unsaved(error)))
        recording.notes[:0] = encodable(self._file_notes[::-1])
        self._report_save(outcome)


def import_for_result() -> None:
    """A script may stop during exit, when not every module can be imported. A cell leaves this to its end."""
    for module in ("_api.history", "_analysis.cluster.assemble", "_session.external_trace"):
        import_module(f"gpuprof_nb.{module}")


def _profile_of(running: Running, holders: list[Holder] | None = None) -> Profile:
    from gpuprof_nb._api.profile import Profile

    return Profile(replace(running.recording(), holders=holders))


def _is_failure(error: BaseException | None) -> bool:
    return error.code not in (None, 0) if isinstance(error, SystemExit) else error is not None


def _log(note: str) -> None:
    logging.getLogger("gpuprof_nb").warning("gpuprof: %s", note)


def _unsaved(error: Exception) -> str:
    return f"The profile was not saved ({error}). gp.last().save(path) can still write it."


def _warn_if_unsaved(outcome: Path | Exception) -> None:
    if isinstance(outcome, Exception):
        with suppress(RuntimeWarning):  # where warnings are errors
            warnings.warn(_unsaved(outcome), RuntimeWarning, stacklevel=5)


def last() -> Profile | None:
    """The profile that finished last, or None before the first."""
    return _newest


def devices() -> pd.DataFrame:
    """The devices that each back end can see, or its reason for seeing none."""
    from gpuprof_nb._model.tables import table_of_rows

    rows = []
    for name, backend in BACKENDS.items():
        try:
            found = backend.devices()
        except Exception as error:
            found = [Device(None, None, f"The {name} back end failed ({cause(error)}).")]
        rows += [(name, device, label, reason is None, reason) for device, label, reason in found]
    return table_of_rows("devices", rows)


def metrics() -> pd.DataFrame:
    """What `metrics=` and `--metrics` can name on this machine, with the groups that drivers offer."""
    from gpuprof_nb._model.tables import table_of_rows

    return table_of_rows("offered_metrics", offered_rows())
