import copy
import gzip
import io
import json
import sys
import threading
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tqdm.notebook import tqdm as notebook_bar

from gpuprof_nb._api.readers import read_trace
from gpuprof_nb._importers import progress, text
from tests.importers.test_torch import STEP
from tests.importers.written_traces import (
    KERNELS,
    assert_same,
    json_run,
    kernel,
    load,
    noted,
    refusal,
    torch_text,
    torch_trace,
)
from tests.kernel import running_kernel

CLEAN = torch_text(STEP)
LONG = torch_text([kernel("k", number, number, 1) for number in range(1, 1500)])


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "file").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "file"

    return save


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(CLEAN.encode()),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        "\n\n" + CLEAN + "\n\n",
        CLEAN.encode("utf-16"),
        gzip.compress(("\ufeff" + CLEAN).encode("utf-16-be")),
    ],
    ids=["gzip", "byte order mark", "CRLF", "empty lines", "UTF-16", "big-endian UTF-16 in gzip"],
)
def test_a_trace_is_known_by_its_content(saved, content):
    assert_same(read_trace(saved(content)), read_trace(saved(CLEAN)))


def test_a_name_that_is_not_utf8_loads_with_a_note(saved):
    profile = load(saved(CLEAN.encode().replace(b'"relu"', b'"r\xe9lu"')))
    assert profile.commands["name"][0] == "r\ufffdlu"
    assert noted(profile, "not UTF-8")


def test_a_folder_may_hold_one_torch_trace(tmp_path, saved):
    assert "holds no trace" in refusal(tmp_path)
    saved(CLEAN)
    assert len(load(tmp_path).commands) == 3
    torch_trace(tmp_path, STEP)
    assert "several traces, file, trace.json" in refusal(tmp_path)


