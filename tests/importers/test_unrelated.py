"""Files of different runs, in one folder, never open as one run that was idle in between."""

import re

import pytest

from tests.importers import written_reports as reports
from tests.importers import written_traces as traces
from tests.importers.written_databases import STARTED_NS, rocpd_tables, small_export, write_database
from tests.importers.written_traces import load, refusal
from tests.importers.written_xplanes import jax_run

HOUR_NS = 3600 * 10**9


def later(text, by_ns):
    return re.sub(r"\b\d{16}\b", lambda time: str(int(time[0]) + by_ns), text)


def csv(text, name):
    return lambda path, by_ns: path.with_name(f"{path.name}{name}.csv").write_text(later(text, by_ns))


def rocprof_json(path, by_ns):
    written = traces.rocprof_json(path.parent, traces.json_run())
    path.with_name(f"{path.name}_run.json").write_text(later(written.read_text(), by_ns))
    written.unlink()


def rocpd(path, by_ns):
    write_database(path.with_suffix(".db"), rocpd_tables(42 if by_ns else 41, by_ns))


def nsys(path, by_ns):
    export = small_export()
    export.tables["TARGET_INFO_SESSION_START_TIME"] = [{"utcEpochNs": STARTED_NS + by_ns}]
    write_database(path.with_suffix(".sqlite"), export.tables)


def torch(path, by_ns):
    events = traces.launch("blur", 1, 10, 20, 5)
    path.with_suffix(".json").write_text(traces.torch_text(events, baseTimeNanoseconds=STARTED_NS + by_ns))


WRITERS = {
    "rocprofv3 csv": csv(traces.KERNELS, "_kernel_trace"),
    "rocprofv3 csv, renamed": csv(traces.KERNELS, ""),
    "rocprofv3 json": rocprof_json,
    "rocpd": rocpd,
    "rocprof v1": csv(reports.RESULTS, ""),
    "ncu": csv(reports.DETAILS, ""),
    "nsys stats": csv(reports.GPU_TRACE, "_cuda_gpu_trace"),
    "nsys": nsys,
    "torch": torch,
    "xplane": lambda path, by_ns: jax_run(path.with_suffix(".xplane.pb"), STARTED_NS + by_ns),
}


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize(("names", "hours"), [("ab", 1), (("rank0", "rank1"), 25 * 24)])
def test_they_are_refused(tmp_path, kind, names, hours):
    WRITERS[kind](tmp_path / names[0], 0)
    assert len(load(tmp_path).commands)
    WRITERS[kind](tmp_path / names[1], hours * HOUR_NS)
    assert re.search("load (one|it alone)", refusal(tmp_path))


@pytest.mark.parametrize("kind", ["nsys", "torch", "xplane"])
def test_ranks_that_never_ran_together_claim_no_idle_time_between_them(tmp_path, kind):
    for rank in range(2):
        WRITERS[kind](tmp_path / f"rank{rank}", rank * HOUR_NS)
    profile = load(tmp_path)
    assert any("different runs" in note for note in profile.notes)
    assert profile.utilization()["idle_ns"].sum() < HOUR_NS / 2
    assert profile.breakdown().query("kind != 'unknown'")["time_ns"].sum() < HOUR_NS / 2
