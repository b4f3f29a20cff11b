"""Each way to write a file leaves the source text out, unless it is asked for."""

import runpy
from pathlib import Path

import pytest

import gpuprof_nb as gp
from gpuprof_nb._frontends.cli import main
from tests.helpers import eventually

SCRIPT = """import pyopencl as cl
queue = cl.CommandQueue(cl.Context(cl.get_platforms()[0].get_devices()[:1]))
cl.enqueue_marker(queue).wait(); key = "hunter2"
"""


def tells(path):
    if Path(path).suffix == ".csv":
        return "hunter2" in Path(path).read_text()
    return "hunter2" in str(gp.load(path)._recording.sources)


@pytest.mark.parametrize("sources", [False, True])
def test_every_front_end_passes_it_on(tmp_path, monkeypatch, any_opencl, sources):
    monkeypatch.chdir(tmp_path)
    Path("work.py").write_text(SCRIPT)
    option, flag = ({"sources": True}, ["--sources"]) if sources else ({}, [])
    with gp.Session(metrics="none", save="session.gpuprof", **option) as session:
        runpy.run_path(str(tmp_path / "work.py"))
        eventually(lambda: len(gp.load("session.gpuprof.journal").waits))
        assert tells("session.gpuprof.journal") == sources
    profile = session.profile
    profile.save("whole.gpuprof", sources=True)
    profile.save("saved.gpuprof", **option)
    profile.export("exported.csv", "by_line", **option)
    main(["report", "whole.gpuprof", "-o", "report.gpuprof", *flag])
    main(["report", "whole.gpuprof", "-o", "report.csv", "--table", "by_line", *flag])
    board = gp.dashboard(profile)
    if sources:
        board._controls.sources.value = True
    board._controls.save.click()
    board.close()
    written = [path for path in tmp_path.iterdir() if path.stem not in ("work", "whole")]
    assert [tells(path) for path in written] == [sources] * 6
    assert profile.by_line()["code"].str.contains("hunter2").any()
