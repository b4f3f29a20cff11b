"""The `results.csv` of rocprof v1 and v2: a row for each kernel, with a column for each counter."""

import re

from gpuprof_nb._importers.csvtable import CsvTable
from gpuprof_nb._importers.trace import KERNEL, NOTHING, Trace, correlation_id
from gpuprof_nb._model.missing import KERNELS_ALONE
from gpuprof_nb._model.records import MISSING

_NEWER = "Run rocprofv3 with --runtime-trace, and load its output."
_CURES = dict.fromkeys(("work", "calls", "memory", "syncs", "bytes"), _NEWER)
_V1 = ("kernelname", "gpu-id", "queue-id", "grd", "wgr", "beginns", "endns")
_V2 = ("kernel_name", "gpu_id", "queue_id", "grid_size", "workgroup_size", "start_timestamp", "end_timestamp")
_OTHERS = """
    index queue-index pid tid lds scr vgpr arch_vgpr accum_vgpr sgpr fbar wave_size sig obj dispatchns
    completens durationns dispatch_id queue_index lds_per_workgroup scratch_per_workitem correlation_id
"""
_DESCRIPTOR = re.compile(r"(\.kd| \[clone \.kd\]| \(\.kd\))$")


def read_results(table: CsvTable, trace: Trace) -> None:
    trace.recorder, trace.backend, trace.cures = "rocprof", "amd", _CURES
    header, codes, processes = table.header, trace.codes, dict[int, int]()
    kernel, gpu, queue, grid, group, start, end = columns = _V1 if "gpu-id" in table else _V2
    known = {"", *columns, *_OTHERS.split()}
    counters = {c: name for c, name in zip(header.columns, header.names, strict=True) if c not in known}
    rows = trace.counted if counters else trace.work
    for number, _ in enumerate(table):
        process = processes.setdefault(table.optional("pid"), len(processes))
        thread, tie = table.optional("tid"), correlation_id(process, number + 1)
        # The number counts CPUs too, so the GPU's own is unknown.
        what = codes[_DESCRIPTOR.sub("", table.text(kernel))], KERNEL, codes[f"agent:{table.whole(gpu)}"]
        # With no end, the start only gives the order.
        span = table.span(start, end) if start in table else (number, MISSING)
        sizes = codes[(table.whole(grid),), (table.whole(group),)]
        rows.add((process, *what, table.optional(queue), thread, tie, MISSING, *span, MISSING, sizes))
        if (queued := table.optional("dispatchns")) > 0:
            trace.calls.add((process, codes["dispatch"], thread, tie, queued, queued, MISSING, NOTHING))
        for column, name in counters.items():
            if table.is_number(column):
                trace.add_reading(len(rows) - 1, codes[name], table.real(column))
    trace.notes.append(KERNELS_ALONE)
    if start not in table:
        trace.notes.append("To time the kernels, run rocprof with --timestamp on.")
    if doubt := table.doubt_about_times():
        trace.notes.append(doubt)
