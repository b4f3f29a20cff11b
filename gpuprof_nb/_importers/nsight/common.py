"""What the readers of NVIDIA's files have in common."""

import re

from gpuprof_nb._importers.trace import Trace

EXPORT = "nsys export --type sqlite"
_CURES = {
    "work": "Run nsys profile with --trace=cuda,nvtx, and load the report or its SQLite export.",
    "calls": "Load the report or its SQLite export, recorded with --trace=cuda.",
    "memory": "Run nsys profile with --cuda-memory-usage=true, and load the report or its SQLite export.",
    "syncs": "Only the report and its SQLite export name streams.",
    "bytes": "Load the report or its SQLite export.",
}
# By Nsight's own numbers: its label, and the usual short form.
DIRECTIONS = {
    1: ("Host-to-Device", "HtoD"),
    2: ("Device-to-Host", "DtoH"),
    3: ("Host-to-Array", "HtoA"),
    4: ("Array-to-Host", "AtoH"),
    5: ("Array-to-Array", "AtoA"),
    6: ("Array-to-Device", "AtoD"),
    7: ("Device-to-Array", "DtoA"),
    8: ("Device-to-Device", "DtoD"),
    9: ("Host-to-Host", "HtoH"),
    10: ("Peer-to-Peer", "PtoP"),
    11: ("Unified Host-to-Device", "Unified HtoD"),
    12: ("Unified Device-to-Host", "Unified DtoH"),
    13: ("Unified Device-to-Device", "Unified DtoD"),
}
FILL_NAME = "Memset"


def claim(trace: Trace) -> None:
    trace.recorder, trace.backend, trace.cures = "Nsight Systems", "nvidia", _CURES


def copy_name(direction: str, source: str | None, destination: str | None) -> str:
    """As torch.profiler names a copy."""
    ends = f" ({source} -> {destination})" if source and destination else ""
    return f"Memcpy {direction}".rstrip() + ends


def axes(text: str) -> list[int]:
    """
    >>> axes("(256, 1, 1)"), axes("  64    2    1"), axes("256")
    ([256, 1, 1], [64, 2, 1], [])
    """
    found = re.findall(r"[0-9]{1,10}", text[:100])
    return list(map(int, found)) if len(found) == 3 else []
