"""The format's versions, and how each differs from the one before.

One number covers files, journals and the batches between processes. It says how to read them, and nothing
about what a profile holds. To change a format, add an entry here and keep a fixture of the new version.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

Unpack = Callable[[bytes | memoryview], dict[str, np.ndarray]]


class Migration(NamedTuple):
    # Names of tables, and of columns as `table.column`. In earlier data they are empty, or NA.
    added: tuple[str, ...] = ()
    earlier_unpack: Unpack | None = None  # where the coding of a journal's rows has changed


def _unpack_steps(packed: bytes | memoryview) -> dict[str, np.ndarray]:
    """An Arrow file, whose int64 columns hold the step from the row before."""
    batch = pa.ipc.open_file(pa.py_buffer(packed)).get_batch(0)
    batch.validate()
    columns = {name: batch[name].to_numpy() for name in batch.schema.names}
    return {name: np.cumsum(own) if own.dtype == np.int64 else own for name, own in columns.items()}


MIGRATIONS = {
    2: Migration(added=("workers", "tasks", "task_keys")),
    3: Migration(
        added=(
            *("stacks", "host_samples", "commands.stack", "waits.stack", "compilations.stack"),
            "spans",
            *("slow_launches", "overheads"),
            *("allocations.stack", "allocations.thread", "allocations.kind"),
            "loader_samples",
            *("commands.registers", "commands.shared_bytes"),
            *("commands.architecture", "commands.multiprocessors"),
        ),
        earlier_unpack=_unpack_steps,
    ),
}
FORMAT_VERSION = max(MIGRATIONS)


def added_since(version: int) -> set[str]:
    return {name for later, one in MIGRATIONS.items() if later > version for name in one.added}


def earlier_unpack(version: int) -> Unpack | None:
    ways = (one.earlier_unpack for later, one in MIGRATIONS.items() if later > version)
    return next(filter(None, ways), None)


def check_readable(version: int) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"it has format version {version}, which is newer than this release reads "
            f"(up to {FORMAT_VERSION}); upgrade gpuprof_nb"
        )
