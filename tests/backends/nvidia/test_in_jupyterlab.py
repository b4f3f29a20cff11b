"""A CUDA cell in real JupyterLab, over the stand-ins."""

import pytest
from playwright.sync_api import expect

from tests.lab import notebook_of, running_lab
from tests.views.browser.driving import BARS, VIEW, shoot

pytestmark = pytest.mark.browser

SET_UP = """%load_ext gpuprof_nb
import ctypes, os, time
from gpuprof_nb._backends.nvidia.workload import Cuda
cuda = Cuda()
stream, loss = cuda.make("cuStreamCreate", 0), ctypes.c_float()
kernels = [cuda.make("cuModuleGetFunction", None, name) for name in (b"_Z4gemmPfS_i", b"_Z4reluPf")]"""
CELL = """%%gpuprof
while not os.path.exists("stop"):
    for cuda.kernel, nanoseconds in zip(kernels, (60_000_000, 15_000_000)):
        cuda.spin(nanoseconds, stream)
    cuda.call("cuMemcpyDtoHAsync_v2", ctypes.byref(loss), 1, ctypes.c_size_t(4), stream)
    time.sleep(0.03)"""


def test_kernels_and_counters_move_while_the_cell_runs(machine, tmp_path):
    with (
        running_lab(tmp_path, machine(boards=2, reasons="4@8")) as lab,
        lab.open(notebook_of(SET_UP, CELL, ""), height=1600) as tab,
    ):
        page = tab.page
        tab.run(0)
        tab.start(1)
        expect(page.locator(".gpuprof-top tbody tr").first).to_contain_text("gemm", timeout=60_000)
        page.wait_for_function(f"{BARS} > 90")
        assert page.evaluate(f"{VIEW}.timeline.labels") == ["host", "queue 16", "host waits"]
        shoot(tab.output(1), "nvidia-running")
        (tmp_path / "stop").touch()
        tab.await_cell(1)
        expect(tab.output(1)).to_contain_text("slowed by its power limit", timeout=60_000)
        shoot(tab.output(1), "nvidia-finished")
        page.get_by_role("button", name="Counters").click()
        chips, heat = page.locator(".gpuprof-chips"), "device.temperature nvidia:1"
        expect(chips.get_by_text(heat)).to_be_hidden()
        chips.get_by_text("more…").click()
        chips.get_by_text(heat).click()
        expect(page.locator(".gpuprof-label", has_text=heat)).to_contain_text("61 °C")
        assert tab.errors == []