@pytest.mark.parametrize(
    "content",
    [
        "hello",
        "a,b,c\n1,2,3\n",
        b"\x89PNG\r\n\x1a\n\0\0",
        "{}",
        "[]",
        '{"traceEvents": [{"ph": "X", "cat": "v8"}]}',
    ],
)
def test_a_foreign_file_is_told_which_formats_are_read(saved, content):
    assert "load reads .gpuprof files, torch.profiler traces, Nsight" in refusal(saved(content))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"SQLite format 3\0", "cut off or damaged"),
        (gzip.compress(LONG.encode())[:-500], "gzip data is cut off"),
        (gzip.compress(LONG.encode())[:-8] + bytes(8), "gzip data is damaged"),
        (
            torch_text([kernel("k", 1, None, 1)], otherData={"recorder": "gpuprof_nb"}),
            "load the .gpuprof file",
        ),
        (torch_text([STEP[0], kernel("k", 1, "soon", 1)]), "event 2 has 'soon' as 'ts'"),
        (torch_text([kernel("k", 1, "=1e999999", 1)]), "event 1 has 1E+999999 as 'ts'"),
        (torch_text([STEP[0], 5]), "Expected `object`, got `int`"),
        (torch_text([kernel("k", "=" + "9" * 5000, 1, 1)]), "event 1 has no object as 'args'"),
        (torch_text([kernel("k", 1, "=" + "9" * 5000, 1)]), "event 1 has no 'ts'"),
        ('{"traceEvents": 5}', "expected a list"),
        (CLEAN + CLEAN, "trailing garbage"),
        ('{"traceEvents": ["\\udc00"]}', "invalid JSON at line 1"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_a_fault_is_named(saved, content, cause):
    assert cause in refusal(saved(content))


@pytest.mark.parametrize("number", [7, 1400])
def test_invalid_json_names_its_place(saved, number):
    broken = LONG.replace(f'"ts": {number},', '"ts": inf,')
    line = broken[: broken.index("inf")].count("\n") + 1
    message = refusal(saved(gzip.compress(broken.encode())))
    assert f"line {line:,}, column 10," in message
    assert '"ts": inf' in message


@given(st.integers(1, len(CLEAN) - 1))
def test_a_trace_cut_anywhere_names_the_place(tmp_path_factory, length):
    path, lines = tmp_path_factory.getbasetemp() / "cut", CLEAN[:length].split("\n")
    path.write_text(CLEAN[:length])
    assert f"cut off at line {len(lines)}, column {len(lines[-1]) + 1};" in refusal(path)


def _slots(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from _slots(node[key])


@pytest.mark.parametrize(
    "document", [json.loads(CLEAN), {"rocprofiler-sdk-tool": [json_run()]}], ids=["torch", "amd"]
)
@given(st.integers(0, 10**6), st.sampled_from([None, True, -1, 0, 2**61, 2**64, 0.5, "x", [], {}]))
def test_any_wrong_value_loads_or_is_refused_by_name(tmp_path_factory, document, position, value):
    document, path = copy.deepcopy(document), tmp_path_factory.getbasetemp() / "wrong"
    slots = list(_slots(document))
    node, key = slots[position % len(slots)]
    node[key] = value
    path.write_text(json.dumps(document))
    with suppress(ValueError):
        assert read_trace(path).commands["id"].is_monotonic_increasing
        return
    assert "; " in refusal(path)


@pytest.mark.parametrize("key", ["traceEvents", "unknown"])
@pytest.mark.parametrize(
    ("value", "limit"),
    [
        (lambda: "[" * 10**6, "nesting this deep"),
        (lambda: '["' + "x" * 20_000_000, "over 16 MB"),
    ],
    ids=["nesting", "string"],
)
def test_limits_hold_in_what_is_read_and_what_is_skipped(saved, key, value, limit):
    assert limit in refusal(saved(f'{{"{key}": {value()}}}'))


def test_a_long_name_within_the_limit_is_kept_whole(saved):
    assert load(saved(torch_text([kernel("n" * 10**6, 1, 1, 1)]))).commands["name"][0] == "n" * 10**6


def test_limits_on_size(saved, monkeypatch):
    assert "line 4 is past the limit of 16 MB" in refusal(saved(KERNELS + "x" * 17_000_000))
    assert "field limit" in refusal(saved(KERNELS.replace("blur", "x" * 200_000)))
    repeats = gzip.compress(b'"' + b"x" * 10**6 + b'",')
    assert "expands more than 300 times" in refusal(saved(gzip.compress(b'{"a": [') + repeats * 1000))
    monkeypatch.setattr(text, "MOST_BYTES", 100_000)
    assert "is more than the limit of 100 kB" in refusal(saved(LONG))
    assert "holds more than the limit of 100 kB" in refusal(saved(gzip.compress(LONG.encode())))


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("screen", "after_s", "shown"), [(Terminal, 0, True), (Terminal, 3600, False), (io.StringIO, 0, False)]
)
def test_the_bar_shows_in_a_terminal_for_slow_loads_only(saved, monkeypatch, screen, after_s, shown):
    monkeypatch.setattr(sys, "stderr", screen())
    monkeypatch.setattr(progress, "BAR_AFTER_S", after_s)
    threads = set(threading.enumerate())
    read_trace(saved(LONG))
    assert ("Loading" in sys.stderr.getvalue()) == shown
    assert set(threading.enumerate()) <= threads


def test_the_bar_is_a_widget_in_a_notebook(saved, tmp_path):
    saved(LONG)
    with running_kernel(tmp_path) as notebook:
        notebook.value("from pathlib import Path; from gpuprof_nb._importers import progress")
        notebook.value("from gpuprof_nb._api.readers import read_trace")
        reply = notebook.run(
            "progress.BAR_AFTER_S = 0; len(read_trace(Path('file')).commands)"
        ).raise_on_error()
    assert (reply.value, reply.printed) == ("1499", "")
    assert "application/vnd.jupyter.widget-view+json" in reply.displays[0]
    assert "Loading" in reply.displays[0]["text/plain"]


def test_a_bar_that_ends_short_of_its_total_is_not_left_as_a_failure(monkeypatch):
    monkeypatch.setattr(progress, "BAR_AFTER_S", 0)
    monkeypatch.setattr(progress, "_bar", lambda total, done, looks: bar)
    monkeypatch.setattr(notebook_bar, "monitor_interval", 0)
    bar = notebook_bar(total=10, leave=False, display=False)
    with progress.progress(10) as reach:
        reach(0), reach(9)
    assert bar.container.children[1].bar_style != "danger"
