import io
import json
import random
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuprof_nb as gp
from benchmarks import million
from gpuprof_nb._api.readers import load_any
from gpuprof_nb._formats import file
from gpuprof_nb._model.columns import SCHEMAS
from gpuprof_nb._model.records import KINDS, Source
from tests.formats.example import assert_same, command, full, recording

VERSION_1 = Path(__file__).parent / "data/version1.gpuprof"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.gpuprof"


@pytest.fixture
def saved(path):
    file.save(full(), path)
    return path


def survives(original, path):
    file.save(original, path)
    assert_same(file.load(path), original)


def repack(path, change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def with_metadata(**fields):
    return lambda members: members.update(
        {"gpuprof.json": json.dumps(json.loads(members["gpuprof.json"]) | fields)}
    )


def with_column(table, column, values):
    def change(members):
        stored, sink = (
            pq.read_table(io.BytesIO(members[f"{table}.parquet"])).drop_columns(column),
            io.BytesIO(),
        )
        pq.write_table(stored if values is None else stored.append_column(column, pa.array(values)), sink)
        members[f"{table}.parquet"] = sink.getvalue()

    return change


def test_version_1_still_opens():
    """Never regenerate this file: it stands for those on users' disks. If this fails, add a migration."""
    loaded, cell, _ = file.load(VERSION_1), "<cell 3>", None
    expected = {
        "samples": {
            "time_ns": [5000, 10_000],
            "device": ["gpu", "gpu"],
            "metric": ["device.busy", "device.busy"],
            "value": [40.5, 0.1],
        },
        "metrics": {
            "device": ["gpu", _],
            "metric": ["device.busy", "device.power"],
            "unit": ["%", "W"],
            "description": ["Busy", "Power"],
            "resolution_ns": [5000, _],
            "available": [True, False],
            "reason": [_, "None."],
        },
        "commands": {
            "id": [0, 1, 3],
            "name": ["upload", "größe<float>", "unfinished"],
            "kind": ["copy", "kernel", "kernel"],
            "backend": ["opencl"] * 3,
            "device": ["gpu"] * 3,
            "queue": [0, 0, 1],
            "thread": [7, 7, 7],
            "region": [_, 1, _],
            "enqueued_ns": [900, 1500, 9000],
            "start_ns": [1001, 2500, _],
            "end_ns": [2002, 4999, _],
            "duration_ns": [1001, 2499, _],
            "bytes": [4096, _, _],
            "global_size": [_, (1024, 8), (16,)],
            "local_size": [_, (64, 1), _],
            "file": [cell] * 3,
            "line": [2, 3, 5],
        },
        "waits": {
            "id": [2],
            "thread": [7],
            "start_ns": [1600],
            "end_ns": [5100],
            "file": [cell],
            "line": [4],
        },
        "dependencies": {"id": [1, 2], "after": [0, 1]},
        "regions": {
            "id": [0, 1],
            "parent": [_, 0],
            "name": ["epoch", "step"],
            "thread": [7, 7],
            "start_ns": [800, 1400],
            "end_ns": [_, 5200],
            "flops": [_, 2.5e9],
            "bytes": [_, 8192],
        },
        "marks": {"time_ns": [5300], "name": ["images"], "thread": [7], "count": [32]},
        "command_counters": {"id": [1], "metric": ["SQ_WAVES"], "value": [128.0]},
        "compilations": {"thread": [7], "start_ns": [100], "end_ns": [700], "file": [cell], "line": [1]},
        "allocations": {
            "time_ns": [900, 9400],
            "device": ["gpu", "gpu"],
            "bytes": [4096, -4096],
            "file": [cell, _],
            "line": [2, _],
        },
        "cells": {"execution_count": [3, _], "start_ns": [0, 9600], "end_ns": [9500, 10_000]},
    }
    for name, columns in expected.items():
        table = getattr(loaded, name)
        assert {c: [None if pd.isna(v) else v for v in table[c]] for c in columns} == columns
        assert table.dtypes.astype(str).to_dict() == SCHEMAS[name]
    assert (loaded.duration_ns, loaded.device_names) == (10_000, {"gpu": "Example GPU"})
    assert (loaded.host_devices, loaded.unordered_queues, loaded.main_thread) == (["gpu"], {"gpu": [1]}, 7)
    assert (loaded.dropped, loaded.notes) == ({"samples": 2, "commands": 0}, ["1 command had not finished."])
    assert loaded.stats == {
        "duration_ns": 10_000,
        "interval_ns": 5000,
        "samples_per_second": {},
        "ring": None,
    }
    assert loaded.sources == full().sources
    assert loaded.about == {
        "recorder": "gpuprof_nb",
        "started": "2026-01-02T03:04:05+00:00",
        "versions": {"python": "3.11"},
    }


@pytest.mark.parametrize("make", [full, recording, lambda: million.profile(5000)._recording])
def test_a_recording_comes_back_equal(make, path):
    survives(make(), path)


def test_a_live_profile_comes_back_equal(path, any_opencl):
    import pyopencl as cl

    context = cl.create_some_context(interactive=False)
    queue = cl.CommandQueue(context)
    with gp.Session() as session:
        program = cl.Program(context, "kernel void one(global int *a) { a[0] = 1; }").build()
        program.one(queue, (4, 2), None, cl.Buffer(context, cl.mem_flags.READ_WRITE, 4)).wait()
    assert session.profile.commands["global_size"].tolist() == [(4, 2)]
    survives(session.profile._recording, path)


integers = st.integers(-(2**63), 2**63 - 1)
sizes = st.none() | st.lists(st.integers(0, 2**64), max_size=3).map(tuple)
any_text = st.text(st.characters(exclude_categories=()) | st.sampled_from("\0\udc80\r\n"))


@settings(max_examples=30)
@given(
    commands=st.lists(
        st.fixed_dictionaries(
            {"id": integers, "name": st.none() | st.text(), "kind": st.sampled_from(KINDS)}
            | {"bytes": st.none() | integers, "global_size": sizes, "local_size": sizes}
        ),
        max_size=5,
    ),
    values=st.lists(st.floats(), max_size=4),
    text=any_text,
)
def test_any_values_come_back(tmp_path_factory, commands, values, text):
    original = recording(
        commands=commands,
        samples=[{"time_ns": 0, "value": value} for value in values],
        notes=[text],
        sources={text: Source(text, text)},
        device_names={text: text},
    )
    survives(original, tmp_path_factory.getbasetemp() / "any.gpuprof")


@pytest.mark.parametrize("kept", [[], [1]])
def test_unused_categories_keep_their_order(kept, path):
    commands = full().commands
    commands["name"] = commands["name"].cat.reorder_categories(commands["name"].cat.categories[::-1])
    survives(full().with_tables(commands=commands.iloc[kept].reset_index(drop=True)), path)


def test_many_long_names_are_stored_once_each(path):
    names = [random.Random(i).randbytes(2000).hex() for i in range(500)]
    survives(recording(commands=[command(i, name=names[i % 500]) for i in range(5000)]), path)
    assert path.stat().st_size < sum(map(len, names)) * 2


def test_numpy_numbers_in_the_stats_become_plain(path):
    file.save(recording(stats={"rate": np.float32(0.5), "gap": np.int64(2**60 + 1)}), path)
    assert file.load(path).stats == {"rate": 0.5, "gap": 2**60 + 1}


def test_loaded_tables_can_be_edited(saved):
    commands = file.load(saved).commands
    commands.loc[0, ["id", "line", "name"]] = [9, 9, "unfinished"]
    assert commands.loc[0, ["id", "line", "name"]].tolist() == [9, 9, "unfinished"]


def test_other_tools_can_read_it_without_pandas_metadata(saved):
    with zipfile.ZipFile(saved) as archive:
        assert json.loads(archive.read("gpuprof.json"))["format_version"] == file.FORMAT_VERSION
        commands = pq.ParquetFile(io.BytesIO(archive.read("commands.parquet")))
    assert not commands.metadata.metadata
    assert commands.read()["global_size"].to_pylist() == [None, "1024x8", "16"]


def test_a_file_that_was_unzipped_and_zipped_again_opens(saved):
    repack(saved, lambda members: members.update({".DS_Store": b"x"}), zipfile.ZIP_DEFLATED)
    assert_same(file.load(saved), full())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (with_metadata(format_version=file.FORMAT_VERSION + 1, notes=7), "newer .* upgrade gpuprof_nb"),
        (with_metadata(format_version="1"), "no valid 'format_version'"),
        (with_metadata(notes="text"), "no valid 'notes'"),
        (with_metadata(duration_ns=None), "no valid 'duration_ns'"),
        (with_metadata(sources={"a": {"text": ""}}), "no valid 'sources'"),
        (with_metadata(categories={}), "not among its categories"),
        (lambda members: members.update({"gpuprof.json": "{"}), "damaged .gpuprof.json"),
        (lambda members: members.update({"gpuprof.json": "[" * 10**5}), "damaged .gpuprof.json"),
        (lambda members: members.pop("waits.parquet"), "waits.parquet: it is missing"),
        (lambda members: members.update({"waits.parquet": b"text"}), "damaged .waits.parquet"),
        (with_column("waits", "end_ns", None), "waits.parquet: it needs one column 'end_ns'"),
        (with_column("waits", "end_ns", [1.5]), "'end_ns': it holds double, not int64"),
        (with_column("waits", "end_ns", ["1"]), "'end_ns': it holds text, not int64"),
        (with_column("waits", "end_ns", pa.array([None], pa.int64())), "'end_ns': it has missing values"),
        (with_column("commands", "local_size", ["1", "wide", None]), "'local_size': .*'wide'"),
    ],
)
def test_a_bad_member_is_named(saved, change, cause):
    repack(saved, change)
    with pytest.raises(ValueError, match=rf"run\.gpuprof: .*{cause}"):
        file.load(saved)


