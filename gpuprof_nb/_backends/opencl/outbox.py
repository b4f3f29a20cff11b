"""The hooks' way into the ring. Plain launches gather here, and go in as one record.

In a tight loop, most of a launch's cost is cache misses on its event: by the time the consumer reads and
frees it, thousands of newer ones have pushed it out. So the launching thread reads the timestamps of
launches that have just finished, a few hundred at a time.
"""

import threading
from typing import Any

from gpuprof_nb._backends.opencl.fast_path import Log
from gpuprof_nb._backends.opencl.native import COMPLETE, STATUS, Native
from gpuprof_nb._backends.opencl.recorder import LAUNCH_FIELDS, Recorder
from gpuprof_nb._backends.opencl.stamps import logged_if_complete
from gpuprof_nb._capture.ring import ConsumerRing
from gpuprof_nb._store.batch import Record

_STEP = 192 * LAUNCH_FIELDS
_LIKELY_RUNNING = 32 * LAUNCH_FIELDS


class Outbox:
    def __init__(self, ring: ConsumerRing[Record], recorder: Recorder) -> None:
        self._ring = ring
        self._recorder = recorder
        self._lock = threading.RLock()
        self.log: Log | None = None  # where there is one, `launches` stays empty
        self.launches: list[Any] = []  # flat, since a tuple for each would stir the garbage collector
        self.add_later = ring.add_later  # for finalisers
        self.settle_at = _STEP

    def add(self, record: Record) -> None:
        self.hand_over()
        self._ring.add(record)

    def hand_over(self) -> None:
        """Put every launch so far into the ring."""
        with self._lock:
            if self.log is not None:
                self.log.hand_over()
            elif launches := self.launches[:]:
                del self.launches[: len(launches)]
                self._ring.add_later((self._recorder.on_launches, launches))
                self.settle_at = _STEP

    def settle(self) -> None:
        """Put the older launches into the ring with their timestamps, if they have finished."""
        with self._lock:
            count = len(self.launches) - _LIKELY_RUNNING
            while count > 0 and Native.event_info(self.launches[count - LAUNCH_FIELDS], STATUS) > COMPLETE:
                count = count // (2 * LAUNCH_FIELDS) * LAUNCH_FIELDS
            if count > 0:
                launches = self.launches[:count]
                del self.launches[:count]
                record: Record = (self._recorder.on_launches, launches)
                try:
                    fields = (launches[field::LAUNCH_FIELDS] for field in range(LAUNCH_FIELDS))
                    if (logged := logged_if_complete(*fields)) is not None:
                        record = (self._recorder.on_logged, logged.tobytes())
                finally:
                    self._ring.add_later(record)
            self.settle_at = len(self.launches) + _STEP

    def discard(self) -> None:
        self.launches.clear()
        if self.log is not None:
            self.log.close()
