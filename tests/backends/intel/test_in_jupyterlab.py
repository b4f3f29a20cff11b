"""Forty counters at 10 kHz in real JupyterLab, over the stand-in."""

import pytest
from playwright.sync_api import expect

from tests.lab import notebook_of, running_lab
from tests.views.browser.driving import BARS, VIEW, await_updates, shoot

pytestmark = pytest.mark.browser

SET_UP = """%load_ext gpuprof_nb
import os, time, warnings
from tests.backends.intel.scripts import opencl_kernels, set_activity
warnings.simplefilter("ignore")
compute, fetch = opencl_kernels({label!r}, "compute", "fetch")"""
CELL = """%%gpuprof --metrics default,ComputeBasic
while not os.path.exists("stop"):
    for kernel, active, stall in ((compute, 90, 6), (fetch, 20, 70)):
        set_activity(active, stall)
        kernel(50_000_000)
    set_activity(0, 0)
    time.sleep(0.1)"""


def test_the_units_states_move_while_the_cell_runs_and_each_kernel_has_its_own(
    machine, opencl_device, tmp_path
):
    label, uuid = opencl_device
    with (
        running_lab(tmp_path, machine(uuid=uuid)) as lab,
        lab.open(notebook_of(SET_UP.format(label=label), CELL, ""), height=2000) as tab,
    ):
        page, labels = tab.page, tab.page.locator(".gpuprof-label")
        tab.run(0)
        tab.start(1)
        expect(labels.filter(has_text="XVE_IDLE")).to_be_visible(timeout=60_000)
        page.wait_for_function(f"{BARS} > 20")
        await_updates(page)
        expect(labels).to_have_count(12)
        expect(labels.filter(has_text="host.cpu")).to_be_visible()
        assert page.evaluate(f"Math.max(...{VIEW}.frame.tracks.map((one) => one.points.length / 2))") <= 3000
        shoot(tab.output(1), "intel-running")
        (tmp_path / "stop").touch()
        tab.await_cell(1)
        page.locator(".gpuprof-sheet tbody tr", has_text="fetch").click(timeout=60_000)
        expect(page.locator(".gpuprof-kernel tr", has_text="XVE_STALL")).to_contain_text(
            "70%", timeout=30_000
        )
        shoot(tab.output(1), "intel-finished")
        chips = page.locator(".gpuprof-chips")
        chips.get_by_text("more…").click()
        chips.get_by_text("GPU_MEMORY_BYTE_READ").click()
        expect(labels.filter(has_text="GPU_MEMORY_BYTE_READ")).to_contain_text("96 GB/s")
        assert tab.errors == []