def test_an_unknown_kind_is_refused(path):
    file.save(recording(commands=[command(0, kind="dance")]), path)
    with pytest.raises(ValueError, match="'dance' is none of kernel, copy"):
        file.load(path)


def test_a_cut_off_file_says_so(saved):
    whole = saved.read_bytes()
    for length in [*range(4, len(whole), 331), len(whole) - 1]:
        saved.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="cut off"):
            file.load(saved)


def test_a_flipped_bit_never_changes_a_value(saved):
    whole, chance, refused = saved.read_bytes(), random.Random(0), 0
    for position in chance.sample(range(len(whole)), 100) + chance.sample(range(-700, 0), 40):
        damaged = bytearray(whole)
        damaged[position] ^= 1 << chance.randrange(8)
        saved.write_bytes(damaged)
        try:
            assert_same(file.load(saved), full())
        except ValueError as error:
            assert str(error).startswith(f"cannot load {saved}: ")
            refused += 1
    assert refused > 90


def test_foreign_files_are_named(tmp_path, path):
    np.savez(tmp_path / "arrays.npz", weights=np.ones(3))
    with zipfile.ZipFile(tmp_path / "sheet.xlsx", "w") as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>")
    zipfile.ZipFile(tmp_path / "empty.zip", "w").close()
    (tmp_path / "trace.GPUPROF").write_text('{"traceEvents": []}')
    path.touch()
    causes = {
        "arrays.npz": "another zip archive, which holds 'weights.npy'",
        "sheet.xlsx": "another zip archive, which holds 'xl/workbook.xml'",
        "empty.zip": "which holds nothing",
        "trace.GPUPROF": "not a gpuprof file",
        path.name: "the file is empty",
    }
    for name, cause in causes.items():
        with pytest.raises(ValueError, match=cause):
            load_any(tmp_path / name)


