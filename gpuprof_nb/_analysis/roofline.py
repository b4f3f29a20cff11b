"""Regions' and operators' work, set against its device's ceilings."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import pandas as pd

from gpuprof_nb._analysis.declared import Work, declared_work
from gpuprof_nb._analysis.framework.roofline import operator_work
from gpuprof_nb._model.ceilings import HIGHEST_PEAK, Found
from gpuprof_nb._model.tables import Recording

Peak = float | Mapping[str, float] | None

COLUMNS = {
    "name": "string",
    "device": "string",
    "passes": "int64",
    "flops": "Float64",
    "bytes": "Float64",  # a sum of passes can outgrow an integer
    "device_ns": "Int64",
    **dict.fromkeys(("intensity", "flops_per_second", "bytes_per_second"), "Float64"),
    **dict.fromkeys(("peak_flops", "peak_bandwidth"), "Float64"),
    "bound": "string",
    "share": "Float64",
    "note": "string",
}

# A ceiling is itself a measurement, so a kernel as good as the measuring one may pass it by a little.
_NOISE = 1.1
_ABOVE = {
    "memory": "Above the memory ceiling: its data probably fits in a cache, which is faster than memory. "
    "If not, it declares more bytes than it moves.",
    "compute": "Above the compute ceiling: it declares more flops than it does, or uses matrix units "
    "or less than single precision.",
}
_OPERATOR_ABOVE = {
    "memory": "Above the memory ceiling: its data probably fits in a cache, which is faster than memory.",
    "compute": "Above the compute ceiling: it uses matrix units or less than single precision.",
}
_GIVE = "You can give your own: roofline(peak_flops=..., peak_bandwidth=...)."


class Roof(NamedTuple):
    flops: float | None
    bandwidth: float | None
    origin: str  # a sentence on where they come from; empty where there are none
    doubts: list[str]


def _checked(value: Any, what: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{what} must be a number, such as 2e12, or a dict of them by device; not {value!r}")
    if value < 1 or not value <= HIGHEST_PEAK:
        raise ValueError(f"{what} counts each second's operations or bytes, from 1 to 1e30; not {value!r}")
    return float(value)


def _by_device(peak: Peak, what: str, used: list[str], known: list[str]) -> dict[str, float]:
    if peak is None:
        return {}
    if not isinstance(peak, Mapping):
        value = _checked(peak, what)
        if len(used) > 1:
            example = ", ".join(f"{device!r}: ..." for device in used)
            raise ValueError(f"the regions ran on {len(used)} devices, so write {what}={{{example}}}")
        return dict.fromkeys(used, value)
    for device in peak:
        if device not in known:
            raise ValueError(f"{what} names {device!r}; this profile's devices: {', '.join(known) or 'none'}")
    return {device: _checked(value, what) for device, value in peak.items()}


def _roof(flops: float | None, bandwidth: float | None, look_up: Callable[[], Found]) -> Roof:
    if flops and bandwidth:
        return Roof(flops, bandwidth, "The ceilings are your own.", [])
    given = f"The {'compute' if flops else 'memory'} ceiling is your own." if flops or bandwidth else ""
    measured, why_unmeasured, why_uncached = look_up()
    if measured is None:
        return Roof(flops, bandwidth, given, [f"No measured ceilings: {why_unmeasured} {_GIVE}"])
    doubts = []
    if why_unmeasured:
        doubts.append(f"The ceilings were not measured again: {why_unmeasured}")
    if measured.cores_were_busy:
        doubts.append(
            "The ceilings may be too low: the device did not have all its cores while they were measured. "
            "On a quiet machine, call roofline(remeasure=True)."
        )
    if measured.cache_too_large and not bandwidth:
        doubts.append("The memory ceiling may be too high: its buffer was under twice the size of the cache.")
    if why_uncached:
        doubts.append(
            f"The ceilings cannot be kept in {why_uncached}, so each process measures them again. "
            "Set XDG_CACHE_HOME to a folder that can be written."
        )
    what = f"{given} The other was" if given else "The ceilings were"
    origin = f"{what} measured on {measured.date}, in single precision, with {measured.measured_on}."
    return Roof(flops or measured.flops, bandwidth or measured.bandwidth, origin, doubts)


def _ratio(amount: float | None, whole: float | None) -> float | None:
    return None if amount is None or not whole else amount / whole


def _row(work: Work, roof: Roof | None) -> tuple[Any, ...]:
    notes, peaks = list(work.notes), roof[:2] if roof else (None, None)
    seconds = (work.device_ns or 0) / 1e9
    rates = _ratio(work.flops, seconds), _ratio(work.bytes, seconds)
    intensity = math.inf if work.flops and work.bytes == 0 else _ratio(work.flops, work.bytes)
    shares = {
        ceiling: share
        for ceiling, rate, peak in zip(("compute", "memory"), rates, peaks, strict=True)
        if (share := _ratio(rate, peak)) is not None
    }
    # The ceiling of which it takes the larger share is the lower one at its intensity.
    nearest = max(shares, key=shares.__getitem__, default=None)
    bound = nearest if len(shares) == 2 and intensity is not None else None
    if len(work.devices) > 1:
        notes.append("Its commands ran on several devices, so no one device's ceilings apply.")
    if work.device_ns == 0:
        notes.append("Its commands took no measurable time.")
    if work.passes and None in (work.flops, work.bytes):
        lacking = "flops" if work.flops is None else "bytes"
        said = f"It declares no {lacking}" if work.is_declared else f"Its {lacking} are not known"
        notes.append(f"{said}, so it has no intensity.")
    elif work.passes and intensity is None:
        notes.append("It declares 0 flops and 0 bytes.")
    if len(shares) == 1:
        notes.append(f"Its share is of the {nearest} ceiling, which may not be the one that bounds it.")
    above = _ABOVE if work.is_declared else _OPERATOR_ABOVE
    notes += [above[ceiling] for ceiling, share in shares.items() if share > _NOISE]
    notes += roof.doubts if roof else []
    figures = (work.passes, work.flops, work.bytes, work.device_ns, intensity, *rates, *peaks)
    device, share = "+".join(work.devices) or None, None if nearest is None else shares[nearest]
    return work.name, device, *figures, bound, share, " ".join(notes) or None


def roofline(
    recording: Recording, peak_flops: Peak, peak_bandwidth: Peak, look_up: Callable[[str], Found]
) -> tuple[pd.DataFrame, dict[str, Roof]]:
    """The table, and each device's roof. `look_up` is called only for a ceiling that is needed."""
    works = declared_work(recording) + operator_work(recording)
    used = sorted({work.devices[0] for work in works if len(work.devices) == 1})
    known = list(dict.fromkeys([*recording.commands["device"].cat.categories, *used]))
    flops = _by_device(peak_flops, "peak_flops", used, known)
    bandwidth = _by_device(peak_bandwidth, "peak_bandwidth", used, known)
    roofs = {
        device: _roof(flops.get(device), bandwidth.get(device), partial(look_up, device)) for device in used
    }
    rows = [_row(work, roofs[work.devices[0]] if len(work.devices) == 1 else None) for work in works]
    columns = {
        column: pd.Series([row[i] for row in rows], dtype=dtype)
        for i, (column, dtype) in enumerate(COLUMNS.items())
    }
    return pd.DataFrame(columns), roofs
