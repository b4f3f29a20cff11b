"""All of a recording's spans as columns, from which any range of time is drawn at its full resolution."""

from collections import defaultdict

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.cluster.labelling import positions
from gpuprof_nb._analysis.grouping import codes_of
from gpuprof_nb._analysis.progress_series import DEEPEST
from gpuprof_nb._analysis.regions import parent_rows
from gpuprof_nb._model.names import short_names
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.tables import Recording, plain, rows_of
from gpuprof_nb._store.batch import Codes
from gpuprof_nb._store.spill import off_heap
from gpuprof_nb._views import labels
from gpuprof_nb._views.heat import RecordedHeat
from gpuprof_nb._views.reduce import Spans, bars_of
from gpuprof_nb._views.result.groups import Groups
from gpuprof_nb._views.scene import (
    BUILDS,
    MOST_LANES,
    OTHERS,
    REGIONS,
    REST,
    WAITS,
    Look,
    lane_labels,
    region_lanes,
)
from gpuprof_nb._views.worker_lanes import HIDDEN

_KEPT_REGIONS = 6
_PLACE = ["file", "line", "global_size", "local_size"]
_FIXED_LOOKS = {
    WAITS: labels.WAIT_LOOK,
    BUILDS: ("compilation", labels.BUILD_COLOUR),
    REGIONS: labels.REGIONS_LOOK,
    OTHERS: labels.OTHERS_LOOK,
}


def _depths(regions: pd.DataFrame) -> np.ndarray:
    """Up to the number of lanes, which stands for any deeper one too."""
    parents = parent_rows(regions)
    depths = np.zeros(len(regions), np.int64)
    for _ in range(DEEPEST):
        depths = np.where(parents < 0, 0, depths[parents] + 1)
    return depths


def _queue_lanes(commands: pd.DataFrame) -> tuple[np.ndarray, list[tuple[int, str]]]:
    """Each command's lane, and the lanes' labels. The busiest queues have lanes of their own."""
    codes, firsts = codes_of(commands["device"], commands["queue"])
    queues = rows_of(commands[["device", "queue"]].iloc[firsts])
    busy = np.bincount(codes, np.maximum(plain(commands["duration_ns"]), 0), len(queues))
    for code in np.argsort(-busy, kind="stable")[MOST_LANES:]:
        queues[code] = (queues[code][0], REST)
    lanes: Codes[tuple[object, ...]] = Codes()
    return np.array([*map(lanes.code, queues)], np.int64)[codes], lane_labels(lanes.values)


