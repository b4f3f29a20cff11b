"""Source and `by_line()` show the text that ran, or none."""

import importlib
import linecache
import os
import signal
import sys
import time
from pathlib import Path

import pytest

import gpuprof_nb as gp
from gpuprof_nb._capture import file_texts, sources
from gpuprof_nb._capture.loaded_code import compiled, lines_that_ran
from tests.helpers import python
from tests.kernel import running_kernel

ROOT = Path(__file__).parents[2]
FIRST = """from tests.processes.work import _device
import numpy as np
queue, buffer, grind = _device()

class Model:
    def run(self):
        grind(queue, (1,), None, buffer, np.uint32(111)).wait()

def other():
    grind(queue, (1,), None, buffer, np.uint32(333)).wait()
"""
SECOND = FIRST.replace("class", "# two more\n# lines\nclass").replace("111", "222")


def call(rounds):
    return f"grind(queue, (1,), None, buffer, np.uint32({rounds})).wait()"


def shown(profile):
    rows = profile.by_line().query("launches > 0").fillna({"code": ""})
    return dict(zip(rows["line"], rows["code"], strict=True))


def write(path, text):
    path.write_text(text)
    time.sleep(0.02)  # past the file system's tick


@pytest.fixture
def path(tmp_path, monkeypatch, any_opencl):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    write(tmp_path / "edited.py", FIRST)
    yield tmp_path / "edited.py"
    sys.modules.pop("edited", None)


@pytest.fixture
def module(path):
    module = importlib.import_module("edited")
    linecache.getlines(str(path))  # as any traceback or warning does
    return module


def profiled(*steps):
    with gp.Session(metrics="none") as session:
        for step in steps:
            step()
    return session.profile


@pytest.mark.parametrize("was_profiled", [False, True])
def test_a_reloaded_module_shows_its_new_text(module, path, was_profiled):
    earlier = profiled(module.Model().run) if was_profiled else None
    write(path, SECOND)
    importlib.reload(module)
    profile = profiled(module.Model().run)
    assert shown(profile) == {9: call(222)}
    assert profile._recording.sources[str(path)].text == SECOND
    assert earlier is None or shown(earlier) == {7: call(111)}


def test_a_module_that_was_not_reloaded_shows_only_the_functions_that_are_still_in_its_file(module, path):
    write(path, SECOND)
    assert shown(profiled(module.Model().run, module.other)) == {7: "", 10: call(333)}


def test_a_module_that_was_not_reloaded_keeps_the_text_of_an_earlier_profile(module, path):
    profiled()
    write(path, SECOND)
    assert shown(profiled(module.Model().run)) == {7: call(111)}


def test_an_edit_outside_the_functions_is_not_shown_before_the_reload(module, path):
    write(path, FIRST + "NEVER_RAN = 1\n")
    profile = profiled(module.other)
    assert shown(profile) == {10: call(333)}
    assert "NEVER_RAN" not in profile._recording.sources[str(path)].text


def test_an_object_from_before_the_reload_is_not_shown_with_the_new_text(module, path):
    old = module.Model()
    write(path, SECOND)
    importlib.reload(module)
    assert shown(profiled(old.run, module.Model().run)) == {7: "", 9: call(222)}


