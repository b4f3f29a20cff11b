"""Handing each of a run's files to its reader."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from gpuprof_nb._importers.csvtable import CsvTable, find_header
from gpuprof_nb._importers.database import open_database
from gpuprof_nb._importers.jsonstream import JsonStream, WrongShape
from gpuprof_nb._importers.kinds import (
    FORMATS,
    NSYS_REPORTS,
    ROCPROF_KEY,
    kind_of_database,
    recognise,
    refusal,
)
from gpuprof_nb._importers.nsight.compute import ComputeReader
from gpuprof_nb._importers.nsight.database import read_export
from gpuprof_nb._importers.nsight.exporting import exported
from gpuprof_nb._importers.nsight.stats import ReportReader
from gpuprof_nb._importers.rocprof import common
from gpuprof_nb._importers.rocprof.csv_files import TIMELINES, CsvReader
from gpuprof_nb._importers.rocprof.database import read_rocpd
from gpuprof_nb._importers.rocprof.json_file import ProcessReader
from gpuprof_nb._importers.rocprof.legacy import read_results
from gpuprof_nb._importers.runs import Runs
from gpuprof_nb._importers.text import Fault, open_bytes, open_text
from gpuprof_nb._importers.torch.reader import HEADER_KEYS, TorchReader
from gpuprof_nb._importers.trace import Trace


@contextmanager
def naming(path: Path) -> Iterator[None]:
    try:
        yield
    except Fault as fault:
        raise ValueError(f"cannot load {path}: {fault}") from None


def read_files(groups: list[list[Path]]) -> Trace:
    """Each group holds the files of one process."""
    trace, processes = Trace(), 0
    runs, seen = Runs(trace), set[tuple[int, int]]()
    for number, group in enumerate(groups):
        reader = _GroupReader(trace, processes, is_lone=len(group) == 1)
        for path in group:
            with naming(path):
                reader.read(path, seen)
            runs.add(number, path)
        processes += reader.processes
    runs.refuse_several()
    return trace


class _GroupReader:
    def __init__(self, trace: Trace, first_process: int, is_lone: bool) -> None:
        self._trace, self._first, self.processes = trace, first_process, 1
        self._tables: dict[str, Callable[[CsvTable], None]] = {
            **dict.fromkeys((*TIMELINES, *["agents"] * (not is_lone)), CsvReader(trace, first_process).read),
            **dict.fromkeys(NSYS_REPORTS, ReportReader(trace).read),
            "ncu": ComputeReader(trace).read,
            "rocprof v1": lambda table: read_results(table, trace),
        }

    def read(self, path: Path, seen: set[tuple[int, int]]) -> None:
        kind, trace = recognise(path), self._trace
        with ExitStack() as stack:
            if kind in ("rocprof", "torch", "json"):
                stream = JsonStream(stack.enter_context(open_bytes(path)))
                self.processes = _read_json(stream, trace, self._first)
            elif kind in self._tables:
                header = find_header(text := stack.enter_context(open_text(path)))
                assert header is not None
                self._tables[kind](CsvTable(text, header))
            elif kind == "xplane":
                from gpuprof_nb._importers.xplane import read_xplane  # only these files need protobuf

                read_xplane(path, trace)
            elif kind in ("nsys-rep", "database"):
                path = stack.enter_context(exported(path)) if kind == "nsys-rep" else path
                database = stack.enter_context(open_database(path))
                if (kind := kind_of_database(database)) == "rocpd":
                    self.processes = read_rocpd(database, trace, self._first, seen)
                elif kind == "nsys":
                    read_export(database, trace)
                else:
                    raise refusal(kind, path)
            else:
                raise refusal(kind, path)


def _read_json(stream: JsonStream, trace: Trace, first_process: int) -> int:
    """Returns how many processes the file holds."""
    torch, header = TorchReader(trace), dict[str, Any]()
    processes = None
    foreign = Fault(f"this JSON is from neither torch.profiler nor rocprofv3; {FORMATS}")
    if stream.at_array:
        try:
            torch.read_events(stream)
        except WrongShape as fault:
            raise fault if torch.recognised else foreign from None
    else:
        for key in stream.members():
            if key == "traceEvents":
                torch.read_events(stream)
                header[key] = True
            elif key == ROCPROF_KEY:
                processes = 0
                common.claim(trace)
                for processes in stream.items():
                    ProcessReader(trace, first_process + processes - 1).read(stream)
            elif key == "otherData":
                other = stream.value()
                if isinstance(other, dict) and other.get("recorder") == "gpuprof_nb":
                    raise Fault(
                        "this is a Chrome trace that gpuprof exported, for Perfetto; "
                        "load the .gpuprof file that `save` writes instead"
                    )
            elif key in HEADER_KEYS or key.endswith("_version"):
                header[key] = stream.value()
            else:
                stream.skip()
    stream.finish()
    if processes is not None:
        return processes
    if not torch.recognised and not {"schemaVersion", "traceEvents"} <= header.keys():
        raise foreign
    torch.finish(header)
    return 1
