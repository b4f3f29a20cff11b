"""Jupyter itself gets in the way: its rate limits, and a restart."""

import psutil
import pytest
from playwright.sync_api import expect

from tests.faults.leftovers import has_ended, samplers_of, suspended
from tests.helpers import eventually
from tests.lab import notebook_of
from tests.views.browser.driving import FINISHED, SET_UP, shoot, start_busy, stop_busy

pytestmark = pytest.mark.browser

COUNTED = "%%gpuprof -o p\nrounds = 0\nwhile not told_to_stop():\n    work()\n    rounds += 1"
# Each round is a kernel and a copy.
CHECK = """import sys; sys.path.append({root!r})
from tests.faults.leftovers import leftovers
print("checked", len(p.commands) == 2 * rounds, p.notes, sum(p.dropped.values()), leftovers())"""
# The first print, of six bytes a character, brings Jupyter near its limit, and the second one past it.
# For three seconds it then drops every message.
FLOOD = "\nfor _ in range(2):\n    print(chr(1) * 450_000, flush=True)"


@pytest.fixture
def check(pytestconfig):
    return CHECK.format(root=str(pytestconfig.rootpath))


def assert_whole_and_clean(tab):
    tab.run(2)
    expect(tab.output(2)).to_have_text("checked True [] 0 {}")
    assert tab.errors == []


def test_a_flood_of_prints_up_to_the_end_does_not_cost_the_result(lab, check):
    with lab.open(notebook_of(SET_UP, COUNTED + FLOOD, check, "")) as tab:
        start_busy(tab)
        stop_busy(lab, tab)
        expect(tab.output(1)).to_contain_text("IOPub data rate exceeded")
        shoot(tab.output(1).locator(FINISHED), "flooded")
        assert_whole_and_clean(tab)
        assert sorted(tab.save().cells[1].outputs[0].data) == ["text/html", "text/plain"]


def test_a_view_says_when_its_kernel_is_blocked_or_restarted(lab, check):
    with lab.open(notebook_of(SET_UP + "\nprint(os.getpid())", COUNTED, check, "")) as tab:
        start_busy(tab)
        kernel = psutil.Process(int(tab.output(0).inner_text()))
        (sampler,) = samplers_of(kernel.pid)
        view, silence = (tab.output(1).locator(f".gpuprof-{part}") for part in ("view", "silence"))
        with suspended(kernel.pid):
            expect(silence).to_be_visible()
        expect(view).to_have_attribute("data-state", "running")

        tab.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        eventually(lambda: has_ended(kernel.pid) and has_ended(sampler.pid))
        tab.await_idle()
        expect(view).to_have_attribute("data-state", "silent")
        expect(silence).to_contain_text("No update since")
        shoot(tab.output(1), "restarted")

        tab.command("notebook:clear-all-cell-outputs")
        start_busy(tab)
        stop_busy(lab, tab)
        assert_whole_and_clean(tab)
