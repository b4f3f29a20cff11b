"""The public tables, and a finished recording of them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePath
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from gpuprof_nb._model.chunks import chunks
from gpuprof_nb._model.columns import SCHEMAS
from gpuprof_nb._model.holders import Holder
from gpuprof_nb._model.metrics import Metric
from gpuprof_nb._model.names import place_text
from gpuprof_nb._model.records import MISSING, Source, lines_of
from gpuprof_nb._model.schema import RECORDED
from gpuprof_nb._model.text import encodable

T = TypeVar("T")


def categories(values: Sequence[str | None], rows: np.ndarray) -> pd.Categorical:
    """`values[rows]`, without a Python object for each row."""
    distinct = pd.Categorical(pd.array(list(map(encodable, values)), dtype="string"))
    return pd.Categorical.from_codes(distinct.codes[rows], dtype=distinct.dtype)


def _typed(values: Any, dtype: str) -> "pd.Series[Any]":
    column = pd.Series(values, dtype=dtype, copy=False)
    if dtype == "category":  # whose own type would otherwise depend on the values, and on pandas' version
        names: Any = column.cat.categories.astype("string")
        column = column.cat.rename_categories(names)
    return column


def table(name: str, columns: Mapping[str, Any]) -> pd.DataFrame:
    """The table `name`, with its columns in their order and dtypes. One that is not given is all NA."""
    size = max(map(len, (columns[column] for column in SCHEMAS[name] if column in columns)), default=0)
    typed = {
        column: _typed(columns[column] if column in columns else np.full(size, None), dtype)
        for column, dtype in SCHEMAS[name].items()
    }
    return pd.DataFrame(typed, copy=False)


def table_of_rows(name: str, rows: list[tuple[Any, ...]]) -> pd.DataFrame:
    return table(
        name, {column: [encodable(row[i]) for row in rows] for i, column in enumerate(SCHEMAS[name])}
    )


def stacked(parts: list[pd.DataFrame]) -> pd.DataFrame:
    """One below the other. A categorical column stays one."""
    for column in parts[0].select_dtypes("category"):
        if any(part[column].dtype != parts[0][column].dtype for part in parts):
            names = sorted({one for part in parts for one in part[column].cat.categories})
            dtype = pd.CategoricalDtype(pd.Index(names, dtype="string"))
            parts = [part.astype({column: dtype}) for part in parts]
    return pd.concat(parts, ignore_index=True)


def rows_of(frame: pd.DataFrame) -> list[tuple[Any, ...]]:
    """The reverse of `table_of_rows`: Python's own values, with None for NA."""
    columns = (column.to_numpy(object, copy=True) for _, column in frame.items())
    return list(zip(*(np.where(pd.isna(values), np.array(None), values) for values in columns), strict=True))


def nullable(values: np.ndarray) -> pd.arrays.IntegerArray:
    return pd.arrays.IntegerArray(values, values == MISSING)


def plain(column: "pd.Series[Any]") -> np.ndarray:
    """The reverse of `nullable`."""
    return column.to_numpy(dtype=np.int64, na_value=MISSING)


def rows_of_series(samples: pd.DataFrame, series: list[tuple[str, str]]) -> Iterator[np.ndarray]:
    """The positions of each device's and metric's samples."""
    if len(series) > 100:  # a pass for each would take the square of their number
        groups = samples.groupby(["device", "metric"], observed=True).indices
        yield from (np.asarray(groups.get(key, ()), np.intp) for key in series)
        return
    for device, metric in series:  # grouping tens of millions of rows would take several times their memory
        rows = np.flatnonzero(samples["metric"].array == metric)
        yield rows[samples["device"].array[rows] == device]


class Sampled(NamedTuple):
    device: str
    metric: Metric
    resolution_ns: int
    times: np.ndarray
    values: np.ndarray


def narrow(codes: np.ndarray) -> np.ndarray:
    """In the smallest signed type that holds them."""
    return codes.astype(np.min_scalar_type(min(int(codes.min(initial=0)), -1 - int(codes.max(initial=0)))))


