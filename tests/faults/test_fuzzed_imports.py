"""Other profilers' files, damaged at random: each is refused by name, or gives a profile that works."""

import gzip
import json
import random
import re

import pytest

import gpuprof_nb as gp
from gpuprof_nb._analysis.grouping import has_only_durations
from gpuprof_nb._api.readers import read_trace
from tests.faults.fuzzing import SCALE, SEED
from tests.importers.test_torch import STEP
from tests.importers.written_traces import csv_run, json_run, kernel, load, torch_text, torch_trace

ROUNDS = 150 * SCALE
USED_EVERY = 8  # using a profile takes far longer than reading it
HEADER = {"deviceProperties": [{"id": 0, "name": "X"}], "cupti_version": 22, "baseTimeNanoseconds": 10**18}
DOCUMENTS = {
    "torch": torch_text(STEP, **HEADER),
    "rocprof": json.dumps({"rocprofiler-sdk-tool": [json_run()]}, indent=1),
}
NUMBERS = [
    *("0", "-1", "1", "0.5", "-0.0", "1e-400", "1e15", "1e308", "1e400", "9" * 40),
    *(str(sign * 2**power + step) for sign in (1, -1) for power in (31, 53, 62, 63, 64) for step in (-1, 0)),
]
VALUES = [*NUMBERS, "null", "true", '""', '"x"', '"7"', '"\\u0000\\n"', "[]", "{}", "[[1]]", "NaN", "inf", ""]
SYNTAX = [b'"', b",", b"\n", b"\r", b"\0", b"\\", b"\xff", b"{", b"}", b"[", b"]", b":", b""]
_VALUE = re.compile(r'"[^"\n]*"|-?[\d.]+')
_NUMBER = re.compile(r"(?<![\w.])[\d.]+")


def with_wrong_values(text, chance):
    for _ in range(chance.randint(1, 3)):
        pattern, others = chance.choice([(_NUMBER, NUMBERS), (_VALUE, VALUES)])
        if found := list(pattern.finditer(text)):
            old = chance.choice(found)
            new = chance.choice([chance.choice(others), chance.choice(found)[0]])
            text = text[: old.start()] + new + text[old.end() :]
    return text.encode()


def with_wrong_lines(text, chance):
    lines = text.splitlines(keepends=True)
    line = lines.pop(chance.randrange(len(lines)))
    lines.insert(chance.randint(0, len(lines)), line * chance.randint(0, 2))
    return "".join(lines).encode()


def with_wrong_bytes(text, chance):
    data = gzip.compress(text.encode(), mtime=0) if chance.random() < 0.3 else text.encode()
    start = chance.randrange(len(data))
    return data[:start] + chance.choice(SYNTAX) + data[start + chance.choice([0, 1, 1, 20, len(data)]) :]


def damaged(text, chance):
    return chance.choices([with_wrong_values, with_wrong_lines, with_wrong_bytes], [4, 1, 1])[0](text, chance)


def assert_sound(profile):
    commands = profile.commands
    assert commands["id"].is_unique and commands["id"].is_monotonic_increasing
    assert not (commands["bytes"] < 0).any()
    assert all(min(size) >= 0 for size in [*commands["global_size"], *commands["local_size"]] if size)
    for table in (commands, profile.waits, profile.regions):
        assert not ((table["start_ns"] < 0) | (table["end_ns"] < table["start_ns"])).any()


def use(profile, folder):
    assert not (profile.summary()["total_ns"] < 0).any()
    assert (times := profile.breakdown()["time_ns"]).sum() == profile.stats["duration_ns"]
    assert (times > 0).all()
    for method in ("utilization", "by_line", "by_cell", "by_kernel", "progress", "timeseries", "_repr_html_"):
        getattr(profile, method)()
    profile.export(folder / ("out.csv" if has_only_durations(profile._recording) else "out.json"))
    profile.save(folder / "out.gpuprof")
    assert gp.load(folder / "out.gpuprof").commands.equals(profile.commands)


def outcome(path, folder, round_):
    try:
        profile = gp.Profile(read_trace(path))
    except ValueError as error:
        assert str(error).startswith(f"cannot load {path}") and "\n" not in str(error)
        return "refused"
    assert_sound(profile)
    if round_ % USED_EVERY == 0:
        use(profile, folder)
    return "loaded"


@pytest.mark.parametrize("name", DOCUMENTS)
def test_damaged_json(tmp_path, name):
    """A failure leaves its file in tmp_path."""
    chance, path, outcomes = random.Random(SEED), tmp_path / "trace.json", set()
    for round_ in range(ROUNDS):
        path.write_bytes(damaged(DOCUMENTS[name], chance))
        outcomes.add(outcome(path, tmp_path, round_))
    assert outcomes == {"loaded", "refused"}


def test_a_negative_size_is_unknown(tmp_path):
    copy = kernel("Memcpy DtoD", 1, 10, 10, category="gpu_memcpy", bytes=-(2**31))
    assert load(torch_trace(tmp_path, [copy])).commands["bytes"].isna().tolist() == [True]
    (tmp_path / "run.json").write_text(DOCUMENTS["rocprof"].replace("4096", "-4096"))
    assert load(tmp_path / "run.json").commands["global_size"].isna().tolist() == [True, False, True]


def test_a_damaged_file_in_a_folder_of_csv(tmp_path):
    chance, folder, outcomes = random.Random(SEED), csv_run(tmp_path / "run"), set()
    for round_ in range(ROUNDS):
        path = chance.choice(sorted(folder.iterdir()))
        text = path.read_text()
        path.write_bytes(damaged(text, chance))
        outcomes.add(outcome(folder, tmp_path, round_))
        path.write_text(text)
    assert outcomes == {"loaded", "refused"}
