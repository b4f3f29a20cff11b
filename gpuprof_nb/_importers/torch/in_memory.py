"""A finished `torch.profiler.profile`, read where it lies: torch lets each be exported only once."""

import json
import sys
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from msgspec import Raw

from gpuprof_nb._importers.mending import mended
from gpuprof_nb._importers.progress import progress
from gpuprof_nb._importers.torch.events import Event, parsed
from gpuprof_nb._importers.torch.reader import TorchReader
from gpuprof_nb._importers.trace import Trace

_BACKWARD_FLOW = 1


def read_profile(profile: Any) -> Trace:
    """Also takes a `torch.autograd.profiler.profile`, which the newer class holds as its `profiler`."""
    results = getattr(getattr(profile, "profiler", profile), "kineto_results", None)
    if results is None:
        raise ValueError(
            "this torch profile holds no results; load it after its `with` block has ended, "
            "and with a schedule, after an active step"
        )
    trace = Trace()
    reader, has_activities = TorchReader(trace), hasattr(results, "trace_activities")
    records = results.trace_activities() if has_activities else results.events()
    events = (event for one in records for event in (_of_activity if has_activities else _of_event)(one))
    with progress(len(records), "event") as reach:
        done = 0
        while batch := list(islice(events, 10_000)):
            reader.take(batch)
            reach(min(done := done + len(batch), len(records)))
    cuda = sys.modules["torch"].cuda
    count = cuda.device_count() if cuda.is_initialized() else 0  # asking for a name would start CUDA
    job = getattr(profile, "_trace_metadata", {}).get("distributedInfo", "null")
    devices = [{"id": number, "name": cuda.get_device_name(number)} for number in range(count)]
    reader.finish({"deviceProperties": devices, "distributedInfo": parsed(job.encode())})
    if not has_activities:
        trace.notes.append(
            "This release of torch gives sizes of launches and copies, and memory, only in an exported trace."
        )
    return trace


def _text(get: Callable[[], str]) -> str:
    """torch keeps some names of Python's functions past their life, and then has stray bytes in them."""
    try:
        return get()
    except UnicodeDecodeError as error:
        return bytes(error.object).decode(errors="replace")


def _us(ns: int) -> Raw:
    return Raw(b"%d.%03d" % divmod(max(ns, 0), 1000))


def _of_activity(one: Any) -> Iterator[Event]:
    """What the exported trace would hold."""
    arguments = b"{%b}" % _text(one.metadata_json).encode()
    if parsed(arguments) is None and parsed(arguments := mended(arguments)) is None:
        arguments = b"null"
    place, start = (one.device_id(), abs(one.resource_id())), _us(one.timestamp())
    yield Event("X", one.type(), _text(one.name), *place, None, start, _us(one.duration()), Raw(arguments))
    if one.flow_type() == _BACKWARD_FLOW and one.flow_id() > 0:
        yield Event("s" if one.flow_start() else "f", "fwdbwd", None, *place, one.flow_id(), start)


def _of_event(one: Any) -> Iterator[Event]:
    """Releases without `trace_activities` do not say an event's category, so its other fields must."""
    name, lane = _text(one.name), one.device_resource_id()
    arguments = {"correlation": one.correlation_id()}
    if one.is_user_annotation():
        category = "user_annotation" if one.device_type().name == "CPU" else "gpu_user_annotation"
    elif one.device_type().name != "CPU":
        category = {"Memcpy": "gpu_memcpy", "Memset": "gpu_memset"}.get(name[:6], "kernel")
        category = "overhead" if name.endswith((" Sync", " Wait Event")) else category
    elif name.startswith(("cu", "hip")) and "::" not in name and "): " not in name:
        category = "cuda_runtime"
    elif name.startswith(("nn.Module: ", "<built-in")) or "): " in name:
        category = "python_function"
    elif name.startswith("["):  # memory, without its total
        return
    else:
        category = "cpu_op"
        arguments = {
            "Sequence number": one.sequence_nr(),
            "Fwd thread id": one.fwd_thread_id(),
            "Input Dims": one.shapes(),
            "Input type": one.dtypes(),
            "Concrete Inputs": one.concrete_inputs() if "conv" in name else None,
        }
    times = _us(one.start_ns()), _us(one.duration_ns())
    text = json.dumps(arguments, default=str).encode()
    yield Event("X", category, name, one.device_index(), abs(lane), None, *times, Raw(text))
