"""Noticing the work of child processes that are not recorded, so that it is not taken for idle time."""

import os
import re
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from gpuprof_nb._backends.host.descendants import Descendants, descendants_of
from gpuprof_nb._backends.host.processes import GONE, parent_and_usage
from gpuprof_nb._model.units import format_duration
from gpuprof_nb._processes.children.folder import RECORDING

# Work is CPU time beyond this share of a core, which an idle Dask worker's heartbeat stays below.
_IDLE_SHARE = 0.1
_LEAST_WORK_NS, _LEAST_EACH_NS = 100_000_000, 30_000_000
_MAPS_PERIOD_NS = 10**9
_MOST_NAMED = 3
# Runtimes and frameworks start these to build kernels, or to ask about a device. They launch nothing.
_TOOLS = re.compile(
    r"(.*-)?(ld(\.\w+)?|lld|as|cc|c\+\+|gcc|g\+\+|clang(\+\+)?|cc1(plus)?|collect2|lto1|smi)(-[\d.]+)?"
    r"|nvcc|cicc|cudafe\+\+|ptxas|hipcc|ocloc|ninja|ldconfig"
)
_LOADER = "pt_data_worker"  # as PyTorch names a DataLoader's workers
_JOBLIB = "joblib.externals.loky"
_GPU = re.compile(rb"/dev/(nvidia-uvm|kfd|dri/)")
_OPENCL = re.compile(rb"/libOpenCL")
_EARLIER_LOADER = (
    "A DataLoader's workers were started before the profile, so it is unknown where their time went. "
    "Make the DataLoader inside the profile."
)


def is_python(process: psutil.Process) -> bool:
    program = Path(process.exe())
    return "python" in program.name.lower() or program == Path(sys.executable).resolve()


def _has_children() -> bool:
    """Quick, and it reaps none."""
    try:
        if sys.platform == "linux":
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


@dataclass
class _Child:
    is_earlier: bool
    seen_ns: int
    cpu_ns: int = 0  # at the last look
    name: str = ""
    is_python: bool = False
    is_joblibs: bool = False
    used_ns: int = 0
    level_ns: int = 0  # what it has used lately, less what an idle process might
    work_ns: int = 0  # the highest level
    device: re.Pattern[bytes] | None = None  # what gave its use of a device away
    maps_due_ns: int = 0
    state: str | None = None  # as `Inbox.state_of` gives it


