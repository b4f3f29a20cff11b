"""rocpd, and what holds for any database."""

import gzip
import sqlite3
import zipfile
from contextlib import closing

import pytest

from gpuprof_nb._api.readers import read_trace
from gpuprof_nb._importers import database
from tests.importers.written_databases import KERNELS, SECRET, rocpd_tables, small_export, write_database
from tests.importers.written_traces import cells, csv_run, load, refusal
from tests.importers.written_xplanes import jax_run


def test_a_rocpd_run(tmp_path):
    profile = load(write_database(tmp_path / "41_results.db", rocpd_tables()))
    assert cells(profile.commands, "id", "name", "enqueued_ns", "start_ns", "end_ns", "bytes", "region") == [
        (0, "MEMORY_COPY_HOST_TO_DEVICE", 0, 200, 900, 7000, None),
        (2, "scale", 2000, 3000, 4001, None, None),
        (3, "blur", 2500, 5000, 9002, None, 0),
    ]
    assert set(cells(profile.commands, "device", "queue", "thread")) == {("hip:1", 3, 41)}
    assert cells(profile.commands, "global_size", "local_size")[1] == ((4096, 2, 1), (64, 1, 1))
    assert cells(profile.dependencies, "id", "after") == [(1, 0), (4, 3)]
    assert cells(profile.regions, "name", "start_ns", "end_ns") == [
        ("step", 2400, 9600),
        ("here", 9700, 9700),
    ]
    assert cells(profile.command_counters, "id", "metric", "value") == [(3, "L2CacheHit", 1 / 3)]
    assert profile._recording.device_names == {"hip:1": "Second GPU"}
    memory = profile.samples.query("metric == 'device.memory'").drop_duplicates("value")
    assert cells(memory, "device", "value") == [("hip:1", 70), ("hip:1", 0)]


def test_a_folder_joins_processes_but_not_runs(tmp_path):
    write_database(csv_run(tmp_path) / "41_results.db", rocpd_tables())
    write_database(tmp_path / "42_results.db", rocpd_tables(42, shift_ns=1000))
    profile = load(tmp_path)
    assert dict(profile.commands["queue"].value_counts()) == {3: 3, 1_000_003: 3}
    assert profile.command_counters["id"].nunique() == 2
    write_database(tmp_path / "43_results.db", rocpd_tables(43, shift_ns=20 * 10**9))
    assert "several runs, as 43_results.db begins 20 s after 42_results.db ends" in refusal(tmp_path)
    write_database(tmp_path / "merged.db", rocpd_tables(42, shift_ns=1000))
    assert "another database holds the same process" in refusal(tmp_path)


def test_a_view_that_drops_kernels_is_refused(tmp_path):
    path = write_database(tmp_path / "a.db", rocpd_tables(), "DELETE FROM kernels WHERE name = 'scale'")
    assert "kernels has 1 of the 2 rows" in refusal(path)


def replaced(folder, query):
    script = f"ALTER TABLE {KERNELS} RENAME TO k; CREATE VIEW {KERNELS} AS {query}"
    return small_export().write(folder / "report.sqlite", script)


JOINED = ", ".join(["StringIds"] * 14)


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("WITH c(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM c) SELECT k.* FROM c, k", "recursive view"),
        (f"SELECT k.* FROM k, {JOINED}", "more than the file can hold"),
        (f"SELECT * FROM k WHERE (SELECT count(*) FROM {JOINED})", "takes more than the limit"),
        ("SELECT * FROM gone", "no such table"),
        ("SELECT * FROM k WHERE length(zeroblob(900000000) || 'x')", "too big"),
    ],
)
def test_a_view_that_would_not_end_is_refused(tmp_path, monkeypatch, query, cause):
    if "takes more" in cause:
        monkeypatch.setattr(database, "QUERY_S", 0.1)
    assert cause in refusal(replaced(tmp_path, query))


def test_a_view_that_ends_is_read(tmp_path):
    assert len(load(replaced(tmp_path, "SELECT * FROM k")).commands) == 4


