"""The profiler's start and stop are no part of a profile, however long they take."""

import os
from pathlib import Path

import pytest

import gpuprof_nb as gp
from tests.helpers import python
from tests.kernel import running_kernel

pytestmark = pytest.mark.alone

ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
STEP_NS = 300_000_000
SLOWED = f"""
import pkgutil, time
from gpuprof_nb._formats.journal.writer import Journal
from gpuprof_nb._sampler.client import SamplerClient
from gpuprof_nb._session.pipeline import Pipeline
from gpuprof_nb._session.running import Running
def slow(owner, name):
    real = getattr(owner, name)
    setattr(owner, name, lambda *given: (time.sleep({STEP_NS / 1e9}), real(*given))[1])
for step in [
    (Journal, "open"), (Running, "watch"), (Pipeline, "open"), (Pipeline, "close"),
    (SamplerClient, "begin"), (SamplerClient, "unsubscribe"), (pkgutil, "iter_modules"),
]:
    slow(*step)
"""


def assert_is_the_users(profile):
    duration_ns = profile.stats["duration_ns"]
    assert duration_ns < STEP_NS
    assert profile.samples["time_ns"].between(0, duration_ns).all()


def test_in_a_cell_of_one_launch(any_opencl, tmp_path):
    with running_kernel(tmp_path, ENVIRONMENT) as kernel:
        kernel.run("%load_ext gpuprof_nb\nfrom tests.processes import work\nwork.launch()").raise_on_error()
        kernel.run(SLOWED).raise_on_error()
        kernel.run("%%gpuprof --save cell.gpuprof\nwork.launch()").raise_on_error()
    assert_is_the_users(profile := gp.load(tmp_path / "cell.gpuprof"))
    assert len(profile.commands) == 1


def test_a_cell_with_no_device_work_gets_its_line_and_no_note_about_opencl(any_opencl, tmp_path):
    with running_kernel(tmp_path, ENVIRONMENT) as kernel:
        kernel.run("%load_ext gpuprof_nb\nfrom tests.processes import work\nwork.launch()").raise_on_error()
        kernel.run("%%gpuprof --save cell.gpuprof\nimport time\ntime.sleep(0.3)").raise_on_error()
    text = repr(gp.load(tmp_path / "cell.gpuprof"))
    assert "Best target: In[2] line 3 · line" in text
    assert "OpenCL" not in text


def test_an_outer_session_claims_no_idle_time_from_an_inner_cells_start_and_stop(any_opencl, tmp_path):
    with running_kernel(tmp_path, ENVIRONMENT) as kernel:
        kernel.run("%load_ext gpuprof_nb\nfrom tests.processes import work\nwork.launch()").raise_on_error()
        kernel.run(f"%%gpuprof\n{SLOWED}").raise_on_error()
        kernel.run("outer = work.gp.Session(save='outer.gpuprof').start()").raise_on_error()
        kernel.run("%%gpuprof\nwork.launch()\ntime.sleep(0.5)\nwork.launch()").raise_on_error()
        kernel.run("outer.stop()").raise_on_error()
    profile = gp.load(tmp_path / "outer.gpuprof")
    [idle] = profile.findings().itertuples()
    assert profile.stats["duration_ns"] > 500_000_000 + 5 * STEP_NS
    assert 500_000_000 <= idle.at_stake_ns < 500_000_000 + STEP_NS


@pytest.mark.parametrize(
    "use",
    [
        "with gp.Session(save='empty.gpuprof'): pass",
        "from gpuprof_nb._frontends.cli import main\n"
        "main(['run', '--quiet', '--save', 'empty.gpuprof', 'empty.py'])",
    ],
    ids=["Session", "gpuprof run"],
)
def test_in_a_script(use, tmp_path):
    (tmp_path / "empty.py").touch()
    python(f"{SLOWED}\nimport gpuprof_nb as gp\n{use}", cwd=tmp_path)
    assert_is_the_users(gp.load(tmp_path / "empty.gpuprof"))
