"""`gpuprof check`: known work on each device, as a table for a bug report."""

import argparse
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING

from gpuprof_nb._backends.protocols import Backend, Device, explain
from gpuprof_nb._formats.paths import without_folders
from gpuprof_nb._frontends.cli.messages import errors_on_one_line, show
from gpuprof_nb._model.names import printable
from gpuprof_nb._session.registry import BACKENDS, select_backends

if TYPE_CHECKING:
    from gpuprof_nb._frontends.cli.comparisons import Row


def check(arguments: argparse.Namespace) -> None:
    with errors_on_one_line(2):
        backends = (
            list(BACKENDS.values()) if arguments.backends is None else select_backends(arguments.backends)
        )
        from gpuprof_nb._capture.versions import versions
        from gpuprof_nb._frontends.cli.comparisons import FAIL

        if arguments.backends is not None and BACKENDS["torch"] in backends:
            with suppress(ImportError):
                import_module("torch")
        show(", ".join(f"{name} {version}" for name, version in versions().items()))
        failures = 0
        for backend in backends:
            for device in _devices(backend):
                # As each is done, so that a driver's crash leaves the rest.
                show("\n" + printable(" · ".join(filter(None, (backend.name, *device[:2])))))
                rows = list(_rows(backend, device))
                show("\n".join(map(_line, rows)))
                failures += sum(row.verdict == FAIL for row in rows)
        show(f"\n{failures or 'No'} comparison{'s' * (failures > 1)} failed.")
    if failures:
        sys.exit(1)


def _devices(backend: Backend) -> list[Device]:
    try:
        return backend.devices()
    except Exception as error:
        return [Device(None, None, f"Listing its devices failed: {explain(error)}")]


def _rows(backend: Backend, device: Device) -> Iterator["Row"]:
    from gpuprof_nb._api.session import Session
    from gpuprof_nb._frontends.cli.comparisons import ABSENT, FAIL, Row, compared

    if device.reason is not None or backend.workload is None:
        yield Row(ABSENT, device.reason or "This back end has no known work to run.")
        return
    try:
        with (
            pkgutil.resolve_name(backend.workload)(device.device) as run,
            Session(metrics="all", backends=device.device if backend.limited_to else backend.name) as session,
        ):
            truth = run()
            is_traced = session._running is not None and session._running.sees_commands()
    except Exception as error:
        yield Row(FAIL, f"The work could not run: {explain(error)}")
    else:
        yield from compared(truth, session.profile, device.device, is_traced)


def _line(row: "Row") -> str:
    figures = row.detail and f"{'':{max(0, 36 - len(row.what))}} {row.detail}"
    return printable(without_folders(f"  {row.verdict:7}{row.what}{figures}"))  # people post it
