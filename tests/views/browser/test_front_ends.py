"""The live view and the result in other places than JupyterLab under Chromium."""

import re
from importlib.util import find_spec
from textwrap import indent

import pytest
from playwright.sync_api import expect

from tests.firefox import find_firefox, running_firefox
from tests.lab import Lab, notebook_of
from tests.servers import marimo, voila
from tests.views.browser.driving import (
    ARE_PAINTED,
    BUSY,
    FINISHED,
    SET_UP,
    await_more_bars,
    shoot,
    start_busy,
    stop_busy,
)
from tests.views.browser.test_live import assert_static_result

pytestmark = [pytest.mark.browser, pytest.mark.timeout(400)]

MARIMO = f"""import marimo

app = marimo.App(width="medium")

@app.cell
def _():
{indent(SET_UP.replace("%load_ext gpuprof_nb", "import gpuprof_nb as gp"), "    ")}
    return

@app.cell
def _(gp, told_to_stop, work):
    with gp.Session() as session:
        while not told_to_stop():
            work()
    session.profile.show()
    return

@app.cell
def _(session):
    session.profile.show()
    return
"""


def require(package):
    if find_spec(package) is None:
        pytest.skip(f"needs {package}, from tests/requirements-front-ends.txt")


def assert_live(page):
    expect(page.locator(".gpuprof-view[data-state=running] .gpuprof-top")).to_contain_text("grind")
    headline = page.locator(".gpuprof-headline")
    expect(headline).not_to_have_text(headline.inner_text())
    expect(page.locator(".gpuprof-label").first).to_have_css("position", "absolute")


def assert_the_kernel_answers(view):
    view.get_by_role("tab", name="Flame graph").click()
    expect(view.locator(".gpuprof-flame [data-kind=command]", has_text="grind").first).to_be_visible()


def reopen_without_the_kernel(tab):
    tab.save()
    tab.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    tab.await_idle()
    tab.load()


def test_notebook_7(lab):
    require("notebook")
    with lab.open(notebook_of(SET_UP, BUSY, ""), app="notebook") as tab:
        start_busy(tab)
        assert_live(tab.page)
        stop_busy(lab, tab)
        assert_the_kernel_answers(tab.page.locator(FINISHED))
        shoot(tab.output(1), "notebook-7")
        reopen_without_the_kernel(tab)
        assert_static_result(tab.output(1))
        assert [error for error in tab.errors if "blob:" in error] == []  # Notebook 7 has some of its own


def test_firefox(lab):
    if find_firefox() is None:
        pytest.skip("needs Firefox")
    with (
        running_firefox() as page,
        Lab(lab.folder, lab.url, lab.token, page).open(notebook_of(SET_UP, BUSY, "")) as tab,
    ):
        tab.run(0)
        tab.start(1)
        page.wait_for_text("[data-state=running] .gpuprof-top", "grind")
        page.wait_for_text(".gpuprof-label", "device.busy")
        await_more_bars(page)
        assert page.evaluate(ARE_PAINTED) == [True, True]
        page.click_button("Pause")
        page.wait_for_text("[data-state=paused] button", "Resume")
        shoot(page, "firefox-live")
        page.click_button("Resume")
        (lab.folder / "stop").touch()
        page.wait_for_text(FINISHED, "grind")
        page.click_button("Flame graph")
        page.wait_for_text(".gpuprof-flame [data-kind=command]", "grind")
        shoot(page, "firefox")
        assert [error for error in page.evaluate("window.errors") if "blob:" in error] == []
        reopen_without_the_kernel(tab)
        page.wait_for_text(".gpuprof-picture", "grind")
        page.wait_for_function("document.querySelector('.gpuprof-picture img').naturalWidth")


def test_voila_shows_the_result_and_a_live_dashboard(lab):
    require("voila")
    with voila(
        lab, notebook_of(SET_UP, "%%gpuprof\nwork()", "import gpuprof_nb\ngpuprof_nb.dashboard()")
    ) as page:
        page.locator(FINISHED).wait_for()
        assert_the_kernel_answers(page.locator(FINISHED))
        headline = page.locator("[data-state=running] .gpuprof-headline")
        expect(headline).not_to_have_text(headline.inner_text())
        shoot(page, "voila")


def test_marimo_shows_a_with_block_live_and_each_result_once_in_a_cell(lab):
    require("marimo")
    with marimo(lab, MARIMO) as page:
        page.locator(".gpuprof-view").wait_for()
        assert_live(page)
        shoot(page, "marimo-live")
        (lab.folder / "stop").touch()
        expect(page.locator(".marimo-cell").nth(2).locator(FINISHED)).to_be_visible()
        expect(page.locator(FINISHED)).to_have_count(2)
        assert_the_kernel_answers(page.locator(FINISHED).first)
        expect(page.locator(FINISHED).first).to_contain_text(re.compile(r"cell \w+ line 11"))
        shoot(page, "marimo")
        page.reload()
        expect(page.locator(FINISHED)).to_have_count(2)
