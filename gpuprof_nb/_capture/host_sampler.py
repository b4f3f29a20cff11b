"""Samples of every Python thread's stack, which a thread in C takes. See `_native/core/sampler.c`."""

import ctypes
import threading
from threading import enumerate as every_thread  # a recorded child hides ours from the module's own

import numpy as np

from gpuprof_nb._capture.interpreter import is_readable
from gpuprof_nb._capture.stacks import Stacks
from gpuprof_nb._native import function, keys
from gpuprof_nb._store.batch import Catalog, Columns

PERIOD_NS = 5_000_000
MOST_FRAMES = 300_000  # a branching recursion has new ones in every sample
_REFUSED = (
    "The host's stacks were not sampled, so host time has no lines: the system does not let this process "
    "read its own memory. In a container, allow the process_vm_readv call."
)
_UNREADABLE = "The host's stacks were not sampled: this build of Python cannot be read from C."
_FULL = (
    f"The host's stacks have over {MOST_FRAMES:,} distinct frames. Later samples with new ones are left out."
)
_KERNELS_MODULES = ("ipykernel.", "IPython.", "zmq.utils.garbage", "_pydev", "pydevd", "debugpy.")


def _only_serves(thread: threading.Thread) -> bool:
    """The profiler's own threads, and those that carry a kernel's messages."""
    name, kind = thread.name, type(thread)
    if name.startswith("gpuprof-") or name == "IOPub" or name.endswith("(_watch_pipe_fd)"):
        return True
    return kind.__module__.startswith(_KERNELS_MODULES) and kind.__name__ != "SubshellThread"


class HostSampler:
    """One runs in a process, for all of its sessions."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._key_of = catalog, keys("core_sampled_frames")
        self._threads: list[threading.Thread] = []
        self._size = ctypes.c_size_t()
        self._take = function("core_sampler_take", ctypes.c_void_p, ctypes.c_void_p, is_quick=True)
        self.period_ns: int | None = None  # once it runs
        self.notes: list[str] = []

    def start(self) -> None:
        start = function("core_sampler_start", ctypes.c_bool, ctypes.c_int64, ctypes.c_size_t, is_quick=True)
        self._stacks, self.period_ns, self.notes = Stacks(self._catalog.frames, self._key_of), None, []
        self._follow_threads()
        if not is_readable():
            self.notes = [_UNREADABLE]
        elif start(PERIOD_NS, MOST_FRAMES):
            self.period_ns = PERIOD_NS
        else:
            self.notes = [_REFUSED]

    def stop(self) -> None:
        function("core_sampler_stop", None)()

    def make_room(self) -> None:
        """A session that begins inside a long one must not find the tree of frames full."""
        if self._key_of(MOST_FRAMES // 2):
            self.stop()
            self.start()

    def poll(self) -> Columns | None:
        """The new rows of `host_samples`."""
        newly_skipped = self._follow_threads()
        if self._key_of(MOST_FRAMES):
            self.notes = [_FULL]
        if not (address := self._take(ctypes.byref(self._size))) or not self._size.value:
            return None
        rows = np.frombuffer(ctypes.string_at(address, self._size.value), np.int64).reshape(-1, 3)
        times, threads, numbers = (rows[~np.isin(rows[:, 1], newly_skipped)] if newly_skipped else rows).T
        listed = numbers.tolist()
        codes = {number: self._stacks[number].stack for number in set(listed)}
        stacks = np.array([-1 if (code := codes[number]) is None else code for number in listed], np.int64)
        return {"time_ns": times[stacks >= 0], "thread": threads[stacks >= 0], "stack": stacks[stacks >= 0]}

    def _follow_threads(self) -> list[int]:
        """Tells the C code which threads to leave out. It gives those, if they have changed."""
        if (threads := every_thread()) == self._threads:
            return []
        started = [thread for thread in threads if thread.ident is not None]
        self._threads = started
        self._catalog.threads |= {one.native_id: one.ident for one in started if one.native_id and one.ident}
        skipped = [thread.ident for thread in started if thread.ident and _only_serves(thread)]
        skip = function("core_sampler_skip", None, ctypes.c_void_p, ctypes.c_size_t, is_quick=True)
        skip((ctypes.c_int64 * len(skipped))(*skipped), len(skipped))
        return skipped