def test_a_table_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "MOST_ROWS", 5)
    assert "StringIds has more than the limit of 5 rows" in refusal(small_export().write(tmp_path / "a"))


@pytest.mark.parametrize("value", ["'soon'", "'1,2'", "0.5", "x'ff'", str(2**62)])
def test_a_time_that_is_no_whole_number_is_refused(tmp_path, value):
    path = small_export().write(tmp_path / "a", f"UPDATE {KERNELS} SET start = {value}")
    assert f"{KERNELS} has a value of start" in refusal(path)


def test_a_database_that_is_cut_off_is_refused(tmp_path):
    path = small_export().write(tmp_path / "a")
    path.write_bytes(path.read_bytes()[:-9000])
    assert "cut off or damaged" in refusal(path)


def test_ctrl_c_during_a_query_is_not_taken_for_damage(tmp_path):
    def interrupted():
        raise KeyboardInterrupt

    path = replaced(tmp_path, f"SELECT * FROM k WHERE (SELECT count(*) FROM {JOINED})")
    with database.open_database(path) as opened:
        opened._connection.set_progress_handler(interrupted, 100)
        with pytest.raises(KeyboardInterrupt):
            opened.size(KERNELS)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("name", ["a b#c%20.sqlite", "é&mode=rwc.db", "file:x"])
def test_nothing_is_written_whatever_the_name(tmp_path, monkeypatch, name):
    small_export().write(tmp_path / "plain", "PRAGMA journal_mode = WAL").rename(tmp_path / name)
    before = contents(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert len(read_trace(tmp_path.relative_to(tmp_path) / name).commands) == 4
    assert contents(tmp_path) == before


def test_rows_that_are_still_in_the_log_are_read(tmp_path):
    path, copied = small_export().write(tmp_path / "a", "PRAGMA journal_mode = WAL"), tmp_path / "copied"
    copied.mkdir()
    with closing(sqlite3.connect(path, isolation_level=None)) as writer:
        writer.execute(f"UPDATE {KERNELS} SET start = 3333")
        for name in ("a", "a-wal"):
            (copied / name).write_bytes((tmp_path / name).read_bytes())
    before = contents(copied)
    assert load(copied / "a").commands["start_ns"][1] == 3333
    assert contents(copied) == before


def leaking_view(path):
    name = "(SELECT environment FROM rocpd_info_process) AS name, start, end, agent_type_index"
    script = f"ALTER TABLE kernels RENAME TO k; CREATE VIEW kernels AS SELECT {name} FROM k"
    return write_database(path, rocpd_tables(), script)


@pytest.mark.parametrize(
    "write",
    [small_export().write, lambda path: write_database(path, rocpd_tables()), leaking_view, jax_run],
    ids=["nsys", "rocpd", "rocpd with a view of it", "xplane"],
)
def test_the_recorder_s_environment_reaches_no_profile_or_export(tmp_path, write):
    assert SECRET.encode() in write(tmp_path / "recorded").read_bytes()
    profile = load(tmp_path / "recorded")
    profile.save(tmp_path / "a.gpuprof")
    profile.export(tmp_path / "a.json.gz")
    profile.export(tmp_path / "a.html")
    with zipfile.ZipFile(tmp_path / "a.gpuprof") as saved:
        written = [saved.read(name) for name in saved.namelist()]
    written += [gzip.decompress((tmp_path / "a.json.gz").read_bytes()), (tmp_path / "a.html").read_bytes()]
    tables = (profile.commands, profile.regions, profile.spans, profile.metrics)
    held = [repr(profile), repr(profile._recording.about), *(table.to_csv() for table in tables)]
    assert not any(SECRET.encode() in one for one in [*written, *map(str.encode, held)])


@pytest.mark.parametrize(
    ("table", "named"),
    [("StringTable", "nvprof"), ("rocpd_op", "rocmProfileData"), ("bookmarks", "an SQLite database, but")],
)
def test_another_database_is_named(tmp_path, table, named):
    assert named in refusal(write_database(tmp_path / "a", {table: [{"id": 1}]}))
