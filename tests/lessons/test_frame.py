"""`gpuprof lessons`, and what all the notebooks share."""

import os
import resource
import subprocess
import sys
from types import SimpleNamespace

import pyopencl as cl
import pytest

from gpuprof_nb import lessons
from gpuprof_nb.lessons import _device
from tests.helpers import python
from tests.kernel import running_kernel
from tests.lessons.test_notebooks import NOTEBOOKS


def copy(folder, **options):
    command = [sys.executable, "-m", "gpuprof_nb", "lessons", folder]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    return done.returncode, done.stdout + done.stderr


def test_a_second_copy_restores_what_is_missing_and_touches_nothing_else(tmp_path):
    folder = tmp_path / "my course" / "é"
    status, printed = copy(folder)
    assert (status, printed.count("copied"), f"'{folder}/00-tour.ipynb'" in printed) == (
        0,
        len(NOTEBOOKS),
        True,
    )
    worked, emptied, deleted, linked = (folder / path.name for path in NOTEBOOKS[:4])
    worked.write_text("my work"), emptied.write_text(""), deleted.unlink(), linked.unlink()
    linked.symlink_to(tmp_path / "elsewhere")
    status, printed = copy(folder)
    assert (status, printed.count("copied"), printed.count("kept")) == (0, 1, len(NOTEBOOKS) - 1)
    assert (worked.read_text(), emptied.read_text(), linked.exists()) == ("my work", "", False)
    assert deleted.read_bytes() == NOTEBOOKS[2].read_bytes()


def test_a_folder_that_cannot_be_used_is_named_and_no_half_notebook_stays(tmp_path):
    (tmp_path / "file").touch()
    assert copy(tmp_path / "file") == (1, f"gpuprof: {tmp_path / 'file'} is a file, not a folder\n")
    assert copy("", cwd=tmp_path)[0] == 1
    status, printed = copy(tmp_path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)))
    assert (status, "File too large" in printed, list(tmp_path.glob("*.ipynb"))) == (1, True, [])


def test_a_gpu_is_chosen_wherever_it_is_listed_and_no_device_gives_the_cure(monkeypatch):
    kinds = cl.device_type
    devices = [
        SimpleNamespace(type=kind, number=n) for n, kind in enumerate((kinds.CPU, kinds.GPU, kinds.GPU))
    ]
    monkeypatch.delenv("PYOPENCL_CTX", raising=False)
    monkeypatch.setattr(_device, "all_devices", lambda: devices)
    monkeypatch.setattr(cl, "Context", list)
    assert _device.context.__wrapped__() == [devices[1]]
    devices.clear()
    with pytest.raises(RuntimeError, match=r"none was found.*(Install|Restart)"):
        _device.context.__wrapped__()


def lasting(nanoseconds):
    return SimpleNamespace(wait=lambda: None, profile=SimpleNamespace(start=0, end=nanoseconds))


def test_calibration_is_not_misled_by_a_slow_launch_and_ends_on_a_flat_one():
    delays = iter([10**9, 0, 10**9])
    assert lessons.calibrate(lambda count: lasting(100 * count + next(delays, 0)), 0.1) == 1_000_000
    with pytest.raises(ValueError, match="no longer at a higher count"):
        lessons.calibrate(lambda count: lasting(0), 0.1)
    with pytest.raises(ValueError, match="above 0"):
        lessons.calibrate(lasting, 0)


def test_an_answers_words_stay_text_and_an_unknown_exercise_is_an_error():
    def answer(*_):
        raise ValueError("<img src=x> `<b>`")

    html = lessons.check("clocks", answer)._repr_html_()
    assert "ValueError: &lt;img src=x&gt; `&lt;b&gt;`" in html
    assert "<code>&lt;b&gt;</code>" in lessons.check("target", lambda profile: "<b>")._repr_html_()
    with pytest.raises(ValueError, match=r"unknown exercise 'clock'; exercises: .*clocks"):
        lessons.check("clock", answer)


EXERCISE = '''\
SOURCE = """
kernel void all_steps(global float *x, global float *v, int steps) {
    int i = get_global_id(0);
    while (steps--) v[i] -= x[i] * 0.01f, x[i] += v[i] * 0.01f;
}"""
all_steps = lessons.build(SOURCE).all_steps

def simulate(queue, x, v, steps):
    all_steps(queue, x.shape, None, x.data, v.data, np.int32(steps))'''


def test_a_cell_that_fails_shows_its_own_line_and_never_passes_on_its_earlier_code(device, tmp_path):
    with running_kernel(tmp_path, {**os.environ, "PYOPENCL_CTX": device.platform.name}) as kernel:

        def verdict():
            return kernel.value('lessons.check("fusion", simulate)')

        kernel.value("import numpy as np; from gpuprof_nb import lessons")
        kernel.value(EXERCISE)
        assert verdict().startswith("Passed.")
        assert kernel.run(EXERCISE.replace("(steps--)", "(count--)")).tracebacks == [
            "The kernel does not compile.\n"
            "In[4] line 4: use of undeclared identifier 'count'\n"
            "    while (count--) v[i] -= x[i] * 0.01f, x[i] += v[i] * 0.01f;\n"
            "           ^"
        ]
        assert verdict().startswith("Not yet. In[4] ended in an error, so `simulate` is an old version.")

        stale = {
            EXERCISE.replace("steps):", "steps)"): "simulate",
            'all_steps = lessons.build("kernel void all_steps() {").all_steps': "all_steps",
        }
        for cell, name in stale.items():
            kernel.value(EXERCISE)
            assert not kernel.run(cell).ok
            assert f"so `{name}` is an old version" in verdict()
        # These errors come after the answer is defined, or have nothing to do with it.
        for cell in (EXERCISE + "\n1 / 0", "simulate()"):
            assert not kernel.run(cell).ok
            assert verdict().startswith("Passed.")
        count = kernel.run("\n" + EXERCISE.replace("x.shape", "x.shap")).content["execution_count"]
        assert f"error at In[{count}] line 10.\nAttributeError" in verdict()


def test_a_cell_is_known_by_its_id_when_the_mistake_is_in_the_name(tmp_path):
    script = """
        from IPython import InteractiveShell
        shell = InteractiveShell.instance()
        for cell in ("from gpuprof_nb import lessons", "def work(n): pass", "deff work(n): pass"):
            shell.run_cell(cell, store_history=True, cell_id="same")
        print(shell.ev("lessons.check('intensity', work)"))
    """
    printed = python(script, env={**os.environ, "IPYTHONDIR": str(tmp_path)})
    assert "In[3] ended in an error, so `work` is an old version" in printed


def test_without_pytorch_the_lesson_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ModuleNotFoundError) as raised:
        lessons.pytorch()
    assert "%pip install torch" in raised.value._render_traceback_()[0]
