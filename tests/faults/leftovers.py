"""What a profile could leave behind in its process."""

import ctypes
import os
import signal
import sys
from contextlib import contextmanager, suppress

import psutil

from gpuprof_nb._capture.points import calls
from gpuprof_nb._capture.subprocesses import MARK
from gpuprof_nb._native import library
from gpuprof_nb._sampler import process
from gpuprof_nb._session import pipeline
from tests.helpers import eventually, our_threads


def patches():
    """Outside a profile, the OpenCL hooks must only pass calls on."""
    return ctypes.c_int64.in_dll(library(), "opencl_epoch").value % 2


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
        "patches": patches(),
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
        # Until the signal reaches a thread, that thread can still answer.
        eventually(lambda: all(psutil.Process(one.id).status() == "stopped" for one in sampler.threads()))
        yield
    finally:
        with suppress(psutil.NoSuchProcess):
            sampler.resume()
