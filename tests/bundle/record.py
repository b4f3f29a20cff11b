"""Saves what each device gives for the check's known work, to be kept as fixtures."""

import json
import pkgutil
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from unittest.mock import patch

import gpuprof_nb as gp
from gpuprof_nb._backends.nvidia.collector import NativeCollector
from gpuprof_nb._session.registry import BACKENDS


def keeping(method, reads):
    """CUPTI's rows as they came, before any of our corrections."""

    def take(collector):
        rows = method(collector)
        named = [dict(zip(rows.dtype.names, row, strict=True)) for row in rows.tolist()]
        for row in named:
            if row.get("shape"):
                shape = collector.shape(row["shape"])
                row["shape"] = shape._asdict() | {"name": shape.name.decode(errors="replace")}
        reads.extend([{method.__name__: named}] if named else [])
        return rows

    return take


def record(backend, device, path):
    reads = []
    with ExitStack() as held:
        for name in ("take_calls", "take_work"):
            held.enter_context(
                patch.object(NativeCollector, name, keeping(getattr(NativeCollector, name), reads))
            )
        run = held.enter_context(pkgutil.resolve_name(backend.workload)(device))
        with gp.Session(metrics="all", backends=device if backend.limited_to else backend.name) as session:
            run()
    session.profile.save(f"{path}.gpuprof")
    if reads:
        Path(f"{path}.cupti.json").write_text(json.dumps(reads))
    print(f"{device}: {len(session.profile.commands)} commands, {len(session.profile.samples)} samples")


def main(folder):
    for backend in BACKENDS.values():
        with suppress(StopIteration):  # one device of each kind is enough
            device = next(one.device for one in backend.devices() if one.reason is None)
            if backend.workload and backend.name != "host":
                record(backend, device, Path(folder, backend.name))


if __name__ == "__main__":
    main(sys.argv[1])
