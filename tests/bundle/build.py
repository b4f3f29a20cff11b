"""Builds a folder that tests a GPU machine with no network: python -m tests.bundle.build FOLDER"""

import argparse
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
TEST_TOOLS = ("hypothesis", "pytest", "pytest-timeout")
# They are large, and every machine with the usual scientific packages has them.
ON_THE_MACHINE = ("numpy", "pandas", "pyarrow", "pillow", "contourpy")
MOST_BYTES = 50 * 10**6


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *map(str, arguments)], check=True)


def build(folder, python):
    wheels = folder / "wheels"
    if folder.exists() and not wheels.is_dir():
        sys.exit(f"{folder} is not an earlier bundle, so it is left as it is.")
    shutil.rmtree(folder, ignore_errors=True)
    pip("wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", wheels, ROOT)
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    pip("download", "--only-binary=:all:", "--python-version", python, "--dest", wheels, *needs, *TEST_TOOLS)
    for name in ON_THE_MACHINE:
        for wheel in wheels.glob(f"{name}-*.whl"):
            wheel.unlink()
    for part in ("tests", "benchmarks"):
        shutil.copytree(ROOT / part, folder / part, ignore=shutil.ignore_patterns("__pycache__", "data"))
    shutil.copy(ROOT / "pyproject.toml", folder)
    shutil.copy(Path(__file__).with_name("run.py"), folder)
    size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    if size > MOST_BYTES:
        sys.exit(f"The bundle has {size / 1e6:.0f} MB, which is more than {MOST_BYTES / 1e6:.0f}.")
    print(f"Copy {folder} ({size / 1e6:.0f} MB) to the GPU machine. In it, run: python{python} run.py")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--python", default="3.12", help="the GPU machine's version of Python")
    given = parser.parse_args()
    build(given.folder, given.python)
