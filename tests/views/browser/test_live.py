"""The live view, in real JupyterLab. Screenshots are left in build/screenshots."""

import json
import re
from pathlib import Path

import nbformat
import pytest
from nbconvert import HTMLExporter
from playwright.sync_api import expect

from tests.classic import Classic
from tests.lab import notebook_of
from tests.views.browser.driving import (
    BARS,
    BUSY,
    SET_UP,
    VIEW,
    await_more_bars,
    await_updates,
    hover_over_longest_bar,
    press,
    shared_range,
    shoot,
    start_busy,
    stop_busy,
)

pytestmark = pytest.mark.browser


def test_plots_move_and_controls_work_while_the_kernel_is_busy(lab):
    with lab.open(notebook_of(SET_UP, BUSY, "")) as tab:
        page = tab.page
        start_busy(tab)
        expect(page.locator(".gpuprof-top tbody tr").first).to_contain_text("grind")
        expect(page.locator(".gpuprof-headline")).to_have_text(re.compile(r"s · \d+ commands · nothing lost"))
        assert page.evaluate(f"{VIEW}.timeline.labels") == ["host", "queue 0", "queue 1", "host waits"]
        expect(page.locator(".gpuprof-host-key")).to_have_text(
            re.compile(r"now■ \d+% queue.finish.* line 13")
        )

        press(page, "Pause")
        await_updates(page, 1)
        frozen = (page.evaluate(BARS), shared_range(page))
        await_updates(page)
        assert (page.evaluate(BARS), shared_range(page)) == frozen
        x, y = hover_over_longest_bar(page)
        expect(page.locator(".gpuprof-tip").first).to_have_text(
            re.compile(r"grind.*1 work item.*In\[1\] line 11")
        )
        shoot(tab.output(1), "running")
        press(page, "Resume")
        await_more_bars(page)

        page.keyboard.down("Control")
        page.mouse.move(x, y)
        page.mouse.wheel(0, -200)
        page.keyboard.up("Control")
        expect(page.get_by_role("button", name="Follow")).to_have_attribute("aria-pressed", "false")
        start, end = shared_range(page)
        press(page, "+")
        await_updates(page)
        zoomed = shared_range(page)
        assert zoomed[1] - zoomed[0] == pytest.approx((end - start) / 2)
        page.mouse.move(700, y)
        page.mouse.down()
        page.wait_for_timeout(500)  # a drag may begin with a pause
        page.mouse.move(500, y, steps=5)
        page.mouse.up()
        assert shared_range(page)[0] > zoomed[0]
        press(page, "Follow")
        await_updates(page)
        assert shared_range(page)[1] > end

        press(page, "host.cpu")
        expect(page.locator(".gpuprof-label")).to_have_count(7)
        stop_busy(lab, tab)
        expect(page.locator(".gpuprof-label")).to_have_count(7)
        press(page, "host.cpu")
        expect(page.locator(".gpuprof-label")).to_have_count(8)
        expect(page.locator(".gpuprof-picture")).to_be_hidden()
        expect(page.locator(".gpuprof-top:visible")).to_have_count(1)
        assert (tab.errors, tab.foreign_requests, page.evaluate("typeof window.Bokeh")) == (
            [],
            [],
            "undefined",
        )


def test_the_plot_catches_up_after_the_gil_was_held_and_after_lost_messages(lab):
    cell = "%%gpuprof\nwork()\ntime.sleep(1)\nctypes.PyDLL(None).sleep(2)\n" + BUSY.split("\n", 1)[1]
    with lab.open(notebook_of(SET_UP, cell, "")) as tab:
        start_busy(tab)
        tab.page.wait_for_function(f"{VIEW}.frame.elapsed > 3.5e9")
        times = tab.page.evaluate(f"""{VIEW}.counters.model('lines').data.xs.map(xs => [...xs])[
            [...{VIEW}.counters.rows.keys()].indexOf('host.memory host')]""")
        assert any(1.8 < time < 2.6 for time in times)
        tab.page.evaluate(f"{VIEW}.run.frame.number -= 1")  # as if the next message were dropped
        await_updates(tab.page)
        await_more_bars(tab.page)
        stop_busy(lab, tab)


def assert_static_result(scope):
    image = scope.locator(".gpuprof-picture > img")
    expect(image).to_be_visible()
    assert image.evaluate("image => image.decode().then(() => image.naturalWidth)") > 0
    expect(scope.locator("table")).to_contain_text("grind")


