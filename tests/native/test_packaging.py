"""The package as people get it: a wheel, the source archive, a git URL, or a clone that is not installed."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gpuprof_nb._native.sources import WARNINGS
from tests.backends.nvidia.building import run
from tests.helpers import python

ROOT = Path(__file__).parents[2]
NOTEBOOKS = ROOT / "notebooks"
BUILD = runpy.run_path(str(ROOT / "hatch_build.py"))
MAIN_JOB = """
    import time, gpuprof_nb as gp, numpy as np, pyopencl as cl
    queue = cl.CommandQueue(context := cl.create_some_context(False))
    with gp.Session() as session:
        cl.enqueue_fill_buffer(queue, cl.Buffer(context, 1, 8), np.uint8(0), 0, 8).wait()
        time.sleep(0.1)
    session.profile.export("page.html")  # which needs every script and style
    commands = session.profile.commands.dropna(subset="end_ns")
    print(gp.__file__, commands["line"].item(), "host.cpu" in set(session.profile.samples["metric"]))
"""


@pytest.fixture
def clone(tmp_path):
    """With the files that git does not ignore, so with no library built."""
    for name in run("git", "ls-files", "-zco", "--exclude-standard", cwd=ROOT).split("\0")[:-1]:
        if (ROOT / name).is_file():
            (tmp_path / "clone" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, tmp_path / "clone" / name)
    return tmp_path / "clone"


@pytest.mark.parametrize("way", ["wheel", "sdist", "git"])
def test_it_runs_outside_the_checkout_with_no_compiler(any_opencl, clone, tmp_path, way):
    (tools := tmp_path / "bin").mkdir()
    (tools / "git").symlink_to(shutil.which("git"))
    bare = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    bare |= {"PATH": str(tools), "ZIG_GLOBAL_CACHE_DIR": str(ROOT / "build/zig")}
    if way == "git":
        for command in ("init", "add .", "-c user.name=test -c user.email=test@example.org commit -m all"):
            run("git", *command.split(), cwd=clone)
        source = f"git+{clone.as_uri()}"
    else:
        run(sys.executable, "-m", "hatchling", "build", "-t", way, cwd=clone, env=bare)
        (source,) = clone.glob("dist/*")
    offline = ["--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir"]
    run(sys.executable, "-m", "pip", "install", *offline, "--target", tmp_path / "site", source, env=bare)
    shutil.rmtree(clone)

    there = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(tmp_path / "site")}}
    assert python(MAIN_JOB, **there) == f"{tmp_path / 'site/gpuprof_nb/__init__.py'} 5 True"
    python("from gpuprof_nb._frontends.cli import main; main(['lessons', 'course'])", **there)
    copied, shipped = (
        {n.name: n.read_bytes() for n in f.glob("*.ipynb")} for f in (tmp_path / "course", NOTEBOOKS)
    )
    assert (len(copied), copied) == (10, shipped)


def test_a_clone_that_is_not_installed_says_what_to_run_before_any_work(clone):
    script = """
        import gpuprof_nb as gp
        try:
            with gp.Session():
                print("the work")
        except ImportError as error:
            print(error)
    """
    printed = python(script, cwd=clone)
    assert printed.startswith("gpuprof_nb is not installed") and printed.endswith(f"pip install -e {clone}")


@pytest.mark.timeout(600)
@pytest.mark.parametrize("target", BUILD["TARGETS"])
def test_the_c_compiles_for_each_platform_without_a_warning(tmp_path, target):
    BUILD["compile_for"](target, tmp_path / "core", *WARNINGS)
    start = {"linux": b"\x7fELF", "macos": b"\xcf\xfa\xed\xfe", "windows": b"MZ"}
    assert (tmp_path / "core").read_bytes().startswith(start[target.split("-")[1].partition(".")[0]])


@pytest.mark.alone
def test_the_demo_prints_the_tours_summaries_and_writes_its_page(any_opencl, tmp_path):
    command = [sys.executable, ROOT / "notebooks/demo.py", tmp_path / "tour.html"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert ("mandelbrot" in printed, "Idle device" in printed) == (True, True)
    assert "gpuprof-picture" in (tmp_path / "tour.html").read_text("utf-8")
