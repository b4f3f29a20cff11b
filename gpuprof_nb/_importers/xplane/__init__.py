"""XPlane files, which the profilers of JAX and TensorFlow write."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gpuprof_nb._importers.progress import progress
from gpuprof_nb._importers.text import Fault
from gpuprof_nb._importers.trace import LARGEST, Trace
from gpuprof_nb._importers.xplane import devices, host
from gpuprof_nb._importers.xplane.messages import Event, Plane, decoded, parse
from gpuprof_nb._model.metrics import MEMORY
from gpuprof_nb._model.records import MISSING

_VERSIONS = ("jax_version", "jaxlib_version")
_WANTED = frozenset(
    (*devices.STATS, *devices.DETAILS, *devices.NOT_WORK, *host.STATS, *_VERSIONS, "profile_start_time")
)
_CURES = {
    "work": "On a CPU, XLA's operations are in `spans`. On a GPU, see the profiler's warnings about CUPTI.",
    "calls": "Profile with host_tracer_level=2, which is the default.",
    "memory": "XLA records it only for its default allocator, with host_tracer_level=2.",
    "syncs": "XLA's profiler does not record them.",
    "bytes": "A newer JAX or TensorFlow may record them.",
}


def read_xplane(path: Path, trace: Trace) -> None:
    space = parse(path)
    planes = [Plane(plane, _WANTED) for plane in space.planes]
    if not any(plane.name.startswith("/") for plane in planes):
        raise Fault("it has no plane of a host or a device; profile again")
    trace.recorder, trace.backend, trace.cures = "XLA's profiler", "xla", _CURES
    trace.overflowed = any(b"dropped" in warning for warning in space.warnings)
    trace.metrics[MEMORY.name] = MEMORY._replace(
        description="Memory that XLA's allocator has handed out, peak"
    )
    for plane in planes:
        if type(start_ns := plane.stats.get("profile_start_time")) is int and 0 < start_ns < LARGEST:
            trace.base_ns = start_ns
        trace.versions |= {
            key.removesuffix("_version"): str(plane.stats[key]) for key in _VERSIONS if key in plane.stats
        }
    with progress(sum(len(line.events) for plane in planes for line in plane.lines), " events") as reach:
        done = 0

        def events(plane: Plane, line: Any) -> Iterator[Event]:
            nonlocal done
            for event in plane.events(line):
                if (done := done + 1) % 4096 == 0:
                    reach(done)
                yield event

        vendor, launched, steps = "cuda", dict[int, Event](), dict[int, int]()
        for plane in planes:
            if (device := devices.label_of(plane)) is None:
                continue
            vendor = device.partition(":")[0]
            if name := plane.stats.get("gpu_device_name") or plane.stats.get("device_type_string"):
                trace.device_names[device] = str(name)
            # Other lines repeat the same work, grouped in other ways.
            for line in plane.lines:
                if (title := decoded(line.name)).startswith("Stream #"):
                    for event in events(plane, line):
                        devices.add_command(trace, device, _number(line), event)
                        launched.setdefault(event.number("correlation_id", MISSING), event)
                elif title == "XLA Ops" and vendor == "tpu":
                    for event in devices.innermost(events(plane, line)):
                        devices.add_command(trace, device, 0, event)
                elif title == "Steps":
                    for event in events(plane, line):
                        group = event.number("group_id", MISSING)
                        steps[group] = max(event.end, steps.get(group, 0))
        reader = host.HostReader(trace, vendor, launched)
        for plane in planes:
            for line in plane.lines if plane.name == "/host:CPU" else ():
                reader.read_line(_number(line), decoded(line.name), events(plane, line))
        reader.add_grouped_steps(steps)


def _number(line: Any) -> int:
    """Of a stream or a thread. A thread's may be a negative hash."""
    return int(line.id % 2**32)
