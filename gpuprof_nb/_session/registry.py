"""The back ends there are."""

from collections.abc import Iterable

from gpuprof_nb._backends import amd, host, intel, nvidia, opencl
from gpuprof_nb._backends.protocols import Backend
from gpuprof_nb._frameworks import torch
from gpuprof_nb._model.metrics import SETS, Metric, split_names

BACKENDS: dict[str, Backend] = {
    backend.name: backend
    for backend in (opencl.BACKEND, nvidia.BACKEND, amd.BACKEND, intel.BACKEND, torch.BACKEND, host.BACKEND)
}


def select_backends(wanted: str | Iterable[str] | None) -> list[Backend]:
    if wanted is None:
        return [backend for backend in BACKENDS.values() if backend.absence() is None]
    names = [name.lower() for name in split_names(wanted)]
    choices = f"back ends: {', '.join(sorted(BACKENDS))}"
    if not names:
        raise ValueError(f"no back end was named; {choices}")
    for name in names:
        if name.partition(":")[0] not in BACKENDS:
            raise ValueError(f"unknown back end {name!r}; {choices}")
    chosen = []
    for name, backend in BACKENDS.items():
        labels = [label for label in names if label.startswith(f"{name}:")]
        if labels and backend.limited_to is None:
            raise ValueError(f"the {name} back end has no choice of device; write {name}, not {labels[0]!r}")
        if name in names:
            chosen.append(backend)
        elif labels and backend.limited_to is not None:
            chosen.append(backend.limited_to(labels))
    return chosen


def counter_sources() -> list[str]:
    return [backend.sources for backend in select_backends(None) if backend.sources]


def known_metrics() -> list[Metric]:
    return list(dict.fromkeys(metric for backend in BACKENDS.values() for metric in backend.metrics))


def known_sets() -> dict[str, tuple[str, ...]]:
    sets = dict(SETS)
    for backend in BACKENDS.values():
        for name, patterns in backend.sets.items():
            sets[name] = (*sets.get(name, ()), *patterns)
    return sets


def prepare_all() -> None:
    for backend in BACKENDS.values():
        if backend.prepare is not None:
            backend.prepare()
