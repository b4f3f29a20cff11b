"""From what the user named to metrics and back ends, with the names that only a driver knows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpuprof_nb._backends.protocols import Backend, Discovered, explain
from gpuprof_nb._model.metrics import FROM_COMMANDS, HARDWARE_SET, Metric, select_metrics, split_names
from gpuprof_nb._session.registry import known_metrics, known_sets, select_backends

Names = str | Iterable[str] | None


class Choice(NamedTuple):
    metrics: list[Metric]
    backends: list[Backend]  # each with the discovered metrics that were chosen of it


def choose(metrics: Names, backends: Names) -> Choice:
    chosen, sets = select_backends(backends), known_sets()
    words = ["default"] if metrics is None else split_names(metrics)
    keys = {word.lower() for word in words}
    fixed = {*sets, *(metric.name.lower() for metric in known_metrics())} - {"all", HARDWARE_SET}
    found = {
        backend.name: _discover(backend)
        if not keys <= fixed - {(backend.default_group or "").lower()}
        else Discovered({})
        for backend in chosen
    }

    groups = {name: members for one in found.values() for name, members in one.groups.items()}
    defaults = [
        metric for one in chosen for metric in found[one.name].groups.get(one.default_group or "", ())
    ]
    known = {metric.name: metric for metric in known_metrics() if metric.name not in groups}
    for metric in (*defaults, *(metric for members in groups.values() for metric in members)):
        known.setdefault(metric.name, metric)
    offered = {metric.name for backend in chosen for metric in backend.metrics}.union(_names(defaults))
    sets[HARDWARE_SET] = (*sets.get(HARDWARE_SET, ()), *_names(defaults))
    members = {name: _names(group) for name, group in groups.items() if name.lower() not in sets}
    try:
        selected = select_metrics(words, known.values(), sets, offered, members)
    except ValueError as error:
        reasons = [one.reason for one in found.values() if one.reason is not None]
        raise ValueError(" ".join([f"{error}. gp.metrics() lists what works here.", *reasons])) from None
    if metrics is None:
        selected = [metric for metric in selected if metric.name in offered]
    return Choice(selected, [_with(backend, found[backend.name], selected, keys) for backend in chosen])


def polled_backends(metrics: list[Metric], backends: list[Backend]) -> list[Backend]:
    """Those that need the sampler process."""
    wanted = set(metrics).difference(FROM_COMMANDS)
    return [backend for backend in backends if backend.sources and wanted.intersection(backend.metrics)]


def _names(metrics: Iterable[Metric]) -> list[str]:
    return [metric.name for metric in metrics]


def _discover(backend: Backend) -> Discovered:
    if backend.discover is None or backend.absence() is not None:
        return Discovered({})
    try:
        return backend.discover()
    except Exception as error:
        return Discovered(
            {}, reason=f"The {backend.name} back end could not list its metrics: {explain(error)}"
        )


def _with(backend: Backend, found: Discovered, selected: list[Metric], keys: set[str]) -> Backend:
    own = {metric.name for members in found.groups.values() for metric in members}
    if not (added := [metric for metric in selected if metric.name in own]):
        return backend
    if not keys.isdisjoint(("all", HARDWARE_SET)):
        keys = keys | {(backend.default_group or "").lower()}
    groups = {name: _names(members) for name, members in found.groups.items() if name.lower() in keys}
    return replace(backend, metrics=(*backend.metrics, *added), groups=groups | {HARDWARE_SET: _names(added)})


def group_names() -> list[str]:
    return [name for backend in select_backends(None) for name in _discover(backend).groups]


def offered_rows() -> list[tuple[str | None, ...]]:
    """Back end, set, the metric's fields and a reason, for each back end that works here."""
    rows: list[tuple[str | None, ...]] = []
    for backend in select_backends(None):
        found = _discover(backend)
        rows += [
            (backend.name, name, *one, None) for name, group in _sets_of(backend, found) for one in group
        ]
        if found.reason is not None:
            rows.append((backend.name, HARDWARE_SET, None, None, None, found.reason))
    return rows


def _sets_of(backend: Backend, found: Discovered) -> Iterator[tuple[str, Sequence[Metric]]]:
    fixed = [metric for metric in backend.metrics if metric.name != backend.default_group]
    sets = known_sets()
    for name in ("default", *backend.sets):
        yield name, select_metrics(name, fixed, sets)
    yield from found.groups.items()
