"""What a profile could leave behind in its process."""

import os
import signal
import sys
from contextlib import contextmanager, suppress

import psutil
import pyopencl as cl
from pyopencl import _cl

from gpuprof_nb._capture.points import calls
from gpuprof_nb._capture.subprocesses import MARK
from gpuprof_nb._sampler import process
from gpuprof_nb._session import pipeline
from tests.helpers import our_threads

_PATCHED = (cl, _cl, cl.Event, cl.CommandQueue, cl.MemoryMap, cl.Kernel, cl.MemoryObject, cl.Program)


def wrappers():
    """The names in pyopencl that lead to our code."""
    found = []
    for owner in (*_PATCHED, _cl.PooledBuffer):
        for name, value in list(vars(owner).items()):
            function = value.fget if isinstance(value, property) else value
            if getattr(function, "__globals__", {}).get("__name__", "").startswith("gpuprof_nb"):
                found.append(name)
    return found


def helpers_of(owner, program=""):
    """The running helper processes that `owner` started, found by their supervisors' arguments."""
    found = []
    for one in psutil.process_iter():
        with suppress(psutil.Error):
            command = one.cmdline()
            if MARK in command and command[4] == str(owner) and program in " ".join(command):
                found += one.children()
    return found


def samplers_of(owner):
    return helpers_of(owner, "sampler.server")


def stray_samplers():
    """One may stay, warm for the next profile."""
    return [one.pid for one in samplers_of(os.getpid()) if one.pid != getattr(process._warm, "pid", 0)]


def leftovers(processes=True):
    found = {
        "threads": our_threads(),
        "patches": wrappers(),
        "import hooks": [hook for hook in sys.meta_path if type(hook).__module__.startswith("gpuprof_nb")],
        "processes": processes and stray_samplers(),
        "pipeline": pipeline.shared_pipeline().running or calls.inbox,
        "SIGINT": type(signal.getsignal(signal.SIGINT)).__module__.startswith("gpuprof_nb"),
    }
    return {kind: left for kind, left in found.items() if left}


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def suspended(pid):
    os.kill(pid, signal.SIGSTOP)
    sampler = psutil.Process(pid)
    try:
        yield
    finally:
        with suppress(psutil.NoSuchProcess):
            sampler.resume()
