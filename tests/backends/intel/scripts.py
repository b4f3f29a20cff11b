"""Helpers for the scripts that run over the stand-in driver, and for reading their profiles."""

import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import gpuprof_nb as gp
from gpuprof_nb._sampler.process import warm_process
from tests.helpers import eventually

MS = 1_000_000


@contextmanager
def recording(name, metrics="ComputeBasic", backends="intel", **options):
    """It is saved under this name, with its start on the host's clock as a counter."""
    with gp.Session(metrics=metrics, backends=backends, save=f"{name}.gpuprof", **options) as session:
        gp.counter("origin", session._running.store.origin_ns)
        yield session


def record(name, seconds=0.2, **options):
    with recording(name, **options) as session:
        time.sleep(seconds)
    return session.profile


def settle_in(session, metric, count=2):
    eventually(lambda: (session.profile.samples["metric"] == metric).sum() >= count)


def set_activity(active, stall):
    with Path("activity").open("a") as file:
        file.write(f"{time.perf_counter_ns()} {active} {stall}\n")


def refusal(**options):
    try:
        gp.Session(**options)
    except ValueError as error:
        return str(error)
    return "accepted"


def sampler_pid():
    return warm_process().pid


def has_loaded(library, process="self"):
    return library in Path(f"/proc/{process}/maps").read_text()


def opencl_kernels(label, *names):
    """For each name, a function that runs a kernel of some milliseconds to its end."""
    import pyopencl as cl

    from gpuprof_nb._backends.opencl import devices

    context = cl.Context([one for one in devices.all_devices() if devices.label(one) == label])
    queue, buffer = cl.CommandQueue(context), cl.Buffer(context, cl.mem_flags.READ_WRITE, 4)
    body = "(global uint *a, uint n) { uint x = a[0]; for (uint i = 0; i < n; i++) x = x * x + i; a[0] = x; }"
    program = cl.Program(context, "".join(f"kernel void {name}{body}" for name in names)).build()

    def runner(kernel):
        def run(rounds=5_000_000, _keeping=context):
            kernel(queue, (1,), None, buffer, np.uint32(rounds)).wait()

        return run

    return [runner(getattr(program, name)) for name in names]


def series(profile, metric, device=None):
    rows = profile.samples[profile.samples["metric"] == metric]
    rows = rows if device is None else rows[rows["device"] == device]
    return rows["time_ns"].to_numpy(), rows["value"].to_numpy()


def sampled(profile):
    """The metrics that have samples, by device."""
    rows = profile.metrics[profile.metrics["available"] & (profile.metrics["device"] != "user")]
    return {device: list(own) for device, own in rows.groupby("device")["metric"]}


def described(profile, metric):
    [row] = profile.metrics[profile.metrics["metric"] == metric].itertuples()
    return row


def clock_errors_ns(profile):
    """Each report's time, less the true one that the stand-in puts in a metric."""
    times, truth = series(profile, "HostTime")
    return times + series(profile, "origin")[1][0] - truth


def missing_reports(profile, period_ns=100_000):
    return int((np.round(np.diff(series(profile, "HostTime")[1]) / period_ns) - 1).sum())
