"""Plays a recording through the stand-ins and the live tracer, on a clock that only the recording moves."""

import ctypes
import json
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import groupby, starmap
from pathlib import Path

from gpuprof_nb import Profile
from gpuprof_nb._analysis.assemble import assemble
from gpuprof_nb._backends.nvidia.recorder import Recorder
from gpuprof_nb._backends.nvidia.subscription import Subscription
from gpuprof_nb._model.run import Run
from gpuprof_nb._store.batch import Catalog
from gpuprof_nb._store.store import Store

ORIGIN_NS, READ_EVERY_NS = 10**15, 20_000_000
ENTER, WORK, EXIT, READ = range(4)


class Replay:
    def __init__(self, calls, work):
        self._first_ns = min(one.start for one in (*calls, *work)) - 1000
        self._calls, self._work, self._device = calls, work, work[0].device
        self._driver, self._clock = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL(None)
        self._driver.cuInit(0)
        self._driver.stand_in_replay_stream.restype = ctypes.c_void_p
        self._stream = cache(lambda own: own and self._driver.stand_in_replay_stream(self._device, own))
        self._set_time(self._first_ns)
        catalog, self._subscription = Catalog(), Subscription()
        self._store, self._recorder = Store(catalog), Recorder(self._subscription, catalog)
        self._ids = {self._subscription.cupti.function_name(number): number for number in range(2048)}
        self.threads = {}  # the recording's, by ours

    def _set_time(self, time_ns):
        self._clock.stand_in_set_time(ctypes.c_int64(self._ours(time_ns)))

    def _ours(self, time_ns):
        return time_ns - self._first_ns + ORIGIN_NS

    def _events(self):
        """A time, an order within it, a step, a thread, and what it is about."""
        callers = {call.correlation: call for call in self._calls}
        for call in self._calls:
            yield call.start, call.correlation, ENTER, call.thread, call
            yield call.end, call.correlation, EXIT, call.thread, call
        for one in self._work:
            call = callers.get(one.correlation)
            yield call.start if call else one.start, one.correlation, WORK, call and call.thread, one

    def _step(self, time_ns, _, step, thread, one):
        self._set_time(time_ns)
        self.threads[threading.get_ident()] = thread
        if step == READ:
            batch = self._recorder.read(forced=one)
            self._store.add_batch("nvidia", batch, batch.columns())
        elif step == WORK:
            fields = one._replace(start=self._ours(one.start), end=self._ours(one.end))[1:-1]
            self._driver.stand_in_replay_work((ctypes.c_int64 * 17)(*fields, *one.sizes), one.name.encode())
        else:
            handles = [self._stream(one.stream), one.event]
            handles = handles[::-1] if one.function.startswith("cuEvent") else handles
            call = self._ids[one.function], step == EXIT, one.correlation, self._device
            self._driver.stand_in_replay_call(*call, (ctypes.c_void_p * 4)(*handles))

    def run(self):
        events = list(self._events())
        last_ns = max(one.end for one in (*self._calls, *self._work)) + 1000
        # Nothing new happens in a long pause, once the tracer's patience has run out.
        ticks = {event[0] // READ_EVERY_NS + later for event in events for later in range(1, 30)}
        events += [
            (tick * READ_EVERY_NS, 0, READ, None, False) for tick in ticks if tick * READ_EVERY_NS < last_ns
        ]
        events = [*sorted(events, key=lambda event: event[:3]), (last_ns, 0, READ, None, True)]
        self._store.open()
        self._subscription.open()
        runner = cache(lambda thread: ThreadPoolExecutor(1))
        for thread, own in groupby(events, lambda event: event[3]):
            runner(thread).submit(list, starmap(self._step, own)).result()
        self._clock.stand_in_set_time(ctypes.c_int64(0))
        return Profile(
            assemble(self._store.snapshot(), Run(READ_EVERY_NS, last_ns - self._first_ns, [], {}, {}))
        )


if __name__ == "__main__":
    replay = Replay(*pickle.loads(Path(sys.argv[1]).read_bytes()))
    replay.run().save(sys.argv[2])
    print(json.dumps(list(replay.threads.items())))
