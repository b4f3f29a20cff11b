"""A short-lived process that asks Level Zero one question, and prints the answer as JSON."""

import json
import os
from contextlib import suppress
from typing import Any

from gpuprof_nb._backends.intel import abi
from gpuprof_nb._backends.intel.groups import groups_of
from gpuprof_nb._backends.intel.loader import CallError, CoreDevice, LevelZero, Mode, text
from gpuprof_nb._backends.intel.permission import LIBRARIES, with_cure
from gpuprof_nb._backends.protocols import UnavailableError


def _entry(level_zero: LevelZero, device: CoreDevice) -> dict[str, Any]:
    driver = level_zero.fill("zeDriverGetProperties", device.driver, abi.ze_driver_properties_t())
    return {
        "name": text(device.properties.name),
        "uuid": device.uuid,
        "integrated": bool(device.properties.flags & abi.ZE_DEVICE_PROPERTY_FLAG_INTEGRATED),
        "driver": driver.driverVersion,
    }


def _gpus(level_zero: LevelZero) -> dict[str, Any]:
    gpus = [
        _entry(level_zero, gpu) | {"parts": [(part.properties.subdeviceId, part.uuid) for part in parts]}
        for gpu, parts in level_zero.gpus
    ]
    # Last, since a loader may let go of a driver that fails it.
    with suppress(CallError):
        # The first drivers with zesInit give its devices no UUID.
        return {"gpus": gpus, "has_zes_init": any(gpu["uuid"] in level_zero.managed for gpu in gpus)}
    return {"gpus": gpus, "has_zes_init": False}


def _groups(level_zero: LevelZero) -> dict[str, Any]:
    """By the UUID of each GPU, whose sub-devices all have the same: its groups, or why it has none."""
    found: dict[str, Any] = {}
    for gpu, parts in level_zero.gpus:
        try:
            groups = {one.name: one.metrics for one in groups_of(level_zero, (parts or [gpu])[0].handle)}
            if not groups:
                raise CallError("zetMetricGroupGet", abi.Result.ERROR_NOT_AVAILABLE)
            found[gpu.uuid] = groups
        except CallError as error:
            found[gpu.uuid] = with_cure(error, LIBRARIES)
    return found


def main(question: str, mode: tuple[Any, ...]) -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # drivers print
    try:
        answer = {"answer": {"gpus": _gpus, "groups": _groups}[question](LevelZero(Mode(*mode)))}
    except UnavailableError as error:
        answer = {"fault": {"text": str(error), "status": getattr(error, "status", None)}}
    json.dump(answer, answers)
    answers.close()
    os._exit(0)  # a driver's own clean-up is only one more thing that can crash
