"""A hip-python cell in real JupyterLab, over the stand-in."""

import pytest
from playwright.sync_api import expect

from tests.lab import notebook_of, running_lab
from tests.views.browser.driving import BARS, VIEW, shoot

pytestmark = pytest.mark.browser

SET_UP = """%load_ext gpuprof_nb
import os, time
from hip import hip
from tests.backends.amd.scripts import MS, TO_HOST, launch, new_stream, ok
stream, result, loss = new_stream(), ok(hip.hipMalloc(2**24)), bytearray(2**24)"""
CELL = """%%gpuprof
while not os.path.exists("stop"):
    launch("_Z4gemmPfS_i", 60 * MS, stream)
    launch("_Z4reluPf", 15 * MS, stream)
    hip.hipMemcpyAsync(loss, result, len(loss), TO_HOST, stream)
    time.sleep(0.03)"""


def test_kernels_move_while_the_cell_runs(hip_machine, tmp_path):
    with (
        running_lab(tmp_path, hip_machine()) as lab,
        lab.open(notebook_of(SET_UP, CELL, ""), height=1600) as tab,
    ):
        page = tab.page
        tab.run(0)
        tab.start(1)
        expect(page.locator(".gpuprof-top tbody tr").first).to_contain_text("gemm", timeout=60_000)
        page.wait_for_function(f"{BARS} > 60")
        assert page.evaluate(f"{VIEW}.timeline.labels") == ["host", "queue 1", "host waits"]
        shoot(tab.output(1), "amd-running")
        (tmp_path / "stop").touch()
        tab.await_cell(1)
        expect(tab.output(1)).to_contain_text("Stand-in GPU A (hip:0)", timeout=60_000)
        shoot(tab.output(1), "amd-finished")
        assert tab.errors == []