def test_the_result_is_there_after_a_reload_without_a_kernel_untrusted_and_exported(lab):
    with lab.open(notebook_of(SET_UP, BUSY, "")) as tab:
        start_busy(tab)
        stop_busy(lab, tab)
        tab.await_cell(1)
        saved = tab.save()
        tab.load()
        expect(tab.page.locator("gpuprof-plot .gpuprof-view[data-state=finished]")).to_be_visible()
        assert tab.page.evaluate(BARS) > 0
        tab.page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")
        tab.load()
        assert_static_result(tab.output(1))
        assert tab.errors == []
    assert len(json.dumps(saved.cells[1])) < 100_000

    saved.cells[0].source += "  # edited, which breaks the signature"
    with lab.open(saved, theme="JupyterLab Dark") as tab:
        assert not tab.page.evaluate("jupyterapp.shell.currentWidget.content.widgets[1].model.trusted")
        assert_static_result(tab.output(1))
        shoot(tab.output(1), "untrusted-dark")

    with lab.browser.new_context(offline=True) as context:
        page = context.new_page()
        page.set_content(HTMLExporter().from_notebook_node(saved)[0])
        assert_static_result(page.locator(".gpuprof-result"))
        shoot(page.locator(".gpuprof-result"), "exported")


def test_the_classic_notebook_is_live_too(lab):
    with Classic(lab).open(notebook_of(SET_UP, BUSY, "")) as tab:
        start_busy(tab)
        stop_busy(lab, tab)
        expect(tab.page.locator(".gpuprof-top:visible")).to_contain_text("grind")
        shoot(tab.output(1), "classic")
        assert tab.errors == []


def test_dark_and_narrow(lab):
    with lab.open(notebook_of(SET_UP, BUSY, ""), width=480, height=1500, theme="JupyterLab Dark") as tab:
        start_busy(tab)
        shoot(tab.output(1), "narrow-dark")
        assert tab.page.locator(".gpuprof-view").evaluate("view => view.scrollWidth <= view.clientWidth")
        ink = f"{VIEW}.timeline.yAxis.major_label_text_color"
        assert tab.page.evaluate(ink).startswith("rgba(255, 255, 255")
        stop_busy(lab, tab)
        tab.command("apputils:change-theme", theme="JupyterLab Light")
        tab.page.wait_for_function(f"{ink}.startsWith('rgba(0, 0, 0')")


def test_names_stay_text(lab):
    name = "<img src=x onerror=window.broken=1> $a$"
    # OpenCL C allows no such name, though other back ends do.
    rename = f"""
from gpuprof_nb._store.batch import Codes
def renamed(codes, value, code=Codes.code):
    return code(codes, value._replace(name={name!r}) if getattr(value, "name", "") == "grind" else value)
Codes.code = renamed"""
    with lab.open(notebook_of(SET_UP + rename, BUSY, "")) as tab:
        start_busy(tab)
        expect(tab.page.locator(".gpuprof-top")).to_contain_text(name)
        stop_busy(lab, tab)
        expect(tab.page.locator(".gpuprof-top:visible")).to_contain_text(name)
        hover_over_longest_bar(tab.page)
        expect(tab.page.locator(".gpuprof-tip").first).to_contain_text(name)
        assert tab.page.evaluate("window.broken") is None


def test_run_all_stops_at_an_error_and_short_cells_become_interactive(lab):
    cells = [
        SET_UP,
        "%%gpuprof\nwork()",
        "%%gpuprof --no-live\nwork()",
        "%%gpuprof\n1 / 0",
        "print('too far')",
    ]
    with lab.open(notebook_of(*cells), height=3000) as tab:
        tab.command("notebook:run-all-cells")
        expect(tab.page.locator("gpuprof-plot .gpuprof-view[data-state=finished]")).to_have_count(3)
        expect(tab.output(3)).to_contain_text("ZeroDivisionError")
        tab.await_idle()
        assert (tab.save().cells[4].outputs, tab.errors) == ([], [])


def test_the_tour_runs_with_off_screen_cells_detached(lab):
    tour = nbformat.read(Path(__file__).parents[3] / "notebooks/00-tour.ipynb", as_version=4)
    with lab.open(tour, height=800, windowing="full") as tab:
        tab.command("notebook:run-all-cells")
        tab.await_cell(max(i for i, cell in enumerate(tour.cells) if cell.cell_type == "code"))
        profiled = next(i for i, cell in enumerate(tour.cells) if cell.source.startswith("%%gpuprof"))
        tab.page.evaluate("i => jupyterapp.shell.currentWidget.content.scrollToItem(i, 'end')", profiled)
        result = tab.page.locator(".jp-CodeCell", has_text="-o before").locator(".gpuprof-result")
        result.get_by_role("button", name="Counters (8)").click()
        expect(result.locator(".gpuprof-label")).to_have_count(8)
        assert [out for cell in tab.save().cells for out in cell.get("outputs", []) if "ename" in out] == []
        assert tab.errors == []
