"""The manual's samples run as pasted."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import gpuprof_nb as gp
from tests.backends.intel.conftest import built, machine  # noqa: F401
from tests.docs.pages import DOCS, README, ROOT, samples
from tests.docs.settings import BEFORE, START
from tests.kernel import running_kernel

GUIDES = [page for page in sorted(DOCS.glob("*.md")) if samples(page) and page.name != "slow-cell.md"]


def test_the_readmes_sample_and_the_first_guide_run_as_pasted(any_opencl, tmp_path):
    with running_kernel(tmp_path) as kernel:
        for cell in samples(README):
            kernel.run(cell).raise_on_error()
        # Whether the loop's own line has a row depends on where the host's samples fell.
        by_line = "{}.by_line().query('launches + copies > 0').sort_values('line')"
        by_line += "[['line', 'launches', 'copies']].values.tolist()"
        assert kernel.value(by_line.format("before")) == "[[3, 4000, 0], [4, 0, 2000]]"
        assert kernel.value(by_line.format("after")) == "[[3, 4000, 0], [4, 0, 1]]"
        for cell in samples(DOCS / "slow-cell.md"):
            kernel.run(cell).raise_on_error()
    assert gp.load(tmp_path / "after.gpuprof").summary()["calls"].sum() == 4001


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.name)
def test_a_pages_samples_run_in_order(page, any_opencl, tmp_path, request):
    environment = request.getfixturevalue("machine")() if page.name == "intel.md" else dict(os.environ)
    environment |= {"PYTHONPATH": str(ROOT), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    with running_kernel(tmp_path, environment) as kernel:
        for cell in (START, *BEFORE.get(page.name, ()), *samples(page)):
            kernel.run(cell).raise_on_error()
        kernel.run("'client' in vars() and client.shutdown()")


def test_the_commands_run(any_opencl, tmp_path):
    (tmp_path / "train.py").write_text("import time\ntime.sleep(0.05)\n")
    for name in ("old", "new"):
        with gp.Session(save=tmp_path / f"{name}.gpuprof"):
            pass
    # The check has tests of its own, and judges timings.
    lines = [line for line in samples(DOCS / "command-line.md", "sh")[0].splitlines() if "check" not in line]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run(
        ["bash", "-ec", "\n".join(lines)], cwd=tmp_path, env=os.environ | {"PATH": path}, check=True
    )
    assert {"train.gpuprof", "train.html", "course"} <= {one.name for one in tmp_path.iterdir()}