def test_a_reload_that_took_stale_bytecode_is_not_shown_with_the_new_text(module, path):
    before = path.stat()
    write(path, FIRST.replace("111", "999"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    importlib.reload(module)
    assert shown(profiled(module.Model().run)) == {7: ""}


@pytest.mark.parametrize("change", [lambda path: write(path, SECOND), Path.unlink], ids=["edited", "deleted"])
def test_a_change_during_the_profile_leaves_the_text_that_ran(module, path, change):
    assert shown(profiled(module.Model().run, lambda: change(path), module.Model().run)) == {7: call(111)}


@pytest.mark.parametrize("edited_before", [False, True])
def test_a_reload_during_the_profile_leaves_no_text(module, path, edited_before):
    if edited_before:
        write(path, SECOND)
    edit = [] if edited_before else [lambda: write(path, SECOND)]
    steps = [lambda: module.Model().run(), *edit, lambda: importlib.reload(module)]
    assert shown(profiled(*steps, steps[0])) == {7: "", 9: ""}


def test_a_module_that_is_first_imported_in_the_profile_has_its_text(path):
    assert shown(profiled(lambda: importlib.import_module("edited").other())) == {10: call(333)}


def test_one_that_is_imported_and_then_edited_in_the_profile_has_none(path):
    profile = profiled(lambda: importlib.import_module("edited").other(), lambda: write(path, SECOND))
    assert shown(profile) == {10: ""}


def test_a_script_that_is_edited_while_it_runs(path):
    path.write_text(
        f"{FIRST}import gpuprof_nb as gp, pathlib\nwith gp.Session(metrics='none') as session:\n"
        f"    {call(444)}\n"
        "    pathlib.Path(__file__).write_text('pass\\n' * 99)\nprint(session.profile.by_line().code[0])"
    )
    assert python(f"import runpy; runpy.run_path({str(path)!r}, run_name='__main__')", cwd=ROOT) == call(444)


def test_autoreload(path):
    cell = "with gp.Session(metrics='none') as s:\n    edited.Model().run(); edited.other()"
    codes = "sorted(s.profile.by_line().query('launches > 0').code.fillna(''))"
    with running_kernel(path.parent, os.environ | {"PYTHONPATH": str(ROOT)}) as kernel:
        kernel.run("%load_ext autoreload\n%autoreload 2\nimport edited, gpuprof_nb as gp").raise_on_error()
        for later, (text, rounds) in enumerate([(FIRST, 111), (SECOND, 222), ("\nX = 1\n" + FIRST, 111)]):
            write(path, text)
            os.utime(path, (time.time() + 2 * later,) * 2)
            kernel.run(cell).raise_on_error()
            assert kernel.run(f"print({codes})").printed.strip() == repr([call(rounds), call(333)])


def test_a_file_that_is_older_than_the_process_costs_no_search(module, path, monkeypatch):
    monkeypatch.setattr(file_texts, "_STARTED_NS", time.time_ns())
    monkeypatch.setattr(file_texts, "alive", lambda files: pytest.fail(f"searched for {files}"))
    monkeypatch.setattr(file_texts, "_known", {})
    assert shown(profiled(module.other)) == {10: call(333)}


@pytest.mark.parametrize("owner, name", [(file_texts.tokenize, "open"), (file_texts.os, "stat")])
def test_a_timeout_that_comes_while_a_file_is_read_reaches_the_user(tmp_path, monkeypatch, owner, name):
    def time_is_up(*_):
        raise TimeoutError

    (file := tmp_path / "library.py").write_text("x = 1")
    assert sources.lines_at_hand(str(tmp_path / "absent.py")) == [""]
    before = signal.signal(signal.SIGUSR1, time_is_up)
    with pytest.raises(TimeoutError), monkeypatch.context() as patch:
        patch.setattr(owner, name, lambda _: signal.raise_signal(signal.SIGUSR1))
        sources.lines_at_hand(str(file))
    signal.signal(signal.SIGUSR1, before)
    assert sources.lines_at_hand(str(file)) == ["x = 1"]


def test_a_line_that_two_versions_claim_has_no_text():
    old, new = "def f():\n    a()\n    b()\n", "def f():\n    c()\n"
    assert lines_that_ran(new, compiled(new)[1:]) == new.rstrip()
    assert lines_that_ran(new, [compiled(old)[1], compiled(new)[1]]) is None


def test_of_workers_with_different_versions_only_the_common_lines_are_shown():
    sources.begin()
    sources.report(1, {"/far/job.py": "a()\nb()\n"})
    assert sources.source_of("/far/job.py").text == "a()\nb()\n"
    sources.report(2, {"/far/job.py": "a()\nc()\n"})
    assert sources.source_of("/far/job.py").text == "a()"
    sources.forget_reports()
    assert sources.source_of("/far/job.py").text is None
