import os
import subprocess
import sys
import zipfile
from pathlib import Path

from tests.helpers import python

ROOT = Path(__file__).parents[1]
NOTEBOOKS = ROOT / "notebooks"


def test_the_wheel_works_outside_the_checkout(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    script = """
        import time, gpuprof_nb as gp
        with gp.Session() as session:
            time.sleep(0.1)
        session.profile.export("page.html")  # which needs every script and style
        print(gp.__file__, len(session.profile.samples) > 0)
    """
    there = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(tmp_path / "site")}}
    assert python(script, **there) == f"{tmp_path / 'site/gpuprof_nb/__init__.py'} True"
    python("from gpuprof_nb._frontends.cli import main; main(['lessons', 'course'])", **there)
    copied, shipped = (
        {n.name: n.read_bytes() for n in f.glob("*.ipynb")} for f in (tmp_path / "course", NOTEBOOKS)
    )
    assert (len(copied), copied) == (10, shipped)


def test_the_demo_prints_the_tours_summaries_and_writes_its_page(any_opencl, tmp_path):
    command = [sys.executable, ROOT / "notebooks/demo.py", tmp_path / "tour.html"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert ("mandelbrot" in printed, "Launch-bound" in printed) == (True, True)
    assert "gpuprof-picture" in (tmp_path / "tour.html").read_text("utf-8")
