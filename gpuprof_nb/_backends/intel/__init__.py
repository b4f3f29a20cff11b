"""Intel: hardware counters through Level Zero's metric streamer, and telemetry through Sysman."""

from dataclasses import replace
from functools import partial

from gpuprof_nb._backends.intel.metrics import DEFAULT_GROUP, TELEMETRY
from gpuprof_nb._backends.protocols import Backend, Device, Discovered
from gpuprof_nb._model.metrics import HARDWARE_SET


def _absence() -> str | None:
    from gpuprof_nb._backends.intel.libraries import absence

    return absence()


def _devices(labels: list[str] | None = None) -> list[Device]:
    from gpuprof_nb._backends.intel.inventory import list_devices

    return list_devices(labels)


def _discover(labels: list[str] | None = None) -> Discovered:
    from gpuprof_nb._backends.intel.planning import discover

    return discover(labels)


def _settings(metrics: list[str], labels: list[str] | None = None) -> object:
    from gpuprof_nb._backends.intel.planning import sampler_settings

    return sampler_settings(metrics, labels)


def _limited_to(labels: list[str]) -> Backend:
    from gpuprof_nb._backends.intel.inventory import check_labels

    check_labels(labels)
    return replace(
        BACKEND,
        devices=partial(_devices, labels),
        discover=partial(_discover, labels),
        settings=partial(_settings, labels=labels),
    )


BACKEND = Backend(
    name="intel",
    metrics=(*TELEMETRY, DEFAULT_GROUP),
    sets={HARDWARE_SET: (DEFAULT_GROUP.name,)},
    default_group=DEFAULT_GROUP.name,
    absence=_absence,
    devices=_devices,
    discover=_discover,
    limited_to=_limited_to,
    sources="gpuprof_nb._backends.intel.sources:open_sources",
    settings=_settings,
    workload="gpuprof_nb._backends.intel.workload:known_work",
)
