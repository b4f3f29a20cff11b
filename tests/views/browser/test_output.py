"""The cell's output through reloads, restarts and `clear_output()`, and what a save keeps of it."""

import re

import pytest
from nbformat.v4 import new_output
from playwright.sync_api import expect

from gpuprof_nb._views.live.bundle import script
from tests.lab import notebook_of
from tests.views.browser.driving import (
    ARE_PAINTED,
    BUSY,
    FINISHED,
    SET_UP,
    VIEW,
    await_updates,
    press,
    shoot,
    start_busy,
    stop_busy,
)
from tests.views.browser.test_live import assert_static_result

pytestmark = [pytest.mark.browser, pytest.mark.timeout(400)]

# An epoch lasts until the test asks for the next, so that a slow page has no backlog of output.
TRAINING = """%%gpuprof
from IPython.display import clear_output
from tqdm import tqdm
from tqdm.notebook import tqdm as widget_bar
epoch = 0
while not told_to_stop():
    clear_output(wait=True)
    print("epoch", epoch := epoch + 1)
    for bar in (tqdm, widget_bar):
        for _ in bar(range(2), desc="batches"):
            work()
    while not (told_to_stop() or os.path.exists(f"after-{epoch}")):
        time.sleep(0.05)"""


def restart(tab):
    tab.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    tab.await_idle()


@pytest.mark.parametrize("saved", ["in mid-run", "before the run"])
def test_a_result_comes_after_a_reload_in_mid_run_and_is_saved(lab, saved):
    notebook = notebook_of(SET_UP, BUSY, "")
    notebook.cells[1].update(execution_count=2, outputs=[new_output("stream", text="an earlier run")])
    with lab.open(notebook) as tab:
        start_busy(tab)
        run = tab.page.locator("gpuprof-plot").get_attribute("data-run")
        if saved == "in mid-run":
            tab.save()
        tab.page.reload()
        expect(tab.page.locator(".jp-Cell")).to_have_count(3)
        (lab.folder / "stop").touch()
        expect(tab.output(1).locator(f"[data-run='{run}'] {FINISHED}")).to_be_visible()
        (output,) = tab.save().cells[1].outputs
        assert run in output.data["text/html"] and "grind" in output.data["text/plain"]
        if saved == "in mid-run":
            restart(tab)
            tab.load()
            assert_static_result(tab.output(1))
        else:  # what the user has cleared stays away
            tab.command("notebook:clear-all-cell-outputs")
            tab.save()
            tab.load()
            tab.page.wait_for_function("run => window[Symbol.for('gpuprof')]?.runs.get(run)?.frame", arg=run)
            assert tab.save().cells[1].outputs == []
        assert tab.errors == []


def test_after_a_restart_the_views_and_the_saved_notebook_say_so(lab):
    with lab.open(notebook_of(SET_UP, "%%gpuprof\nwork()", BUSY, ""), height=2000) as tab:
        tab.command("notebook:run-all-cells")
        expect(tab.output(1).locator(FINISHED)).to_be_visible()
        expect(tab.output(2).locator("[data-state=running]")).to_be_visible()
        tab.output(1).get_by_role("tab", name="Flame graph").click()
        restart(tab)
        expect(tab.output(2).locator(".gpuprof-silence")).to_contain_text("The kernel is gone")
        tab.output(1).get_by_role("tab", name="What if").click()
        expect(tab.output(1).locator(".gpuprof-status")).to_contain_text("is gone. Run the cell again")
        shoot(tab.output(1), "kernel-gone")
        tab.save()
        tab.load()
        assert_static_result(tab.output(1))
        expect(tab.output(2)).to_contain_text("gpuprof has no result")
        assert tab.errors == []


def test_the_view_stays_and_works_in_a_loop_that_clears_the_output(lab):
    with lab.open(notebook_of(SET_UP, TRAINING, "")) as tab:
        page, output = tab.page, tab.output(1)

        def clear(epoch):
            (lab.folder / f"after-{epoch}").touch()
            expect(output).to_contain_text(f"epoch {epoch + 1}")

        tab.run(0)
        tab.start(1)
        expect(page.locator(".gpuprof-top")).to_contain_text("grind")
        page.evaluate(f"void (window.first = {VIEW})")
        clear(1)
        expect(page.locator(".gpuprof-headline")).to_contain_text("16 commands")
        box = page.evaluate(f"{VIEW}.buttons.pause.getBoundingClientRect().toJSON()")
        page.mouse.move(box["x"] + 9, box["y"] + 9)
        page.mouse.down()
        clear(2)
        page.mouse.up()
        expect(page.locator(".gpuprof-view")).to_have_attribute("data-state", "paused")
        clear(3)
        page.keyboard.press("Enter")  # the button still has the focus
        expect(page.locator(".gpuprof-view")).to_have_attribute("data-state", "running")
        stop_busy(lab, tab)
        tab.await_cell(1)
        assert page.evaluate(f"window.first === {VIEW}")
        expect(output).to_contain_text(re.compile(r"epoch 4.*batches: 100%.*batches:.100%", re.DOTALL))
        shoot(output, "cleared")
        result, *own = tab.save().cells[1].outputs
        assert ("grind" in result.data["text/plain"], len(own), tab.errors) == (True, 3, [])


def test_a_page_that_is_behind_draws_only_the_newest_update(offline):
    """On a made-up clock, so that nothing depends on this machine's speed."""
    offline.clock.install(time=0)
    offline.clock.pause_at(3600)
    offline.evaluate(
        """async (source) => {
            const { Pacer } = await import(`data:text/javascript,${encodeURIComponent(source)}`);
            const pacer = new Pacer(() => window.drawn.push(window.newest));
            window.drawn = [];
            // Ten come on time, fifty in a queue after 4.5 s of nothing, and ten on time again.
            for (let i = 0; i < 70; i++) {
                const arrival = i < 10 || i >= 60 ? 100 * i : Math.max(100 * i, 5400 + 2 * i);
                setTimeout(() => pacer.updated(100 * (window.newest = i)), arrival);
            }
        }""",
        script("pacing.js"),
    )
    offline.clock.run_for(8000)
    drawn = offline.evaluate("drawn")
    assert drawn[:10] == [*range(10)] and drawn[10] > 50 and drawn[-10:] == [*range(60, 70)]


def test_a_view_that_starts_late_is_live_and_when_paused_says_that_the_cell_has_ended(lab):
    with lab.open(notebook_of(SET_UP, BUSY, "")) as tab:
        # anywidget's patience runs out at once.
        tab.page.evaluate("void (AbortSignal.timeout = (own => () => own(0))(AbortSignal.timeout))")
        start_busy(tab)
        assert tab.page.evaluate(ARE_PAINTED) == [True, True]
        press(tab.page, "Pause")
        await_updates(tab.page)
        notice = tab.page.locator(".gpuprof-silence")
        (lab.folder / "stop").touch()
        expect(notice).to_have_text("The recording has ended. Resume to see its result.")
        assert "grind" in tab.save().cells[1].outputs[0].data["text/plain"]
        press(tab.page, "Resume")
        expect(tab.page.locator(FINISHED)).to_be_visible()
        expect(notice).to_be_hidden()
