"""Readings of a whole card, from amdgpu's files in sysfs. Each is tried once before it is offered."""

import errno
import math
import threading
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from gpuprof_nb._backends.amd import metrics as own
from gpuprof_nb._backends.amd.cards import Card, text_of
from gpuprof_nb._backends.protocols import Absent, Opened
from gpuprof_nb._model.metrics import CLOCK, MEMORY, POWER, TEMPERATURE, UTILIZATION, Metric
from gpuprof_nb._model.units import format_count

_MS = 10**6
_LET_SLEEP_AFTER_S = 2.0
_MI300A = "0x74a0"
# What the driver answers during a reset or a suspend, by kernel version, and when the firmware is slow.
_PASSING = (errno.EPERM, errno.EBUSY, errno.ETIME, errno.EIO)


class _Sensor(NamedTuple):
    files: tuple[str, ...]  # patterns, the best first
    resolution_ns: int
    per_unit: int = 1
    asks_firmware: bool = True


# The firmware smooths its figures over 10 to 100 ms where the driver sets that, and each read interrupts it.
_POWER = _Sensor(("hwmon/*/power1_input", "hwmon/*/power1_average"), 100 * _MS, 10**6)
_SENSORS = {
    UTILIZATION: _Sensor(("gpu_busy_percent",), 50 * _MS),
    MEMORY: _Sensor(("mem_info_vram_used",), 10 * _MS, asks_firmware=False),
    own.MEMORY_GTT: _Sensor(("mem_info_gtt_used",), 10 * _MS, asks_firmware=False),
    own.MEMORY_BUSY: _Sensor(("mem_busy_percent",), 50 * _MS),
    POWER: _POWER,
    own.POWER_WITH_CPU: _POWER,
    # The chip's edge, or else its hottest spot: an MI300 has only that.
    TEMPERATURE: _Sensor(("hwmon/*/temp1_input", "hwmon/*/temp2_input"), 500 * _MS, 1000),
    CLOCK: _Sensor(("hwmon/*/freq1_input",), 100 * _MS),
    own.CLOCK_MEMORY: _Sensor(("hwmon/*/freq2_input",), 100 * _MS),
}


class _Firmware:
    """Asking it wakes a sleeping card on older kernels, and puts off an idle card's sleep on all."""

    def __init__(self, folder: Path) -> None:
        self._power = folder / "power"
        self._asking = threading.Lock()  # or one reading would take another for a user of the card
        self._unused_since: float | None = None

    def ask(self, file: Path) -> bytes | None:
        with self._asking:
            return None if self._is_resting() else file.read_bytes()

    def _is_resting(self) -> bool:
        if text_of(self._power / "runtime_status") in ("suspended", "suspending"):
            return True
        # A card that may not sleep has a user for that reason. Not every kernel has this file.
        if text_of(self._power / "runtime_usage") != "0":
            self._unused_since = None
            return False
        if self._unused_since is None:
            self._unused_since = time.monotonic()
        return time.monotonic() - self._unused_since >= _LET_SLEEP_AFTER_S


_firmware_of = cache(_Firmware)


class Reading:
    """One file. A read that fails leaves a gap, since a card comes back from a reset."""

    def __init__(self, card: Card, metric: Metric, file: Path) -> None:
        self._sensor = _SENSORS[metric]
        self.device = card.label
        self.metrics: tuple[Metric, ...] = (metric,)
        self.resolution_ns = self._sensor.resolution_ns
        self._file = file
        self._firmware = _firmware_of(Path(card.folder))
        self._has_value = False
        self._is_early = metric.unit == "%"  # the first such share is of the time before the profile
        self._failures = 0
        self._cause = ""

    def value(self) -> float:
        """NaN while the card rests."""
        text = self._firmware.ask(self._file) if self._sensor.asks_firmware else self._file.read_bytes()
        if text is None:
            return math.nan
        if not text.strip().removeprefix(b"-").isdigit():
            raise OSError(errno.EIO, "it holds no number")
        if self.metrics[0].unit == "%" and not 0 <= int(text) <= 100:  # firmware says "none" with all ones
            raise OSError(errno.EIO, f"it holds {int(text)}, which is no percentage")
        return int(text) / self._sensor.per_unit

    def read(self) -> list[float]:
        try:
            value = self.value()
        except OSError as error:
            self._failures += 1
            self._cause = error.strerror or str(error)
            return [math.nan]
        self._has_value |= not math.isnan(value)
        is_early, self._is_early = self._is_early, False
        return [math.nan if is_early else value]

    def afterword(self) -> Iterator[Absent]:
        if self._failures and self._has_value:
            note = (
                f"{self.metrics[0].name} of {self.device} lacks {format_count(self._failures, 'sample')}: "
                f"{self._file.name} could not be read ({self._cause}), as during a reset of the card."
            )
            yield Absent(self.device, (), "", note)
        elif self._failures:
            yield Absent(self.device, self.metrics, _unreadable(self._file, self._cause))
        elif not self._has_value:
            yield Absent(self.device, self.metrics, "The card was asleep or unused, and was left to rest.")

    def close(self) -> None:
        return


def _unreadable(file: Path, cause: str | None) -> str:
    return f"The driver's {file.name} could not be read ({cause})."


def _is_apu(folder: Path) -> bool:
    """The driver shows a northbridge's voltage on every APU but the MI300A."""
    return any(folder.glob("hwmon/*/in1_input")) or text_of(folder / "device") == _MI300A


def _why_meaningless(metric: Metric, folder: Path) -> str | None:
    if metric == POWER and _is_apu(folder):
        return f"An APU's sensor includes its CPU; see {own.POWER_WITH_CPU.name}."
    if metric == own.POWER_WITH_CPU and not _is_apu(folder):
        return f"This card is no APU; see {POWER.name}."
    if metric == MEMORY and text_of(folder / "mem_info_vram_total") == "0":
        return f"This APU has no memory of its own; see {own.MEMORY_GTT.name}."
    return None


def _open(card: Card, metric: Metric) -> Opened:
    folder, patterns = Path(card.folder), _SENSORS[metric].files
    if reason := _why_meaningless(metric, folder):
        return Absent(card.label, (metric,), reason)
    reason = f"The driver has no {' or '.join(Path(pattern).name for pattern in patterns)} for this card."
    for file in (file for pattern in patterns for file in folder.glob(pattern)):
        reading = Reading(card, metric, file)
        try:
            reading.value()
        except OSError as error:
            if error.errno not in _PASSING:
                reason = _unreadable(file, error.strerror)
                continue
        return reading
    return Absent(card.label, (metric,), reason)


def open_sources(card: Card, wanted: list[str]) -> Iterator[Opened]:
    return (_open(card, metric) for metric in own.TELEMETRY if metric.name in wanted)
