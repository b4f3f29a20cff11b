"""Where a DataLoader's workers were as they made batches. They send just that, and get no lanes."""

import threading

import numpy as np

from gpuprof_nb._model.records import Frame, with_callers
from gpuprof_nb._store.batch import Codes
from gpuprof_nb._store.codec import decode, encode
from gpuprof_nb._store.store import Snapshot, Store

_LOOP, _FETCH = "_worker_loop", "fetch.py"
_RESTING = -1


class LoaderBatcher:
    """In a worker."""

    def __init__(self, origin_ns: int) -> None:
        self._origin_ns, self._rows_read = origin_ns, 0
        self._frames: Codes[Frame] = Codes()
        self._codes: dict[int, int] = {}
        self._sent: set[int] = set()

    def batch(self, snapshot: Snapshot) -> bytes:
        """Empty if there is no news."""
        table = snapshot.tables["host_samples"]
        if self._rows_read == table.size:
            return b""
        rows, self._rows_read = table.since(self._rows_read), table.size
        for stack in set(rows["stack"].tolist()) - self._codes.keys():
            self._codes[stack] = self._fetching(snapshot.frames, stack)
        stacks = np.array([self._codes[stack] for stack in rows["stack"].tolist()])
        if not (kept := (stacks != _RESTING) & (rows["thread"] == threading.main_thread().ident)).any():
            return b""
        codes = with_callers(self._frames.values, stacks[kept].tolist(), self._sent)
        samples = {"time_ns": rows["time_ns"][kept] + self._origin_ns, "stack": stacks[kept]}
        return encode({"frames": [(n, self._frames.values[n]) for n in codes]}, [("loader_samples", samples)])

    def _fetching(self, frames: list[Frame], stack: int | None) -> int:
        """The stack from the fetch of a batch inwards. Above that, a fork has the frames of its parent."""
        inner: list[Frame] = []
        while stack is not None and frames[stack].function != _LOOP:
            inner.append(frames[stack])
            stack = frames[stack].parent
        # In a spawned worker, a stack begins at the user's first frame, if it has one.
        if not inner or not (inner[-1].is_users if stack is None else inner[-1].file.endswith(_FETCH)):
            return _RESTING
        code = None
        for frame in reversed(inner):
            code = self._frames.code(frame._replace(parent=code))
        assert code is not None
        return code


class LoaderDecoder:
    """In the profile's process, for one worker."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._codes: dict[int, int] = {}

    def take(self, batch: bytes) -> None:
        facts, [(_, rows)] = decode(batch)
        for code, (parent, *fields) in facts["frames"]:
            self._codes[code] = self._store.frames.code(Frame(self._codes.get(parent), *fields))
        stacks = np.array([self._codes[code] for code in rows["stack"].tolist()], np.int64)
        self._store.add_loader_samples(rows | {"stack": stacks})