def renumbered(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Codes from 0 in order of appearance, and the old code of each."""
    used = pd.unique(codes)
    new = np.zeros(int(used.max(initial=0)) + 1, np.int64)
    new[used] = np.arange(len(used))
    return narrow(new)[codes], used


class Compact:
    """A table that is not in pandas: each row's site, a small table of sites, and other columns on demand.

    All that is shown under a cell reads this form, which needs a sixth of the memory.
    """

    def __init__(
        self,
        name: str,
        site: np.ndarray,
        sites: pd.DataFrame,
        column: Callable[[str], Any],
        keep: Callable[[pd.DataFrame], pd.DataFrame] = lambda rows: rows,
    ) -> None:
        self.site = site  # rows of `sites`, which are in order of appearance and all used
        self.sites = sites
        self._name, self._column, self._keep = name, column, keep
        self._sums: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.site)

    def __getitem__(self, column: str) -> np.ndarray:
        """Whole numbers, with MISSING for NA. They may be shared, or unpacked anew at each call."""
        return np.asarray(
            plain(self.sites[column])[self.site] if column in self.sites else self._column(column)
        )

    def where(self, chosen_sites: "pd.Series[bool]") -> np.ndarray:
        """For each row, whether its site is one of these."""
        return np.asarray(chosen_sites.to_numpy(bool)[self.site])

    def take(self, rows: np.ndarray) -> "Compact":
        site, used = renumbered(self.site[rows])
        sites = self.sites.iloc[used].reset_index(drop=True)
        return Compact(self._name, site, sites, lambda column: self._column(column)[rows], self._keep)

    def at_sites(self, site: np.ndarray, sites: pd.DataFrame) -> "Compact":
        return Compact(self._name, site, sites, self._column, self._keep)

    def with_columns(self, **given: np.ndarray) -> "Compact":
        def column(name: str) -> Any:
            return given[name] if name in given else self._column(name)

        return Compact(self._name, self.site, self.sites, column, self._keep)

    @cached_property
    def counts(self) -> np.ndarray:
        """Of rows, for each site."""
        counts = (
            np.bincount(self.site[rows], None, len(self.sites)) for rows in chunks(len(self), len(self.sites))
        )
        return sum(counts, np.zeros(len(self.sites), np.int64))

    def sums(self, column: str) -> np.ndarray:
        """Two rows, with a value for each site: how many of its values are known, and their sum."""
        if column not in self._sums:
            values, found = self[column], np.array([self.counts, 0 * self.counts])
            for rows in chunks(len(self)):
                site, own = self.site[rows].astype(np.intp), values[rows]
                np.subtract.at(found[0], site[unknown := own == MISSING], 1)
                np.add.at(found[1], site, np.where(unknown, 0, own))
            self._sums[column] = found
        return self._sums[column]

    def frame(self) -> pd.DataFrame:
        columns: dict[str, Any] = {
            str(field): (own.to_numpy() if own.dtype == object else own.array)[self.site]
            for field, own in self.sites.items()
        }
        for column, dtype in SCHEMAS[self._name].items():
            if column not in columns:
                columns[column] = nullable(self._column(column)) if dtype == "Int64" else self._column(column)
        rows = table(self._name, columns)
        return self._keep(rows.assign(worker=columns["worker"]) if "worker" in columns else rows)


class Tables(Mapping[str, pd.DataFrame]):
    """Every recorded table, by name. One that is not given is empty. A compact one is made on first use."""

    def __init__(self, **given: pd.DataFrame | Compact) -> None:
        if unknown := given.keys() - RECORDED.keys():
            raise TypeError(f"no table is called {min(unknown)!r}")
        self.frames = {name: rows for name, rows in given.items() if isinstance(rows, pd.DataFrame)}
        self.compacts = {name: rows for name, rows in given.items() if isinstance(rows, Compact)}

    def __getitem__(self, name: str) -> pd.DataFrame:
        if name not in self.frames:
            self.frames[name] = self.compacts[name].frame() if name in self.compacts else table(name, {})
        return self.frames[name]

    def __iter__(self) -> Iterator[str]:
        return iter(RECORDED)

    def __len__(self) -> int:
        return len(RECORDED)

    def __getstate__(self) -> dict[str, Any]:
        return {"frames": dict(self), "compacts": {}}

    def derived(self, kind: type[T], make: Callable[[], T]) -> T:
        """What several analyses work out from these tables, made once."""
        known: dict[type, T] = vars(self).setdefault("_derived", {})
        if kind not in known:
            known[kind] = make()
        return known[kind]

    def size(self, name: str) -> int:
        return len(self.compacts[name] if name in self.compacts else self[name])

    def replaced(self, **given: pd.DataFrame | Compact) -> "Tables":
        new = Tables(**given)
        new.frames |= {name: rows for name, rows in self.frames.copy().items() if name not in given}
        new.compacts |= {name: rows for name, rows in self.compacts.copy().items() if name not in given}
        return new


@dataclass(frozen=True)
class Recording:
    """Plain data: all that analyses and views may know of a run. Each table is also an attribute."""

    tables: Tables
    duration_ns: int
    device_names: dict[str, str]
    dropped: dict[str, int]
    notes: list[str]
    stats: dict[str, Any]
    sources: dict[str, Source] = field(default_factory=dict)  # by the `file` of the tables
    main_thread: int | None = None  # the one that began the session
    unordered_queues: dict[str, list[int]] = field(default_factory=dict)  # by device
    host_devices: list[str] = field(default_factory=list)  # those that run on the host's own cores
    # Where it came from: `recorder`, `started` (ISO 8601), `versions`, and an import's `origin_ns`.
    # Also what the two properties below read.
    about: dict[str, Any] = field(default_factory=dict)
    process: str | None = None  # the one whose own labels its devices have. No file keeps this.
    # After an out-of-memory error, what held memory then. It has the user's own strings, so no file keeps it.
    holders: list[Holder] | None = None
    selected_ns: tuple[int, int] | None = None  # the range of time that a view has cut it to

    def __post_init__(self) -> None:
        vars(self).update(encodable(vars(self)))

    def __getattr__(self, name: str) -> pd.DataFrame:
        if name not in RECORDED:
            raise AttributeError(name)
        return self.tables[name]

    def with_tables(self, **tables: pd.DataFrame | Compact) -> "Recording":
        return replace(self, tables=self.tables.replaced(**tables))

    @property
    def counter_devices(self) -> dict[str, list[str]]:
        """For a device with commands: the other labels under which the same hardware has counters."""
        return self._lists_about("counter_devices")

    @property
    def metric_groups(self) -> dict[str, list[str]]:
        """The driver's groups that were asked for, which a machine without that driver cannot know."""
        return self._lists_about("metric_groups")

    def _lists_about(self, key: str) -> dict[str, list[str]]:
        found = self.about.get(key)  # a file can hold anything here
        entries = found.items() if isinstance(found, dict) else ()
        return {name: list(map(str, items)) for name, items in entries if isinstance(items, list)}

    @property
    def size_bytes(self) -> int:
        """About what it takes once every table has been asked for."""
        return sum(7 * self.tables.size(name) * len(SCHEMAS[name]) for name in RECORDED)

    def series(
        self, names: Collection[str] | None = None, devices: Collection[str] | None = None
    ) -> Iterator[Sampled]:
        """Each metric that has samples, in the order of `metrics`."""
        samples, metrics = self.samples, self.metrics
        times, values = samples["time_ns"].to_numpy(), samples["value"].to_numpy()
        described = metrics.loc[metrics["available"] & metrics["resolution_ns"].notna()]
        chosen = [
            (device, Metric(*metric), resolution_ns)
            for device, *metric, resolution_ns in described.to_numpy()[:, :5]
            if (names is None or metric[0] in names) and (devices is None or device in devices)
        ]
        found = rows_of_series(samples, [(device, metric.name) for device, metric, _ in chosen])
        for one, rows in zip(chosen, found, strict=True):
            if len(rows):
                yield Sampled(*one, times[rows], values[rows])

    def source_of(self, file: str) -> Source:
        return self.sources.get(file) or Source(PurePath(file).name, None)

    def label_of(self, file: str | None) -> str | None:
        return None if file is None else self.source_of(file).label

    def full_label_of(self, file: str) -> str:
        """With its folder, unless it is a cell, whose file name says nothing."""
        return label if (label := self.source_of(file).label).startswith("In[") else file

    def code_at(self, places: Iterable[tuple[str | None, int | None]]) -> list[str | None]:
        """The text of each of those lines, where it is known."""
        texts = {file: lines_of(source.text) for file, source in self.sources.items()}
        found = ((texts.get(file or "", []), line or 0) for file, line in places)
        return [(text[line - 1].strip() or None) if 0 < line <= len(text) else None for text, line in found]

    def place_text(self, file: str | None, line: int | None) -> str:
        return place_text(self.label_of(file), line)
