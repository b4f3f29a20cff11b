"""For the scripts that run over the stand-in for HIP. Like a library's, its lines are not the user's."""

import ctypes

from hip import hip

import gpuprof_nb as gp
from gpuprof_nb._backends.amd.workload import checked as ok
from gpuprof_nb._capture import callsite

callsite.not_the_users.add(__file__)

MS = 1_000_000
TO_DEVICE, TO_HOST, ON_DEVICE = map(hip.hipMemcpyKind, (1, 2, 3))
GLOBAL = hip.hipStreamCaptureMode.hipStreamCaptureModeGlobal
stand_in = ctypes.CDLL("libamdhip64.so")


def session():
    return gp.Session(backends="amd", metrics="device.busy,device.buffer_bytes")


def function(name):
    return ok(hip.hipModuleGetFunction(1, name.encode()))


def new_stream(blocking=False):
    return ok(hip.hipStreamCreateWithFlags(0 if blocking else hip.hipStreamNonBlocking))


def lasting(nanoseconds):
    return (ctypes.c_uint64(nanoseconds),)


def launch(name, nanoseconds, stream=None):
    return hip.hipModuleLaunchKernel(function(name), 1, 1, 1, 64, 1, 1, 0, stream, None, lasting(nanoseconds))


def count(what):
    return ctypes.c_longlong.in_dll(stand_in, f"stand_in_{what}").value


def true_times():
    """The start and end of each piece of work, on the host's clock."""
    return [
        tuple(run) for run in (ctypes.c_longlong * 2 * count("runs")).in_dll(stand_in, "stand_in_run_times")
    ]