class Timeline:
    def __init__(self, recording: Recording, like: "Timeline | None" = None) -> None:
        """`like` has the same commands at other times, and lends its lanes and colours."""
        self._recording = recording
        self._places: list[tuple[pd.DataFrame, int]] = []  # by site: a table and its row
        self._site_texts: dict[int, str] = {}
        commands = recording.commands
        lane, self.lanes = _queue_lanes(commands if like is None else like._recording.commands)
        self._groups: Groups | None = None if like is None else like._groups
        if like is None and len(recording.workers):
            self._groups = Groups(recording)
        if self._groups is not None:
            lane = self._groups.of_commands
        name, name_rows = codes_of(commands["name"])
        self.names: list[str] = commands["name"].iloc[name_rows].tolist()
        start, end, size = (plain(commands[column]) for column in ("start_ns", "end_ns", "bytes"))
        timed = start != MISSING
        totals = np.bincount(name[timed], (end - start)[timed], len(self.names))
        self._major: dict[int, str] = self._colour_the_largest(totals) if like is None else like._major
        self._kept = list(self._major)  # names that stay apart in merged bars
        self._looks: dict[int, Look] = _FIXED_LOOKS | {
            code: (text, self._major.get(code, labels.MINOR_COLOUR))
            for code, text in enumerate(short_names(self.names).values())
        }
        parts = [
            Spans(lane, name, self._sites(commands), start, end, size).take(timed),
            self._host_spans(recording.waits, WAITS),
            self._host_spans(recording.compilations, BUILDS),
            self._region_spans(recording.regions),
        ]
        if len(recording.compilations):
            self.lanes.append((BUILDS, "compiling"))
        self._spans = Spans(*off_heap([*map(np.concatenate, zip(*parts, strict=True))]))
        self.workers: dict[int, str] = {}  # by lane
        if self._groups is not None:
            self.lanes, self.workers = self._groups.labels(self._spans.lane)

    @property
    def heat(self) -> RecordedHeat | None:
        return None if self._groups is None else self._groups.heat

    @property
    def devices(self) -> set[str] | None:
        """Those whose counters are plotted, unless that is all."""
        return None if self._groups is None else self._groups.devices

    def __len__(self) -> int:
        return len(self._spans.start)

    def bars(self, start_ns: int, end_ns: int, budget: int, picked: int | None = None) -> np.ndarray:
        """Where they must be merged, the lesser names become one, but for the picked one."""
        spans = self._spans
        inside = (spans.start <= end_ns) & (spans.end >= start_ns)
        if self._groups is not None:
            inside &= spans.lane != HIDDEN
        if not inside.all():
            spans = spans.take(np.flatnonzero(inside))
        if len(spans.start) > budget:
            # Negative names count from the end.
            folded = np.append(np.full(len(self._looks), REGIONS), sorted(_FIXED_LOOKS))
            folded[: len(self.names)] = OTHERS
            kept = [*self._kept, *([] if picked is None else [picked])]
            folded[kept] = kept
            spans = spans._replace(name=folded[spans.name])
        return bars_of(spans, start_ns, end_ns, budget)

    def look_of(self, name: int) -> Look:
        return self._looks[name]

    def site_text(self, site: int) -> str:
        if site not in self._site_texts:
            rows, row = self._places[site]
            file, line, outer, inner = (rows[c].array[row] if c in rows else None for c in _PLACE)
            place = self._recording.place_text(*(None if pd.isna(part) else part for part in (file, line)))
            self._site_texts[site] = labels.site_text(place, outer, inner)
        return self._site_texts[site]

    @staticmethod
    def _colour_the_largest(totals: np.ndarray) -> dict[int, str]:
        """Each keeps the colour that it had in the live view, unless a larger one has that."""
        wanting: defaultdict[str, list[int]] = defaultdict(list)
        for code in np.argsort(-totals, kind="stable")[: len(labels.PALETTE)].tolist():
            wanting[labels.colour_of(code)].append(code)
        spare = (colour for colour in labels.PALETTE if colour not in wanting)
        return {
            code: next(spare) if rank else colour
            for colour, codes in wanting.items()
            for rank, code in enumerate(codes)
        }

    def _sites(self, rows: pd.DataFrame) -> np.ndarray:
        codes, firsts = codes_of(*(rows[column] for column in _PLACE if column in rows))
        self._places += [(rows, row) for row in firsts.tolist()]
        return np.asarray(codes + len(self._places) - len(firsts))

    def _grouped(self, rows: pd.DataFrame, lanes: np.ndarray) -> np.ndarray:
        return lanes if self._groups is None else self._groups.of_host(rows, lanes)

    def _host_spans(self, rows: pd.DataFrame, code: int) -> Spans:
        if rows.empty:
            return Spans.none()
        same, starts, ends = np.full(len(rows), code), plain(rows["start_ns"]), plain(rows["end_ns"])
        return Spans(
            self._grouped(rows, same), same, self._sites(rows), starts, ends, np.full(len(rows), MISSING)
        )

    def _known_until(self, rows: pd.DataFrame) -> np.ndarray:
        """The end of the profile, or of what is known of each row's worker."""
        recording = self._recording
        ends = plain(recording.workers["end_ns"])[positions(rows)] if len(recording.workers) else None
        return np.asarray(recording.duration_ns if ends is None else np.minimum(ends, recording.duration_ns))

    def _region_spans(self, regions: pd.DataFrame) -> Spans:
        if regions.empty:
            return Spans.none()
        depths, ends, none = _depths(regions), plain(regions["end_ns"]), np.full(len(regions), -1)
        starts = plain(regions["start_ns"])
        name, firsts = codes_of(regions["name"])
        for code, (text,) in enumerate(rows_of(regions[["name"]].iloc[firsts])):
            self._looks[len(self.names) + code] = labels.region_look(text or "region", code)
        unended = np.flatnonzero(ends == MISSING)
        open_codes, among_open = np.unique(name[unended], return_inverse=True)
        for extra, code in enumerate(open_codes.tolist(), len(self.names) + len(firsts)):
            text, colour = self._looks[len(self.names) + code]
            self._looks[extra] = f"{text} (not ended)", colour
        name[unended] = len(firsts) + among_open
        ends = np.where(ends == MISSING, np.maximum(self._known_until(regions), starts), ends)
        deepest = min(int(depths.max()), DEEPEST - 1)
        self.lanes += region_lanes(deepest + 1)
        lanes = self._grouped(regions, REGIONS - depths)
        spans = Spans(lanes, name + len(self.names), none, starts, ends, none)
        spans = spans.take(depths <= deepest)
        totals = np.bincount(spans.name, spans.end - spans.start)
        self._kept += [code for code in np.argsort(-totals)[:_KEPT_REGIONS].tolist() if totals[code] > 0]
        return spans
