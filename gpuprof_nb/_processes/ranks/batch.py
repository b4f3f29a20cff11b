"""A finished recording, as the one batch that its process would have sent."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.grouping import codes_of
from gpuprof_nb._model.metrics import BUFFER_BYTES, FROM_COMMANDS, PROGRESS, USER, Metric
from gpuprof_nb._model.records import Site
from gpuprof_nb._model.schema import LAYOUT, TABLES, Role, Via
from gpuprof_nb._model.tables import Recording, plain, rows_of
from gpuprof_nb._store.batch import Catalog, Codes, Columns
from gpuprof_nb._store.codec import Part

_DERIVED = [metric.name for metric in (*FROM_COMMANDS, BUFFER_BYTES)]
_NO_SITE = dict.fromkeys(Site._fields)


def as_batch(recording: Recording, shared: Collection[str]) -> tuple[dict[str, Any], list[Part]]:
    """Without the series that the merge works out anew: of points, and of the `shared` devices' work."""

    def are_readings(rows: pd.DataFrame) -> "pd.Series[bool]":
        is_derived = rows["device"].isin(shared) & rows["metric"].isin(_DERIVED)
        return ~(is_derived | rows["device"].isin([PROGRESS, USER]))

    catalog, samples, metrics = Catalog(), recording.samples, recording.metrics
    regions, changes = recording.regions.rename(columns={"id": "region"}), recording.allocations
    changes = changes[changes["device"].isin(shared) & changes["kind"].isna()]
    levels = changes.groupby("device", observed=True)["bytes"].cumsum()
    frames = {
        "timings": recording.commands,
        "levels": changes.assign(metric=BUFFER_BYTES.name, value=levels),
        "samples": samples[are_readings(samples)],
        "arrivals": regions.assign(time_ns=regions["start_ns"]),
        "departures": regions.assign(time_ns=regions["end_ns"]).dropna(subset="time_ns"),
        "counters": samples[samples["device"].isin([USER])],
    }
    is_users = metrics["device"].isin([USER])
    counters = {name: Metric(name, unit, text) for _, name, unit, text, *_ in rows_of(metrics[is_users])}
    tables = [
        (name, _stored(name, frames[name] if name in frames else recording.tables[name], catalog, counters))
        for name in LAYOUT
        if name in frames or name in recording.tables
    ]
    asked = rows_of(metrics[~metrics["device"].isin([PROGRESS, USER])])
    facts = {
        "as_of_ns": recording.duration_ns,
        "unfinished": [],
        "sites": list(enumerate(catalog.sites.values)),
        "frames": [(code, frame) for code, *frame in rows_of(recording.stacks)],
        "host_period_ns": recording.stats.get("host_sampling", {}).get("period_ns"),
        "series_keys": catalog.series.values,
        "point_names": catalog.points.values,
        "counters": catalog.counters.values,
        "polled": [
            (device, metric, resolution_ns, reason)
            for device, *metric, resolution_ns, _, reason in rows_of(metrics[are_readings(metrics)])
            if device is not None
        ],
        "metrics": [row[1:4] for row in asked],
        "why_absent": {row[1]: row[-1] or "The device gave no value." for row in asked},
        "unordered_queues": [(one, n) for one, queues in recording.unordered_queues.items() for n in queues],
        **{key: getattr(recording, key) for key in ("device_names", "host_devices", "dropped", "notes")},
        **{key: getattr(recording, key) for key in ("counter_devices", "metric_groups")},
    }
    return facts, tables


def _stored(name: str, rows: pd.DataFrame, catalog: Catalog, counters: dict[str, Metric]) -> Columns:
    columns, declared = {}, TABLES[name]
    for field, column in declared.stored.items():
        if column.role is Role.SITE:
            fields = [one for one, own in declared.public.items() if own.via is Via.SITE]
            values = _coded(rows, fields, catalog.sites, lambda own: Site(**_NO_SITE | own))
        elif column.role is Role.POINT:
            values = _coded(rows, [field], catalog.points, lambda own: own.popitem()[1])
        elif column.role is Role.SERIES:
            values = _coded(rows, ["device", "metric"], catalog.series, lambda own: tuple(own.values()))
        elif column.role is Role.COUNTER:
            values = _coded(rows, ["metric"], catalog.counters, lambda own: _counter(own["metric"], counters))
        elif column.stored_type is np.float64:
            values = rows[field].to_numpy(np.float64, na_value=np.nan)
        else:
            values = plain(rows[field])
        columns[field] = values
    return columns


def _counter(name: str, described: dict[str, Metric]) -> Metric:
    return described.get(name, Metric(name, "", ""))


def _coded(rows: pd.DataFrame, fields: list[str], codes: Codes[Any], make: Any) -> np.ndarray:
    """Each row's code. `make` turns a dict of those fields into what the catalog lists."""
    distinct, firsts = codes_of(*(rows[field] for field in fields))
    values = (make(dict(zip(fields, row, strict=True))) for row in rows_of(rows[fields].iloc[firsts]))
    return np.fromiter(map(codes.code, values), np.int64).take(distinct)
