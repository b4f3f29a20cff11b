"""Migrations of unified memory. CUPTI can take seconds to stop recording them, so only their users pay."""

import ctypes
import os

from gpuprof_nb._backends.nvidia.cupti import Cupti, CuptiError
from gpuprof_nb._backends.nvidia.libraries import DRIVER, device_uuids, loaded
from gpuprof_nb._backends.nvidia.past import PAST

SETTING = "GPUPROF_UNIFIED_MEMORY"
MIGRATION, ALL_DEVICES = 25, 2
TO_DEVICE, TO_HOST, BETWEEN_DEVICES = COUNTERS = 1, 2, 8
_LATE = (
    "Recording unified memory's migrations began only once that memory was seen in use, so the first ones "
    "may be missing. Later profiles have them all."
)


class Migrations:
    def __init__(self, cupti: Cupti) -> None:
        self._cupti = cupti
        self._is_decided = self.is_on = False
        self._setting = os.environ.get(SETTING, "").strip().lower()
        self._notes: list[str] = []

    def notes(self, final: bool) -> list[str]:
        was_missed = final and not self._is_decided and not self._setting and PAST.has_unified_memory
        return [_LATE] if was_missed else self._notes

    def _is_wanted(self) -> bool:
        return self._setting not in ("0", "false", "no") if self._setting else PAST.has_unified_memory

    def start_if_wanted(self, is_late: bool) -> None:
        if (
            self._is_decided
            or not self._is_wanted()
            or not (driver := loaded(DRIVER))
            or not device_uuids(driver)
        ):
            return
        self._is_decided = True
        fields = [field for counter in COUNTERS for field in (ALL_DEVICES, counter, 0, True)]
        wanted = (ctypes.c_uint32 * len(fields))(*fields)
        try:
            self._cupti.call("cuptiActivityConfigureUnifiedMemoryCounter", wanted, len(COUNTERS))
            self._cupti.call("cuptiActivityEnable", MIGRATION)
        except CuptiError as error:
            self._notes = [f"Migrations of unified memory are not recorded: {error}"]
        else:
            self.is_on, self._notes = True, [_LATE] * is_late