def test_size_limits_are_checked_before_any_table_is_built(path, monkeypatch):
    zeros = np.zeros(10**6, np.int64)
    file.save(recording(dependencies=pd.DataFrame({"id": zeros, "after": zeros})), path)
    assert path.stat().st_size < 10**5
    monkeypatch.delattr(file.parquet, "decode")
    monkeypatch.setattr(file, "LARGEST_UNPACKED", 10**6)
    with pytest.raises(ValueError, match="tables would unpack to 16 MB, over the limit of 1 MB"):
        file.load(path)
    monkeypatch.setattr(file, "LARGEST_METADATA", 100)
    with pytest.raises(ValueError, match=r"metadata would unpack to .* over the limit of 100 B"):
        file.load(path)


def test_load_goes_by_content_and_expands_the_home_folder(saved, monkeypatch):
    monkeypatch.setenv("HOME", str(saved.parent))
    saved.rename(saved.with_name("renamed.json"))
    assert_same(load_any("~/renamed.json"), full())


def test_other_files_and_folders_go_to_the_importers(tmp_path, monkeypatch):
    monkeypatch.setattr("gpuprof_nb._api.readers.read_trace", lambda path: ("imported", path))
    (tmp_path / "trace.json").write_text("{}")
    assert load_any(str(tmp_path / "trace.json")) == ("imported", tmp_path / "trace.json")
    assert load_any(tmp_path) == ("imported", tmp_path)


@pytest.mark.parametrize("name", ["absent.gpuprof", "absent.json", ""])
def test_a_missing_path(name):
    with pytest.raises(FileNotFoundError, match=repr(name)):
        load_any(name)
