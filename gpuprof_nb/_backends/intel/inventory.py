"""Which GPUs there are, and their metric groups, as the user's process learns them from the probe."""

import json
import os
from functools import cache
from typing import Any, NamedTuple

from gpuprof_nb._backends.intel.abi import Result
from gpuprof_nb._backends.intel.libraries import absence, loader_file
from gpuprof_nb._backends.intel.loader import Mode
from gpuprof_nb._backends.intel.permission import LIBRARIES, sysctl_values
from gpuprof_nb._backends.protocols import Device, UnavailableError
from gpuprof_nb._capture import subprocesses
from gpuprof_nb._model.metrics import Metric

_TIMEOUT_S = 60
Groups = dict[str, list[Metric]]


class Gpu(NamedTuple):
    """A whole GPU, or one of its sub-devices."""

    label: str
    name: str
    uuid: str
    whole: str  # the UUID of the whole GPU
    part: int | None  # which sub-device it is
    parts: list[str]  # the UUIDs of its own sub-devices
    integrated: bool
    driver: int

    @property
    def uuids(self) -> list[str]:
        """Of every device that shares hardware with it."""
        return list(dict.fromkeys([self.uuid, self.whole, *self.parts]))


class Machine(NamedTuple):
    mode: Mode
    gpus: list[Gpu]
    why_no_metrics: str | None


class _Fault(NamedTuple):
    text: str
    status: int | None = None


def _probe(question: str, mode: Mode) -> Any:
    """The answer, or a `_Fault`."""
    code = f"from gpuprof_nb._backends.intel.probe import main; main({question!r}, {tuple(mode)!r})"
    try:
        done = subprocesses.run(code, _TIMEOUT_S)
    except OSError as error:
        return _Fault(f"asking Level Zero failed ({error}).")
    if done.exit_code or not done.output:
        return _Fault(f"the process that asked Level Zero died ({done.last_words}).")
    reply = json.loads(done.output)
    return _Fault(**reply["fault"]) if "fault" in reply else reply["answer"]


def _labelled(entries: list[dict[str, Any]]) -> list[Gpu]:
    gpus = []
    for number, entry in enumerate(entries):
        parts = dict(entry["parts"])
        whole = Gpu(
            f"intel:{number}",
            entry["name"],
            entry["uuid"],
            entry["uuid"],
            None,
            list(parts.values()),
            entry["integrated"],
            entry["driver"],
        )
        gpus.append(whole)
        for part, uuid in parts.items():
            label, name = f"{whole.label}.{part}", f"{whole.name}, sub-device {part}"
            gpus.append(whole._replace(label=label, name=name, uuid=uuid, part=part, parts=[]))
    return gpus


@cache
def _survey() -> Machine | _Fault:
    mode, why_no_metrics = Mode(loader_file()), None
    answer = _probe("gpus", mode)
    if isinstance(answer, _Fault):  # without its metrics libraries, the driver starts only with metrics off
        mode, why_no_metrics = mode._replace(metrics=False), f"{answer.text} {LIBRARIES}"
        answer = _probe("gpus", mode)
    if isinstance(answer, _Fault):
        return answer
    mode = mode._replace(legacy_sysman=not answer["has_zes_init"])
    return Machine(mode, _labelled(answer["gpus"]), why_no_metrics)


def machine() -> Machine:
    if isinstance(found := _survey(), _Fault):
        no_device = found.status in (Result.ERROR_UNINITIALIZED, Result.ERROR_INSUFFICIENT_PERMISSIONS)
        cure = " Join the group that owns /dev/dri/renderD*; in Docker, run with `--device /dev/dri`."
        raise UnavailableError(f"Level Zero did not list its GPUs: {found.text}{cure * no_device}")
    return found


@cache
def _unmasked(*_settings: str | None) -> list[str]:
    """The UUIDs that the user's environment shows. The settings only tell the cache when to ask again."""
    answer = _probe("gpus", Mode(loader_file(), metrics=False, everything=False))
    gpus = [] if isinstance(answer, _Fault) else _labelled(answer["gpus"])
    return [gpu.uuid for gpu in gpus if not gpu.parts]


def _is_visible(gpu: Gpu) -> bool:
    if not (mask := os.environ.get("ZE_AFFINITY_MASK")):
        return True
    order = map(os.environ.get, ("ZE_FLAT_DEVICE_HIERARCHY", "ZE_ENABLE_PCI_ID_DEVICE_ORDER"))
    return not set(gpu.uuids).isdisjoint(_unmasked(mask, *order))


def chosen_gpus(labels: list[str] | None) -> list[Gpu]:
    """A GPU comes with its sub-devices. A sub-device comes with its GPU, which has the board's sensors."""
    gpus = machine().gpus
    if labels is None:
        return list(filter(_is_visible, gpus))
    named = {gpu.uuid for gpu in gpus if gpu.label in labels}
    return [gpu for gpu in gpus if not named.isdisjoint(gpu.uuids)]


def check_labels(labels: list[str]) -> None:
    """Where the back end cannot work, the profile gets a note instead, as it does without labels."""
    if absence() is None and isinstance(found := _survey(), Machine):
        known = [gpu.label for gpu in found.gpus]
        for label in labels:
            if label not in known:
                raise ValueError(f"unknown device {label!r}; devices: {', '.join(known) or 'none'}")


def list_devices(labels: list[str] | None) -> list[Device]:
    if reason := absence():
        return [Device(None, None, reason)]
    try:
        chosen = chosen_gpus(labels)
    except UnavailableError as error:
        return [Device(None, None, str(error))]
    hidden = "ZE_AFFINITY_MASK hides it from this process."
    listed = chosen if labels else machine().gpus
    found = [Device(gpu.label, gpu.name, None if gpu in chosen else hidden) for gpu in listed]
    return found or [Device(None, None, "Level Zero sees no Intel GPU.")]


@cache
def _groups(*_sysctls: str) -> dict[str, Groups | str]:
    """The sysctls only tell the cache when to ask again, so that changing one counts at once."""
    found = machine()
    answer = _Fault(found.why_no_metrics) if found.why_no_metrics else _probe("groups", found.mode)
    by_gpu: dict[str, Groups | str] = {}
    for gpu in found.gpus:
        own = answer.text if isinstance(answer, _Fault) else answer.get(gpu.whole, "it is no longer listed.")
        if not isinstance(own, str):
            own = {name: list(map(Metric._make, rows)) for name, rows in own.items()}
        by_gpu[gpu.whole] = own
    return by_gpu


def groups_by_gpu(gpus: list[Gpu]) -> dict[str, Groups | str]:
    """By the UUID of each whole GPU: its groups, or why it has none."""
    known = _groups(*sysctl_values().values()) if gpus else {}
    return {gpu.whole: known[gpu.whole] for gpu in gpus}
