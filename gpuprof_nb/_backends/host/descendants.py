"""Keeping track of the processes below the user's, less our own helpers."""

import os
import threading
import time
import weakref
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress

import psutil

from gpuprof_nb._backends.host.processes import GONE, LINUX, stat_fields
from gpuprof_nb._capture.subprocesses import MARK

# Looking for processes may take a twentieth of the time, however many the machine has or starts.
_REST_PER_SEARCH = 20
_SAVED_REST_S = 0.04
_FRESH_S = 0.002
_MOST_NEW_IDS = 1000  # beyond this, listing all processes is likely to be quicker
_BIRTH_S = 0.05  # a process has its id a moment before it is in /proc
_PARENT, _EXIT_SIGNAL = 1, 35


def _is_helper(pid: int) -> bool:
    try:
        return MARK in psutil.Process(pid).cmdline()
    except GONE:
        return False


class Descendants:
    """This one lists all the machine's processes each time, which works on any system."""

    def __init__(self, root: int) -> None:
        self.root = root
        self.pids: list[int] = []  # each after its parent
        self._rested_at = self._searched_at = 0.0

    def refresh(self) -> bool:
        """Whether `pids` is now up to date."""
        if self._is_current():
            return True
        if (now := time.perf_counter()) < self._rested_at:
            return False
        began = time.thread_time()
        self._search()
        rest_s = _REST_PER_SEARCH * (time.thread_time() - began)
        self._rested_at = max(self._rested_at, now - _SAVED_REST_S) + rest_s
        self._searched_at = time.perf_counter()
        return True

    def _is_current(self) -> bool:
        return time.perf_counter() < self._searched_at + _FRESH_S

    def _search(self) -> None:
        parents = {}
        for child in psutil.Process(self.root).children(recursive=True):
            with suppress(*GONE):
                parents[child.pid] = child.ppid()
        self.pids = [pid for pid in self.pids if pid in parents]
        self._adopt(parents)

    def _adopt(self, parents: Mapping[int, int]) -> None:
        children, known = defaultdict(list), set(self.pids)
        for pid, parent in parents.items():
            if pid not in known and pid != self.root:
                children[parent].append(pid)
        family = [self.root, *self.pids]
        for parent in family:  # it grows
            family += [pid for pid in children.pop(parent, ()) if not _is_helper(pid)]
        self.pids = family[1:]


class LinuxDescendants(Descendants):
    """Linux gives ids out in order and tells the newest, so only the new ones need a look.

    Whoever reads the processes takes those that have ended out of `pids`.
    """

    def __init__(self, root: int) -> None:
        super().__init__(root)
        self._load = os.open("/proc/loadavg", os.O_RDONLY)
        weakref.finalize(self, os.close, self._load)
        self._unborn: dict[int, float] = {}  # with the time of the last look
        # Some sandboxes make that file up.
        (thread := threading.Thread()).start()
        thread.join()
        self._seen = self._newest()
        self._tells_newest = self._seen >= (thread.native_id or 0)
        self._look_at(psutil.pids())

    def _newest(self) -> int:
        return int(os.pread(self._load, 128, 0).split()[-1])

    def _is_current(self) -> bool:
        return (
            self._newest() == self._seen and not self._unborn if self._tells_newest else super()._is_current()
        )

    def _search(self) -> None:
        seen, self._seen, now = self._seen, self._newest(), time.perf_counter()
        if self._tells_newest and 0 <= self._seen - seen <= _MOST_NEW_IDS:
            due = self._unborn | dict.fromkeys(range(seen + 1, self._seen + 1), now + _BIRTH_S)
            self._unborn = {pid: due[pid] for pid in self._look_at(due) if now < due[pid]}
        else:
            self._unborn = {}
            self._look_at(psutil.pids())

    def _look_at(self, pids: Iterable[int]) -> list[int]:
        """Returns those that are not there."""
        parents, absent = {}, []
        for pid in pids:
            try:
                fields = stat_fields(pid)
            except OSError:
                absent.append(pid)
                continue
            # A thread has no exit signal, and nor has the clone that starts our helpers.
            if int(fields[_EXIT_SIGNAL]) > 0:
                parents[pid] = int(fields[_PARENT])
        self._adopt(parents)
        return absent


def descendants_of(root: int) -> Descendants:
    return LinuxDescendants(root) if LINUX else Descendants(root)
