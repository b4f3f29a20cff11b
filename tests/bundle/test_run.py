import os
from pathlib import Path
from zipfile import ZipFile

import gpuprof_nb as gp
from tests.backends.nvidia.conftest import machine, stand_ins  # noqa: F401
from tests.bundle.run import Step, run_steps, steps, unpack
from tests.helpers import python

ROOT = Path(__file__).parents[2]


def test_it_goes_on_past_a_crash_and_a_hang_and_keeps_to_its_time():
    codes = {
        "crash": ("import os, resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); os.abort()", 60),
        "hang": ("import time; time.sleep(100)", 0.3),
        "fail": ("raise SystemExit('no | luck')", 60),
        "pass": ("print('all well')", 60),
    }
    chosen, reports = [Step(name, ("-c", code), most) for name, (code, most) in codes.items()], []
    assert not run_steps(chosen, 100, os.environ, reports.append)
    rows = [line.split(" | ") for line in reports[-1].splitlines()[4:8]]
    assert [row[1] for row in rows] == ["crashed: Aborted", "stopped after 0 s", "FAILED", "done"]
    assert (len(reports), [row[3] for row in rows[2:]]) == (4, ["no / luck |", "all well |"])
    assert run_steps(chosen[3:], 100, os.environ, reports.append)
    assert not run_steps(chosen[3:], 0, os.environ, reports.append) and "no time was left" in reports[-1]


def test_only_what_the_machine_lacks_is_unpacked(tmp_path):
    for name in ("numpy", "gpuprof_nb", "not_here"):
        with ZipFile(tmp_path / f"{name}-1-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}.py", "")
    unpack(tmp_path, tmp_path / "site")
    assert sorted(file.stem for file in (tmp_path / "site").iterdir()) == ["gpuprof_nb", "not_here"]


def test_the_gpu_tests_need_none_of_the_notebooks_packages(tmp_path):
    files = [one for step in steps(tmp_path) for one in step.arguments if str(one).endswith(".py")]
    hidden = ("nbformat", "playwright", "jupyter_client", "distributed")
    script = f"""
        import sys, pytest
        sys.modules.update(dict.fromkeys({hidden}))
        sys.exit(pytest.main(["--collect-only", "-q", "-m", "gpu", *{files}]))
        """
    assert "test_on_a_gpu.py::test_a_copy_gives_its_bytes" in python(script, cwd=ROOT)


def test_the_records_hold_cuptis_own_rows(machine, tmp_path):  # noqa: F811
    script = f"""
        from tests.bundle.record import BACKENDS, record
        record(BACKENDS["nvidia"], "nvidia:0", {str(tmp_path / "nvidia")!r})
        """
    python(script, env=machine())
    kernels = len(gp.load(tmp_path / "nvidia.gpuprof").commands.query("kind == 'kernel'"))
    assert (tmp_path / "nvidia.cupti.json").read_text().count('"kind": 10') == kernels == 21
