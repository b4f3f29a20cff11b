"""Recognising a file by its beginning, and what to do with one that cannot be read."""

import re
import shlex
from pathlib import Path

from gpuprof_nb._importers.csvtable import find_header
from gpuprof_nb._importers.database import MAGIC, Database
from gpuprof_nb._importers.text import Fault, open_bytes, open_text

FORMATS = (
    "load reads .gpuprof files, torch.profiler traces, Nsight Systems' reports and exports, "
    "Nsight Compute's CSV, the output of rocprofv3 and rocprof, and XPlane files from JAX and TensorFlow"
)
ROCPROF_KEY = "rocprofiler-sdk-tool"
NSYS_REPORTS = ("nsys commands", "nsys calls", "nsys ranges", "nsys launches", "nsys projected ranges")
# The first kind that has one of these tables.
_DATABASES = {
    "nvprof": ("StringTable", "CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL"),
    "nsys": (
        "StringIds",
        "CUPTI_ACTIVITY_KIND_KERNEL",
        "NVTX_EVENTS",
        "META_DATA_EXPORT",
        "EXPORT_META_DATA",
    ),
    "rpd": ("rocpd_op",),
    "rocpd": ("rocpd_kernel_dispatch", "rocpd_metadata"),
}
_JSON = re.compile(r'\s*(\{\s*(["}]|$)|\[\s*([\[{\]]|$))')
_BEGINNINGS = {
    "database": re.escape(MAGIC),
    "nsys-rep": b"NVIDIA Tegra Profiler Report",
    "ncu-rep": b"NVR\0",
    "hdf": b"\x89HDF",
    # It has no magic number, but begins with a plane: a length, perhaps an id, and a name.
    "xplane": rb"\n[\x80-\xff]{0,4}[\0-\x7f](\x08[\x80-\xff]{0,9}[\0-\x7f])?\x12.(/host:|/device:|Task Env)",
}
_ENDINGS = {
    "nsys-rep": (".nsys-rep",),
    "qdrep": (".qdrep",),
    "qdstrm": (".qdstrm",),
    "ncu-rep": (".ncu-rep", ".ncu-repz", ".nsight-cuprof-report"),
    "nvprof": (".nvvp", ".nvprof"),
    "perfetto": (".pftrace", ".perfetto-trace", ".perfetto"),
    "otf2": (".otf2",),
    "xplane": (".xplane.pb",),
}
_TO_SQLITE = "run `nsys export --type sqlite {file}`, and load the .sqlite file that it writes"
_TO_CSV = "run `ncu --import {report} --csv --print-units base > kernels.csv`, and load that"
_AS_ROCPD = "if rocprofv3 wrote it, run that with `--output-format rocpd`, and load the .db file"
_REFUSALS = {
    "empty": "the file is empty; let the profiler finish writing, or copy the file again",
    "stats": "this rocprof file holds only totals; load the kernel_trace or results.csv file beside it, "
    "or the folder",
    "agents": "this rocprofv3 file only lists devices; load the kernel_trace file beside it, or the folder",
    "nsys summary": "this is a summary from `nsys stats`, which holds only totals; load the .nsys-rep file, "
    "or the CSV of `nsys stats --report cuda_gpu_trace --format csv --output . REPORT.nsys-rep`",
    "ncu summary": "this is a summary from Nsight Compute, which lists no launches; without --print-summary, "
    + _TO_CSV.format(report="REPORT.ncu-rep"),
    "ncu-rep": "this is an Nsight Compute report; " + _TO_CSV.format(report="{file}"),
    "qdrep": f"this is a report of an older Nsight Systems; {_TO_SQLITE}",
    "qdstrm": "this is Nsight Systems' raw stream; run `QdstrmImporter -i {file}`, and load its report",
    "hdf": "this is an HDF5 file; if nsys exported it, " + _TO_SQLITE.format(file="REPORT.nsys-rep"),
    "nvprof": "this is from nvprof or the Visual Profiler; record again with `nsys profile PROGRAM`, "
    "and load the .nsys-rep file",
    "perfetto": f"this is a Perfetto trace; {_AS_ROCPD}",
    "otf2": f"this is an OTF2 trace; {_AS_ROCPD}",
    "rpd": "this is a database of rocmProfileData; record again with `rocprofv3 --runtime-trace -- PROGRAM`",
    "xla json": "this is the shortened trace that JAX or TensorFlow writes for a viewer; load the .xplane.pb "
    "file beside it, or the folder",
    "database": "this is an SQLite database, but from neither `nsys export` nor rocprofv3; "
    "if rocprof v1 wrote it, load the results.csv beside it",
    "unknown": f"this is not a known kind of profile; {FORMATS}",
}
UNREADABLE = _REFUSALS.keys() - {"empty", "database", "unknown"}  # what other profilers write


def refusal(kind: str, path: Path) -> Fault:
    return Fault(_REFUSALS[kind].replace("{file}", shlex.quote(str(path))))


def kind_of_database(database: Database) -> str:
    return next(
        (kind for kind, tables in _DATABASES.items() if any(one in database for one in tables)), "database"
    )


def recognise(path: Path) -> str:
    """A kind of CSV file, `rocprof`, `torch`, `json`, or a key of one of the tables above."""
    with open_bytes(path) as file:
        start = file.read(64)
    named = next(
        (k for k, ends in _ENDINGS.items() if path.name.lower().removesuffix(".gz").endswith(ends)), None
    )
    for kind, beginning in _BEGINNINGS.items():
        if re.match(beginning, start, re.DOTALL):
            return "qdrep" if (kind, named) == ("nsys-rep", "qdrep") else kind
    with open_text(path) as text:
        head = text.read(1 << 16)
    if not head.strip():
        return "empty"
    if _JSON.match(head):
        if f'"{ROCPROF_KEY}"' in head:
            return "rocprof"
        if '"highres-ticks"' in head[:200]:
            return "xla json"
        return "torch" if re.search('"(schemaVersion|traceEvents)"', head) else "json"
    if named:
        return named
    with open_text(path) as text:
        header = find_header(text)
    return header.kind if header else "unknown"