class Unrecorded:
    """One thread calls `look`. Any may read `notes` and `missing`."""

    def __init__(self, state_of: Callable[[int], str | None], is_on: bool, counts_earlier: bool) -> None:
        self._state_of, self._is_on = state_of, is_on
        self._descendants: Descendants | None = None
        self._children: dict[int, _Child] = {}
        self._ended: list[_Child] = []
        self._looked_ns = time.perf_counter_ns()
        self.notes: list[str] = []
        self.missing: list[str] = []
        self._ignored: set[int] = set()
        for pid in self._pids():
            self.watch(pid, is_earlier=True) if counts_earlier else self.ignore(pid)

    def ignore(self, pid: int) -> None:
        self._ignored.add(pid)
        self._children.pop(pid, None)

    def watch(self, pid: int, is_earlier: bool = False) -> None:
        """From now on."""
        self._ignored.discard(pid)
        with suppress(*GONE):
            self._children[pid] = _Child(is_earlier, time.perf_counter_ns(), parent_and_usage(pid)[1].own[0])

    def _pids(self) -> list[int]:
        if not self._is_on or not _has_children():
            self._descendants = None
            return []
        self._descendants = self._descendants or descendants_of(os.getpid())
        self._descendants.refresh()
        return self._descendants.pids

    def look(self) -> None:
        pids, now_ns = self._pids(), time.perf_counter_ns()
        for pid in pids.copy():
            try:
                if pid not in self._ignored:
                    self._look_at(pid, self._children.setdefault(pid, _Child(False, self._looked_ns)), now_ns)
            except GONE:
                pids.remove(pid)
        self._looked_ns = now_ns
        for pid, child in list(self._children.items()):
            if child.work_ns or child.device:
                child.state = self._state_of(pid)
            if pid not in pids and self._counts(self._children.pop(pid)):
                self._ended.append(child)
        self._judge([*self._ended, *filter(self._counts, self._children.values())])

    def _look_at(self, pid: int, child: _Child, now_ns: int) -> None:
        cpu_ns = parent_and_usage(pid)[1].own[0]
        used_ns, child.cpu_ns = cpu_ns - child.cpu_ns, cpu_ns
        allowed_ns, child.seen_ns = round(_IDLE_SHARE * (now_ns - child.seen_ns)), now_ns
        if used_ns > 0:
            process = psutil.Process(pid)
            if process.status() == psutil.STATUS_RUNNING:  # on busy cores, it may get no more than that share
                allowed_ns = 0
            child.name, child.used_ns = process.name(), child.used_ns + used_ns
            with suppress(*GONE):
                if process.exe():  # one that is ending has none
                    child.is_python = is_python(process)
                if now_ns >= child.maps_due_ns and child.device is None:
                    child.maps_due_ns = now_ns + _MAPS_PERIOD_NS
                    child.is_joblibs = any(word.startswith(_JOBLIB) for word in process.cmdline())
                    maps = Path(f"/proc/{pid}/maps").read_bytes()
                    child.device = next((sign for sign in (_GPU, _OPENCL) if sign.search(maps)), None)
        child.level_ns = max(0, child.level_ns + used_ns - allowed_ns)
        child.work_ns = max(child.work_ns, child.level_ns)

    @staticmethod
    def _counts(child: _Child) -> bool:
        if _TOOLS.fullmatch(child.name):
            return False
        if child.state == RECORDING and child.is_python:  # it speaks for itself
            return False
        if child.state == "" and child.is_python:  # it is followed, but may use a library unknown to us
            return child.device is not None and child.work_ns >= _LEAST_WORK_NS
        return child.work_ns >= _LEAST_EACH_NS or (child.device is _GPU and child.work_ns > 0)

    def _judge(self, children: list[_Child]) -> None:
        notes = [_EARLIER_LOADER] * any(child.name == _LOADER and child.is_earlier for child in children)
        children = [child for child in children if child.name != _LOADER]
        has_gpu = any(child.device is _GPU for child in children)
        if not has_gpu and sum(child.work_ns for child in children) < _LEAST_WORK_NS:
            self.notes, self.missing = notes, []
            return
        groups: dict[str, list[_Child]] = {}
        for child in children:
            groups.setdefault(_reason(child), []).append(child)
        self.notes = notes + [_sentence(group, reason) for reason, group in groups.items()]
        self.missing = ["some child processes were not recorded"]


def _reason(child: _Child) -> str:
    if child.is_earlier and child.is_joblibs:
        return (
            "joblib has reused its workers from before the profile. "
            f"To get new ones, first call {_JOBLIB}.get_reusable_executor(reuse=True).shutdown()."
        )
    if child.is_earlier:
        return "Only processes that start during the profile are recorded, so start a pool inside it."
    if not child.is_python:
        return "Only Python programs are recorded."
    if child.state is None:
        return "A child needs this package, the profile's environment variables, and none of -I, -E and -S."
    if child.state:
        return f"Recording failed there ({child.state})."
    return "A child is recorded only once it imports a device library that the profiler knows."


def _sentence(children: list[_Child], reason: str) -> str:
    names = list(dict.fromkeys(child.name for child in children))
    listed = ", ".join([*names[:_MOST_NAMED], *["…"] * (len(names) > _MOST_NAMED)])
    count = "1 child process" if len(children) == 1 else f"{len(children):,} child processes"
    used = f"at least {format_duration(sum(child.used_ns for child in children))} of CPU time"
    used += " and a GPU" * any(child.device is _GPU for child in children)
    return f"{count} ({listed}) used {used}, and that work is not recorded. {reason}"
