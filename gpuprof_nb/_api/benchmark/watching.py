"""The sessions of a benchmark. They are no part of the user's history, and show nothing."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from gpuprof_nb._api.session import IN_FLIGHT_TIMEOUT_S, import_for_result
from gpuprof_nb._capture.interrupts import Held
from gpuprof_nb._model.metrics import CLOCK, THROTTLES
from gpuprof_nb._session.choosing import polled_backends
from gpuprof_nb._session.registry import select_backends
from gpuprof_nb._session.running import INTERRUPTED_TIMEOUT_S, Running, own_time

_INTERVAL_NS = 20_000_000
_CLOCKS = [CLOCK, *THROTTLES]


def of_commands() -> Running:
    """Without a framework's steps and operators, which take time to record and are not asked for."""
    backends = [replace(one, tracer=None) if one.name == "torch" else one for one in select_backends(None)]
    return Running(_INTERVAL_NS, [], backends)


def of_clocks() -> Running | None:
    """It traces nothing. None where no device tells its clock."""
    backends = [replace(one, tracer=None) for one in polled_backends(_CLOCKS, select_backends(None))]
    return Running(_INTERVAL_NS, _CLOCKS, backends) if backends else None


@contextmanager
def started(running: Running) -> Iterator[None]:
    import_for_result()
    try:
        with Held(), own_time():
            running.start()
        try:
            yield
        finally:
            with Held(), own_time():
                running.drain(INTERRUPTED_TIMEOUT_S if sys.exception() else IN_FLIGHT_TIMEOUT_S)
    finally:
        with Held(), own_time():
            running.release()
