"""The ceilings of a profile's devices. Those of one device never stand in for another's."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from gpuprof_nb._backends import device_keys
from gpuprof_nb._backends.machine import THIS_PROCESS
from gpuprof_nb._backends.protocols import UnavailableError
from gpuprof_nb._model.ceilings import Ceilings, Found, read_ceilings
from gpuprof_nb._model.tables import Recording
from gpuprof_nb._session.ceilings import cache, measuring

About = dict[str, Any]


def was_recorded_by_this_process(recording: Recording) -> bool:
    """Only then do its labels mean this machine's devices."""
    return recording.process == THIS_PROCESS


def _saved(about: About, label: str) -> tuple[str | None, Ceilings | None]:
    """What `with_devices` wrote, though a file can hold anything."""
    devices = about.get("roofline")
    entry = devices.get(label) if isinstance(devices, dict) else None
    if not isinstance(entry, dict):
        return None, None
    key = entry.get("key")
    is_key = isinstance(key, str) and re.fullmatch("[0-9a-f]{32}", key)
    return key if is_key else None, read_ceilings(entry.get("ceilings"))


def with_devices(recording: Recording, labels: Iterable[str]) -> About:
    """For a file: each device's key, and its ceilings if they are known. It measures nothing."""
    about, devices = recording.about, {}
    for label in labels:
        key, ceilings = _saved(about, label)
        if was_recorded_by_this_process(recording):
            with suppress(UnavailableError):
                key = device_keys.local_device(label).key
        if key is not None:
            ceilings = cache.read(key) or ceilings
            devices[label] = {"key": key, "ceilings": ceilings and ceilings._asdict()}
    return about | {"roofline": devices} if devices else about


def _on_this_machine(key: str | None, label: str) -> device_keys.Local:
    if key is None:
        raise UnavailableError("the file does not say which physical device this is.")
    if (device := device_keys.local_device_with(key, label.partition(":")[0])) is None:
        raise UnavailableError("it was recorded on another machine, or with another device or driver.")
    return device


def find(recording: Recording, label: str, remeasure: bool) -> Found:
    key, known = _saved(recording.about, label)
    try:
        device = device_keys.local_device(label) if was_recorded_by_this_process(recording) else None
        key = device.key if device else key
        known = (cache.read(key) if key else None) or known
        if known is None or remeasure:
            device = device or _on_this_machine(key, label)
            known = measuring.measure(device.address)
            cache.write(device.key, known)
    except UnavailableError as error:
        return Found(known, why_unmeasured=str(error))
    return Found(known, why_uncached=cache.why_unwritten(key) if key else None)
