"""In the user's process: which metrics there are to choose, and which group each device is to stream."""

from collections.abc import Iterator
from typing import Any

from gpuprof_nb._backends.intel.inventory import Gpu, Groups, chosen_gpus, groups_by_gpu, machine
from gpuprof_nb._backends.intel.metrics import DEFAULT_GROUP
from gpuprof_nb._backends.protocols import Absent, Discovered, UnavailableError
from gpuprof_nb._model.metrics import Metric


def _refusal(gpu: Gpu, cause: str) -> str:
    return f"The hardware counters of {gpu.label} cannot be sampled: {cause}"


def discover(labels: list[str] | None) -> Discovered:
    """A group that GPUs of two generations both have holds the metrics of both."""
    gpus = [gpu for gpu in chosen_gpus(labels) if gpu.part is None]
    by_gpu, reasons = groups_by_gpu(gpus), []
    merged: dict[str, dict[str, Metric]] = {}
    for gpu in gpus:
        if isinstance(groups := by_gpu[gpu.uuid], str):
            reasons.append(_refusal(gpu, groups))
            continue
        for name, metrics in groups.items():
            merged.setdefault(name, {}).update((metric.name, metric) for metric in metrics)
    return Discovered({name: list(own.values()) for name, own in merged.items()}, " ".join(reasons) or None)


def _best_group(groups: Groups, wanted: set[str]) -> str | None:
    """The one with the most of what is wanted; of equals, the one with nothing else, then the default."""

    def merit(name: str) -> tuple[int, bool, bool]:
        count = sum(metric.name in wanted for metric in groups[name])
        return count, count == len(groups[name]), name == DEFAULT_GROUP.name

    best = max(groups, key=merit)
    return best if merit(best)[0] else None


def _metrics_in(groups: Groups, wanted: set[str]) -> dict[str, Metric]:
    return {metric.name: metric for metrics in groups.values() for metric in metrics if metric.name in wanted}


def _plan(gpus: list[Gpu], wanted: set[str]) -> tuple[dict[str, str], list[Absent]]:
    """The group for each label, and what will be missing."""
    by_gpu = groups_by_gpu(gpus)
    known: dict[str, Metric] = {DEFAULT_GROUP.name: DEFAULT_GROUP} if DEFAULT_GROUP.name in wanted else {}
    for groups in by_gpu.values():
        known |= {} if isinstance(groups, str) else _metrics_in(groups, wanted)
    streams, absent, given = {}, [], set()
    for gpu in gpus:
        if isinstance(groups := by_gpu[gpu.whole], str):
            reason = _refusal(gpu, groups)
            absent += [Absent(gpu.label, tuple(known.values()), reason, reason)] if known else []
        elif (name := _best_group(groups, wanted)) is not None:
            streams[gpu.label] = name
            given |= {metric.name for metric in groups[name]}
    for gpu in gpus:
        if not isinstance(groups := by_gpu[gpu.whole], str):
            absent += _left_out(gpu, groups, streams.get(gpu.label), wanted - given)
    return streams, absent


def _left_out(gpu: Gpu, groups: Groups, streamed: str | None, missing: set[str]) -> Iterator[Absent]:
    if DEFAULT_GROUP.name in missing and DEFAULT_GROUP.name not in groups:
        reason = _refusal(gpu, f"it has no group {DEFAULT_GROUP.name}; gp.metrics() lists those that it has.")
        yield Absent(gpu.label, (DEFAULT_GROUP,), reason, reason)
    if others := _metrics_in(groups, missing):
        reason = (
            f"{gpu.label} samples one metric group at a time, here {streamed}, which lacks "
            f"{len(others)} of the metrics asked for. Profile those in another run."
        )
        yield Absent(gpu.label, tuple(others.values()), reason, reason)


def sampler_settings(metrics: list[str], labels: list[str] | None) -> dict[str, Any]:
    if not (gpus := chosen_gpus(labels)):
        raise UnavailableError("this process sees no Intel GPU; see gp.devices().")
    # The driver's names have no prefix. Counters belong to sub-devices, where there are any.
    counters = {name for name in metrics if not name.startswith(("device.", "host."))}
    streams, absent = _plan([gpu for gpu in gpus if not gpu.parts], counters) if counters else ({}, [])
    return {"mode": machine().mode, "gpus": gpus, "streams": streams, "absent": absent}
