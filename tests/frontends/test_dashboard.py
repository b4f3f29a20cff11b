"""The dashboard's behaviour, through its widgets. browser/test_explore.py drives it in a browser."""

import gc
import weakref

import pytest

import gpuprof_nb as gp
from gpuprof_nb._formats import file
from gpuprof_nb._model.recent import Recent
from gpuprof_nb._views.live.feed import Feed
from tests.formats.example import full
from tests.helpers import eventually, our_threads
from tests.kernel import running_kernel
from tests.made_up import METRICS, MS, MadeUp


def two_devices():
    made = MadeUp()
    made.command("first", 0, 20 * MS, device="a")
    made.command("second", 0, 20 * MS, device="b")
    made.batch.device_names.update(a="A", b="B")
    return made


@pytest.fixture
def board(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    board = gp.dashboard(two_devices().profile(50 * MS))
    yield board
    board.close()
    assert our_threads() == []


def test_cells_get_their_spans_and_counts_and_stopping_leaves_nothing(tmp_path):
    with running_kernel(tmp_path) as kernel:
        kernel.run("%load_ext gpuprof_nb\nimport gpuprof_nb as gp, threading, time\nd = gp.dashboard()")
        kernel.run("time.sleep(0.2)\nget_ipython().run_cell('1')")
        kernel.run("1 / 0")
        kernel.run("%%gpuprof --quiet\npass")
        kernel.run("d.stop(); cells = d.profile._recording.cells").raise_on_error()
        assert kernel.value("cells.execution_count.tolist()") == "[2, 3, 4, 5]"
        assert kernel.value("int((cells.end_ns - cells.start_ns)[0]) >= 2e8") == "True"
        assert kernel.value("[row[1:3] for row in d._controls.cells.rows[:3]]") == str(
            [["In[2]", "time.sleep(0.2)"], ["In[3]", "1 / 0"], ["In[4]", "pass"]]
        )
        assert (
            kernel.value("[label[:8] for label, _ in d._controls.profile.options]")
            == "['2. monit', '1. In[4]']"
        )
        assert kernel.value("[t for t in threading.enumerate() if 'gpuprof' in t.name]") == "[]"
        assert kernel.value("'Monitor' in repr(get_ipython().events.callbacks)") == "False"


def test_a_new_interval_or_metric_set_starts_a_new_profile(board):
    controls = board._controls
    controls.start.click()
    controls.interval.value = "1ms"
    controls.metrics.value = "host.memory"
    assert (board.profile.stats["interval_ns"], controls.stop.disabled) == (MS, False)
    assert gp.last().stats["interval_ns"] == MS
    assert len(gp.last().metrics) > 1
    controls.stop.click()
    assert (board.profile, board.profile.metrics["metric"].tolist()) == (gp.last(), ["host.memory"])


def test_a_second_dashboard_stops_the_first(board):
    board.start()
    gp.dashboard().close()
    assert board._controls.stop.disabled


def test_the_device_picker_narrows_a_finished_and_a_live_view(board):
    board._controls.device.value = "b"
    assert [row.name for _, row in board._channel._explorer.top] == ["second"]
    live, _ = Feed(METRICS, 10 * MS, "b").update(two_devices().snapshot(50 * MS), 50 * MS)
    assert ([row.name for row in live["top"]], live["devices"]) == (["second"], "B")
    assert {track["key"][-1] for track in live["tracks"]} == {"b"}
    assert "1 command" in live["headline"]


def is_asking(controls):
    return controls.confirmation.layout.display != "none"


def test_only_the_replace_button_replaces_and_opening_finds_the_file(board, tmp_path):
    controls, path = board._controls, tmp_path / "my run.gpuprof"
    controls.path.value = ' "my run.gpuprof" '
    for _ in range(2):
        controls.export.click()
        assert "Wrote" in controls.status.value and not is_asking(controls)
    file.save(full(), path)
    for withdraw in (controls.cancel.click, lambda: setattr(controls.path, "value", "my run")):
        controls.save.click(), controls.save.click()
        assert "exists" in controls.status.value and is_asking(controls)
        withdraw()
        controls.replace.click()
        assert len(file.load(path).commands) == 3 and not is_asking(controls)
    controls.save.click()
    controls.replace.click(), controls.replace.click()
    assert "Wrote" in controls.status.value and not is_asking(controls)
    controls.open.click()
    assert ("my run.gpuprof" in controls.profile.value, len(board.profile.commands)) == (True, 2)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["my run.gpuprof", "my run.html"]


@pytest.mark.parametrize(("name", "button"), [("a.gpuprof", "save"), ("a.html", "export")])
def test_it_never_offers_to_replace_another_kind_of_file(board, tmp_path, name, button):
    controls = board._controls
    (tmp_path / name).write_text("precious")
    controls.path.value = name
    getattr(controls, button).click()
    assert "is there already and is not a" in controls.status.value and not is_asking(controls)
    controls.replace.click()
    assert (tmp_path / name).read_text() == "precious"


@pytest.mark.parametrize("typed", ["out", "out/", "out/.", "out/.gpuprof", "~"])
def test_a_folder_gets_a_visible_file(board, tmp_path, monkeypatch, typed):
    (tmp_path / "out").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "out"))
    board._controls.path.value = typed
    board._controls.save.click()
    assert list(tmp_path.rglob("*gpuprof")) == [tmp_path / "out/profile.gpuprof"]


@pytest.mark.parametrize(("path", "cause"), [("", "name first"), ("<b>/x", "&lt;b&gt;")])
def test_a_bad_path_is_a_sentence(board, path, cause):
    board._controls.path.value = path
    for button in (board._controls.save, board._controls.open):
        button.click()
        assert cause in board._controls.status.value and "Error:" in board._controls.status.value


def test_a_failed_update_is_told_and_the_view_goes_on(board):
    board.start()
    update, calls = board._update, []

    def fail_once(*arguments):
        calls.append(arguments)
        return update(*arguments) if len(calls) > 1 else 1 / 0

    board._update = fail_once
    eventually(lambda: len(calls) > 1)
    assert "Error:</b> division by zero" in board._controls.status.value


def test_the_history_is_bounded_and_lets_profiles_go(board):
    shown, sessions = board.profile, (gp.Session(backends="opencl").start() for _ in range(25))
    references = [weakref.ref(session.stop()) for session in sessions]
    gc.collect()
    assert [reference() is not None for reference in references] == [False] * 5 + [True] * 20
    assert (len(board._controls.profile.options), board.profile) == (21, shown)


def test_large_things_push_out_more_but_the_newest_stays():
    recent = Recent(most=3, most_bytes=100)
    assert [recent.add(*item) for item in zip("abcd", (40, 40, 40, 500), strict=True)] == [
        [],
        [],
        ["a"],
        ["b", "c"],
    ]
