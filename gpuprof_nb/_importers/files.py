"""Recognising a file by its content, and handing it to its reader."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gpuprof_nb._importers.csvtable import CsvTable, find_header
from gpuprof_nb._importers.jsonstream import JsonStream
from gpuprof_nb._importers.rocprof import common
from gpuprof_nb._importers.rocprof.csv_files import TIMELINES, CsvReader, kind_of
from gpuprof_nb._importers.rocprof.json_file import ProcessReader
from gpuprof_nb._importers.text import Fault, open_text
from gpuprof_nb._importers.torch import HEADER_KEYS, TorchReader
from gpuprof_nb._importers.trace import Trace

FORMATS = (
    "load reads .gpuprof files, torch.profiler traces (JSON, plain or gzipped) and rocprofv3 output "
    "(JSON, or CSV files singly or as a folder)"
)
_ROCPROF_KEY = "rocprofiler-sdk-tool"
_JSON = re.compile(r'\s*(\{\s*(["}]|$)|\[\s*([\[{\]]|$))')
_REFUSALS = {
    "empty": "the file is empty; let the profiler finish writing, or copy the file again",
    "database": "this is an SQLite database; if rocprofv3 wrote it, run rocprofv3 with --output-format json, "
    "or convert it to CSV with `rocpd convert`",
    "stats": "this rocprofv3 file holds only totals; load the kernel_trace file beside it, or the folder",
    "agents": "this rocprofv3 file only lists devices; load the kernel_trace file beside it, or the folder",
    "unknown": f"this is not a known kind of profile; {FORMATS}",
}


@contextmanager
def naming(path: Path) -> Iterator[None]:
    try:
        yield
    except Fault as fault:
        raise ValueError(f"cannot load {path}: {fault}") from None


def recognise(path: Path) -> str:
    """From the file's beginning: `rocprof`, `torch`, `json`, a kind of CSV file, or a key of `_REFUSALS`."""
    with naming(path):
        with open_text(path) as text:
            head = text.read(1 << 16)
        if not head.strip():
            return "empty"
        if head.startswith("SQLite format 3"):
            return "database"
        if _JSON.match(head):
            if f'"{_ROCPROF_KEY}"' in head:
                return "rocprof"
            return "torch" if re.search('"(schemaVersion|traceEvents)"', head) else "json"
        with open_text(path) as text:
            header = find_header(text)
        return (header and kind_of(header.columns)) or "unknown"


def read_files(groups: list[list[Path]]) -> Trace:
    """Each group holds the files of one process."""
    trace, processes = Trace(), 0
    for group in groups:
        reader = CsvReader(trace, processes)
        count = 1
        for path in group:
            kind = recognise(path)
            with naming(path), open_text(path) as text:
                if kind in ("rocprof", "torch", "json"):
                    count = _read_json(JsonStream(path, text), trace, processes)
                elif kind in TIMELINES or (kind == "agents" and len(group) > 1):
                    header = find_header(text)
                    assert header is not None
                    reader.read(kind, CsvTable(text, header))
                else:
                    raise Fault(_REFUSALS[kind])
        processes += count
    return trace


def _read_json(stream: JsonStream, trace: Trace, first_process: int) -> int:
    """Returns how many processes the file holds."""
    torch, header = TorchReader(trace), dict[str, Any]()
    processes = None
    if stream.at_array:
        torch.read_events(stream)
    else:
        for key in stream.members():
            if key == "traceEvents":
                torch.read_events(stream)
                header[key] = True
            elif key == _ROCPROF_KEY:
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
        raise Fault(f"this JSON is from neither torch.profiler nor rocprofv3; {FORMATS}")
    torch.finish(header)
    return 1
