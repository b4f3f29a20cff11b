"""All of a recording's spans as columns, from which any range of time is drawn at its full resolution."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.cluster.labelling import positions
from gpuprof_nb._analysis.framework.tree import SpanTree, span_tree
from gpuprof_nb._analysis.grouping import codes_of, compact
from gpuprof_nb._analysis.names import kernel_label
from gpuprof_nb._analysis.progress_series import DEEPEST
from gpuprof_nb._analysis.regions import parent_rows
from gpuprof_nb._model.chunks import chunks
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.spans import COLLECTIVE, PHASE, PHASES
from gpuprof_nb._model.tables import Compact, Recording, narrow, plain, rows_of
from gpuprof_nb._store.batch import Codes
from gpuprof_nb._views import labels
from gpuprof_nb._views.heat import RecordedHeat
from gpuprof_nb._views.reduce import Spans, bars_of
from gpuprof_nb._views.result.groups import Groups, with_lane_queues
from gpuprof_nb._views.result.host import host_spans
from gpuprof_nb._views.scene import (
    BUILDS,
    COLLECTIVES,
    HELD,
    HOST_LANE,
    MOST_LANES,
    OTHERS,
    PHASE_LANE,
    REGIONS,
    REST,
    WAITS,
    Look,
    lane_labels,
    region_lanes,
)
from gpuprof_nb._views.step_split import COLOURS
from gpuprof_nb._views.worker_lanes import HIDDEN

_KEPT_REGIONS = 6
_PLACE = ["file", "line", "global_size", "local_size"]
_FIXED_LOOKS = {
    WAITS: labels.WAIT_LOOK,
    BUILDS: ("compilation", labels.BUILD_COLOUR),
    REGIONS: labels.REGIONS_LOOK,
    OTHERS: labels.OTHERS_LOOK,
    HELD: labels.HELD_LOOK,
}


def _depths(regions: pd.DataFrame) -> np.ndarray:
    """Up to the number of lanes, which stands for any deeper one too."""
    parents = parent_rows(regions)
    depths = np.zeros(len(regions), np.int64)
    for _ in range(DEEPEST):
        depths = np.where(parents < 0, 0, depths[parents] + 1)
    return depths


def _queue_lanes(commands: Compact) -> tuple[np.ndarray, list[tuple[int, str]]]:
    """Each command's lane, and the lanes' labels. The busiest queues have lanes of their own."""
    sites = with_lane_queues(commands.sites)
    codes, firsts = codes_of(sites["device"], sites["queue"])
    queues = rows_of(sites[["device", "queue"]].iloc[firsts])
    busy = np.bincount(codes, commands.sums("duration_ns")[1], len(queues))
    for code in np.argsort(-busy, kind="stable")[MOST_LANES:]:
        if queues[code][1] != COLLECTIVES:
            queues[code] = (queues[code][0], REST)
    lanes: Codes[tuple[object, ...]] = Codes()
    return narrow(np.array([*map(lanes.code, queues)], np.int64))[codes][commands.site], lane_labels(
        lanes.values
    )


class Timeline:
    def __init__(self, recording: Recording, like: "Timeline | None" = None) -> None:
        """`like` has the same commands at other times, and lends its lanes and colours."""
        self._recording = recording
        self._places: list[tuple[pd.DataFrame, int]] = []  # by site: a table and its row
        self._site_texts: dict[int, str] = {}
        commands = compact(recording)
        self._queues: tuple[np.ndarray, list[tuple[int, str]]] = (
            like._queues if like is not None else _queue_lanes(commands)
        )
        lane, self.lanes = self._queues[0], self._queues[1].copy()
        self._groups: Groups | None = None if like is None else like._groups
        if like is None and len(recording.workers):
            self._groups = Groups(recording)
        if self._groups is not None:
            lane = self._groups.of_commands
        name, name_rows = codes_of(commands.sites["name"])
        self.names: list[str] = commands.sites["name"].iloc[name_rows].tolist()
        totals = np.bincount(name, commands.sums("duration_ns")[1], len(self.names))
        self._major: dict[int, str] = self._colour_the_largest(totals) if like is None else like._major
        self._kept = list(self._major)  # names that stay apart in merged bars
        self._looks: dict[int, Look] = _FIXED_LOOKS | {
            code: (kernel_label(recording, text), self._major.get(code, labels.MINOR_COLOUR))
            for code, text in enumerate(self.names)
        }
        size = narrow(np.maximum(commands["bytes"], -1))
        times = commands["start_ns"], commands["end_ns"]
        # Every command has a row in the first, and one without times is in no range.
        self._parts = [
            Spans(lane, narrow(name)[commands.site], self._sites(commands), *times, size),
            self._host_spans("waits", WAITS),
            self._host_spans("compilations", BUILDS),
            self._region_spans(recording.regions),
        ]
        self._add_collectives(compact(recording, "spans"))
        if recording.tables.size("compilations"):
            self.lanes.append((BUILDS, "compiling"))
        if like is None and self._groups is None and recording.tables.size("spans"):
            self._add_phases(span_tree(recording))
        self._line_names = slice(0)
        # A replay has no samples, and a cluster has a main thread in each process.
        self._host = host_spans(recording) if like is None and self._groups is None else None
        if self._host is not None:
            self._add_lines(self._host[0], self._host[1].names.values)
        self.workers: dict[int, str] = {}  # by lane
        if self._groups is not None:
            self.lanes, self.workers = self._groups.labels(
                np.concatenate([part.lane[part.start != MISSING] for part in self._parts])
            )

    @property
    def heat(self) -> RecordedHeat | None:
        return None if self._groups is None else self._groups.heat

    @property
    def devices(self) -> set[str] | None:
        """Those whose counters are plotted, unless that is all."""
        return None if self._groups is None else self._groups.devices

    def __len__(self) -> int:
        return sum(int(np.count_nonzero(part.start != MISSING)) for part in self._parts)

    def bars(self, start_ns: int, end_ns: int, budget: int, picked: int | None = None) -> np.ndarray:
        """Where they must be merged, the lesser names become one, but for the picked one."""
        pieces = [part.take(rows) for part in self._parts for rows in chunks(len(part.start))]
        insides = [(spans.start <= end_ns) & (spans.end >= start_ns) for spans in pieces]
        for spans, inside in zip(pieces, insides, strict=True) if self._groups is not None else ():
            inside &= spans.lane != HIDDEN
        count = sum(map(np.count_nonzero, insides))
        # Negative names count from the end.
        folded = np.append(np.full(len(self._looks), REGIONS), sorted(_FIXED_LOOKS))
        folded[: len(self.names)] = OTHERS
        folded[self._line_names] = self._line_names.stop
        kept = [*self._kept, *([] if picked is None else [picked])]
        folded[kept] = kept

        def shown(spans: Spans, inside: np.ndarray) -> Spans:
            spans = spans if inside.all() else spans.take(np.flatnonzero(inside))
            return spans._replace(name=folded[spans.name]) if count > budget else spans

        return bars_of(map(shown, pieces, insides), int(count), start_ns, end_ns, budget)

    def look_of(self, name: int) -> Look:
        return self._looks[name]

    def site_text(self, site: int) -> str:
        if self._host is not None and site >= len(self._places):
            return self._host[1].callers(site - len(self._places))
        if site not in self._site_texts:
            rows, row = self._places[site]
            file, line, outer, inner = (rows[c].array[row] if c in rows else None for c in _PLACE)
            place = self._recording.place_text(*(None if pd.isna(part) else part for part in (file, line)))
            self._site_texts[site] = labels.site_text(place, outer, inner)
        return self._site_texts[site]

    @staticmethod
    def _colour_the_largest(totals: np.ndarray, palette: Sequence[str] = labels.PALETTE) -> dict[int, str]:
        """Each keeps the colour that it had in the live view, unless a larger one has that."""
        wanting: defaultdict[str, list[int]] = defaultdict(list)
        for code in np.argsort(-totals, kind="stable")[: len(palette)].tolist():
            wanting[labels.colour_of(code, palette)].append(code)
        spare = (colour for colour in palette if colour not in wanting)
        return {
            code: next(spare) if rank else colour
            for colour, codes in wanting.items()
            for rank, code in enumerate(codes)
        }

    def _add_collectives(self, spans: Compact) -> None:
        """Those that run on the host."""
        if not (chosen := spans.sites["kind"].isin([COLLECTIVE])).any():
            return
        rows, lane = spans.take(spans.where(chosen)), 1 + max(-1, *(code for code, _ in self.lanes))
        self.lanes.insert(lane, (lane, "collectives"))
        groups = self._groups
        lanes = np.full(len(rows), lane) if groups is None else groups.of_collectives(rows.sites)[rows.site]
        name, size = (np.broadcast_to(value, len(rows)) for value in (HELD, MISSING))
        self._parts.append(Spans(lanes, name, self._sites(rows), rows["start_ns"], rows["end_ns"], size))

    def _add_phases(self, tree: SpanTree) -> None:
        first = max(-1, *self._looks) + 1
        names = np.select([tree.named(one, PHASE) for one in PHASES], first + np.arange(len(PHASES)), -1)
        if (names >= 0).any():
            self._looks |= enumerate(zip(PHASES, COLOURS, strict=False), first)
            self._kept += range(first, first + len(PHASES))
            spans = Spans(*np.broadcast_arrays(PHASE_LANE[0], names, -1, tree.start, tree.end, -1))
            self._parts.append(spans.take(names >= 0))
            self.lanes.insert(0, PHASE_LANE)

    def _add_lines(self, spans: Spans, names: list[str]) -> None:
        first, totals = max(-1, *self._looks) + 1, np.bincount(spans.name, spans.end - spans.start)
        major = self._colour_the_largest(totals, labels.LINE_COLOURS)
        looks = [(name, major.get(code, labels.GREY)) for code, name in enumerate(names)]
        self._looks |= enumerate([*looks, labels.OTHER_LINES_LOOK], first)
        self._line_names = slice(first, first + len(names))
        self._kept += [first + code for code in major]
        self._parts.append(spans._replace(name=spans.name + first, site=spans.site + len(self._places)))
        self.lanes.insert(0, HOST_LANE)

    def _sites(self, rows: Compact) -> np.ndarray:
        codes, firsts = codes_of(*(rows.sites[column] for column in _PLACE if column in rows.sites))
        self._places += [(rows.sites, row) for row in firsts.tolist()]
        return np.asarray(narrow(codes + len(self._places) - len(firsts))[rows.site])

    def _grouped(self, rows: pd.DataFrame, lanes: np.ndarray) -> np.ndarray:
        return lanes if self._groups is None else self._groups.of_host(rows, lanes)

    def _host_spans(self, table: str, code: int) -> Spans:
        rows = compact(self._recording, table)
        lanes = narrow(self._grouped(rows.sites, np.full(len(rows.sites), code)))[rows.site]
        name, size = (np.broadcast_to(value, len(rows)) for value in (code, MISSING))
        return Spans(lanes, name, self._sites(rows), rows["start_ns"], rows["end_ns"], size)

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
