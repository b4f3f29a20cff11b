"""A cluster's live view and result, in JupyterLab."""

import pytest
from playwright.sync_api import expect

from tests.lab import notebook_of
from tests.processes.clusters import ROOT
from tests.views.browser.driving import VIEW, press, shoot, stop_busy

pytestmark = pytest.mark.browser

TASK = "<img src=x onerror=alert(1)>"
SET_UP = f"""import os, sys, time
sys.path.insert(0, {str(ROOT)!r})
%load_ext gpuprof_nb
import distributed, gpuprof_nb as gp
from tests.processes import clusters, work
client = distributed.Client(n_workers=3, threads_per_worker=1, **clusters.LOOPBACK)
client.run(work.launch)
def fit(rounds):
    with gp.region({TASK!r}):
        work.launch(rounds)
    time.sleep(0.02)
    gp.progress("shards")
def step():
    rounds = (5_000_000, 5_000_000, 100_000_000)
    client.gather([client.submit(fit, rounds[n], workers=[n], pure=False) for n in range(3)])"""
BUSY = "%%gpuprof --cluster client -o p\nwhile not os.path.exists('stop'):\n    step()"
FEWER = "from gpuprof_nb._views import worker_lanes; worker_lanes.MOST_GROUPS = 2"
WORKERS = f"[...new Set(Object.values({VIEW}.frame?.workers ?? {{}}))].sort()"


def test_lanes_are_grouped_by_worker_and_give_way_to_a_heat_map(lab):
    with lab.open(notebook_of(SET_UP, BUSY, FEWER, BUSY), height=1700) as tab:
        page = tab.page
        page.on("dialog", lambda dialog: tab.errors.append(dialog.message))
        tab.run(0)
        tab.start(1)
        expect(page.locator(".gpuprof-headline")).to_contain_text("3 workers")
        page.wait_for_function(f"{VIEW}.frame.top[0]?.[3] > 15 && {WORKERS}.length === 3")
        assert page.evaluate(WORKERS) == ["worker 0", "worker 1", "worker 2"]
        assert page.evaluate(f"{VIEW}.timeline.labels")[:4] == ["worker 0", "regions", "queue 0", "waits"]
        expect(page.locator(".gpuprof-label", has_text="shards.rate")).to_be_visible()
        shoot(tab.output(1), "cluster-live")
        stop_busy(lab, tab)
        expect(page.locator(".gpuprof-view .gpuprof-finding", has_text="Straggler")).to_contain_text(
            "worker 2"
        )
        page.get_by_role("tab", name="Workers").click()
        expect(page.locator(".gpuprof-view .gpuprof-sheet td").first).to_have_text("2")
        shoot(tab.output(1), "cluster-result")
        page.get_by_role("tab", name="Progress").click()
        expect(page.locator(".gpuprof-view .gpuprof-sheet")).to_contain_text(TASK)
        page.get_by_role("tab", name="What if").click()
        expect(page.locator(".gpuprof-verdict")).to_contain_text("gain")
        shoot(tab.output(1), "cluster-what-if")

        (lab.folder / "stop").unlink()
        tab.command("notebook:clear-all-cell-outputs")
        tab.run(2)
        tab.start(3)
        expect(page.locator(".gpuprof-heat")).to_contain_text("device busy")
        page.wait_for_function(f"{VIEW}.frame.top[0]?.[3] > 15")
        shoot(tab.output(3), "cluster-heat-live")
        stop_busy(lab, tab)
        first = page.evaluate(f"{VIEW}.heatMap.heat.end")
        press(page, "+"), press(page, "+"), press(page, "+")
        page.wait_for_function(f"end => {VIEW}.heatMap.heat.end < end", arg=first)
        box = page.locator(".gpuprof-heat").bounding_box()
        page.mouse.move(box["x"] + 400, box["y"] + box["height"] - 10, steps=3)
        expect(page.locator(".gpuprof-tip")).to_contain_text("worker 2device busy")
        shoot(tab.output(3), "cluster-heat-result")
        assert (tab.errors, tab.foreign_requests) == ([], [])
