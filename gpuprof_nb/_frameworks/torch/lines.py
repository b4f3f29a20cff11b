"""Sampling which of the user's lines each thread is on, for a profiler that does not record that."""

import sys
import threading
import time
from bisect import bisect_right

from gpuprof_nb._capture.callsite import Place, user_place
from gpuprof_nb._model.records import Site

PERIOD_MS = 5


class LineSampler:
    def __init__(self) -> None:
        self._main = threading.get_ident()
        self._changes: dict[int, tuple[list[int], list[Place]]] = {}  # by thread: since when, and where
        self._aliases: dict[int, int] = {}
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="gpuprof-lines", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()

    def caller_at(self, recorded_thread: int, time_ns: int) -> Site:
        """A library's own thread gets the line that the session's thread was on."""
        thread = self._aliases.get(recorded_thread, recorded_thread)
        for lender in (thread, self._main):
            times, places = self._changes.get(lender, ([], []))
            if (row := bisect_right(times, time_ns) - 1) >= 0 and places[row][0] is not None:
                return Site(thread, *places[row], regions_of=lender)
        return Site(thread, None, None, regions_of=thread)

    def _run(self) -> None:
        previous_ns = 0
        while True:
            now_ns = time.perf_counter_ns()
            self._sample(previous_ns and (previous_ns + now_ns) // 2)
            previous_ns = now_ns
            if self._stopping.wait(PERIOD_MS / 1000):
                return

    def _sample(self, since_ns: int) -> None:
        for thread, frame in sys._current_frames().items():
            if thread not in self._changes:
                self._learn(thread)
            times, places = self._changes[thread]
            if [place := user_place(frame)] != places[-1:]:
                times.append(since_ns)
                places.append(place)

    def _learn(self, thread: int) -> None:
        """Kineto gives the system's id of a thread, or else the low half of Python's, perhaps signed."""
        self._changes[thread] = [], []
        low = thread & 0xFFFFFFFF
        native = [one.native_id for one in threading.enumerate() if one.ident == thread and one.native_id]
        self._aliases |= dict.fromkeys((low, low - 2**32, 2**32 - low, *native), thread)
