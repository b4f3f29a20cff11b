"""Exploring a finished profile, the dashboard and the exported page, with their real controls."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

import gpuprof_nb as gp
from benchmarks import million
from tests.lab import notebook_of
from tests.made_up import MS, MadeUp
from tests.stacked import recording_of
from tests.views.browser.driving import BARS, SET_UP, VIEW, hover_over_longest_bar, press, shared_range, shoot

pytestmark = pytest.mark.browser

MILLION = f"""import sys; sys.path.insert(0, {str(Path(__file__).parents[3])!r})
from benchmarks import million
million.profile().show()"""
# The most commands that one bar stands for.
MERGED = f"Math.max(...{VIEW}.timeline.frame.bars.filter((_, i) => i % 11 === 5))"
HIGHLIGHTED = f"""[...new Set([...{VIEW}.timeline.model('bars').data.alpha].flatMap((alpha, i) =>
    alpha === 1 ? [{VIEW}.timeline.frame.names[{VIEW}.timeline.frame.bars[11 * i + 1]][0]] : []))].join()"""


def zoom_to_single_commands(page, times):
    assert page.evaluate(MERGED) > 1
    for _ in range(times):
        press(page, "+")
    page.wait_for_function(f"{MERGED} === 1 && {BARS} < 40")
    hover_over_longest_bar(page)
    expect(page.locator(".gpuprof-tip").first).to_have_text(re.compile(r"µs.*In\[1\] line \d"))
    expect(page.locator(".gpuprof-tip").first).not_to_contain_text("merged")


def drag(page, start, end):
    box = page.locator(".gpuprof-overlay").bounding_box()
    page.mouse.move(box["x"] + start * box["width"], box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + end * box["width"], box["y"] + 60, steps=4)
    page.mouse.up()


def test_zooming_selecting_and_picking_among_a_million(lab):
    with lab.open(notebook_of(MILLION, "import time; time.sleep(3)", ""), height=1500) as tab:
        page, scope = tab.page, tab.page.locator(".gpuprof-scope")
        tab.run(0)
        expect(scope).to_have_text("Whole profile")
        whole, rows = shared_range(page), page.locator(".gpuprof-sheet tbody tr")
        calls = rows.first.locator("td").nth(2)
        all_calls = calls.inner_text()

        press(page, "Select")
        drag(page, 0.25, 0.5)
        expect(scope).to_have_text(re.compile(r"from .*: 2[45]\d,\d{3} commands, busy \d+%"))
        expect(calls).not_to_have_text(all_calls)
        assert shared_range(page) == whole
        press(page, "Zoom to selection")
        assert shared_range(page) == pytest.approx((whole[1] / 4, whole[1] / 2), rel=0.02)
        press(page, "Clear")
        expect(calls).to_have_text(all_calls)

        name = rows.nth(1).locator("td").first.inner_text().removeprefix("■ ")
        rows.nth(1).click()
        expect(page.locator(".gpuprof-bins > div").first).to_be_visible()
        expect(page.locator(".gpuprof-kernel")).to_contain_text("too coarse")
        page.wait_for_function(f"name => {HIGHLIGHTED} === name", arg=name)
        shoot(tab.output(0), "picked")
        rows.nth(1).click()
        expect(page.locator(".gpuprof-kernel")).to_be_hidden()

        zoom_to_single_commands(page, 15)
        page.mouse.click(*hover_over_longest_bar(page))
        expect(page.locator(".gpuprof-sheet tr[aria-selected=true]")).to_have_count(1)

        tab.start(1)
        page.wait_for_function(
            "jupyterapp.shell.currentWidget.sessionContext.session.kernel.status === 'busy'"
        )
        page.keyboard.down("Shift")
        drag(page, 0.1, 0.9)
        page.keyboard.up("Shift")
        expect(scope).to_have_text(re.compile(r": \d+ commands"))
        assert tab.errors == []


def test_the_flame_graph_source_and_findings_point_at_lines_of_this_cell_and_earlier_ones(lab):
    cell = "%%gpuprof\nwork()\ntime.sleep(1.5)  # <b>rest</b>\ngrind(queue, (1,), None, buffer).wait()"
    with lab.open(notebook_of(SET_UP, cell, ""), height=1600) as tab:
        tab.run(0)
        tab.run(1)
        view = tab.page.locator("gpuprof-plot .gpuprof-view")
        expect(view.locator(".gpuprof-change")).to_have_text(re.compile(r"In\[2\] line 3 time.sleep\(1.5\)"))
        view.get_by_role("tab", name="Source").click()
        expect(view.locator(".gpuprof-file")).to_have_text(["In[2]", "In[1]"])
        rows, opened = (view.locator(f".gpuprof-source tbody tr{which}") for which in ("", "[aria-selected]"))
        expect(rows.nth(1)).to_have_text("1%%gpuprof")
        expect(opened).to_have_text(re.compile(r"^(1\.\d+ s){2}3time.sleep\(1.5\)  # <b>rest</b>$"))
        expect(rows.filter(has_text="enqueue_copy")).to_contain_text("4.1 kB")
        shoot(tab.output(1), "source")

        view.get_by_role("tab", name="Flame graph").click()
        expect(view.locator("[data-kind=line]").first).to_contain_text("time.sleep(1.5)  # <b>rest</b>")
        press(tab.page, "Device time")
        kernels = view.locator("[data-kind=command]", has_text="grind")
        expect(view.locator(".gpuprof-reading")).to_contain_text("under the lines that launched it")
        expect(kernels).to_have_count(2)
        press(tab.page, "Select")
        drag(tab.page, 0.001, 0.5)
        expect(kernels).to_have_count(1)
        kernels.click()
        expect(opened).to_have_text(re.compile(r"11 *grind\(queue"))
        assert tab.errors == []


def test_the_dashboard_monitors_across_cells_compares_saves_and_exports(front_end):
    cells = (
        SET_UP,
        "import gpuprof_nb as gp\ngp.dashboard()",
        "work(); time.sleep(1)",
        "%%gpuprof --quiet\nwork()",
    )
    with front_end.open(notebook_of(*cells, ""), height=2400) as tab:
        page, board = tab.page, tab.output(1)

        def click(name):
            board.get_by_role("button", name=name, exact=True).click()

        tab.run(0)
        tab.run(1)
        expect(board.locator(".gpuprof-view[data-state=running]")).to_be_visible()
        tab.run(2)
        expect(board.locator(".gpuprof-cell").first).to_have_text("In[3]")
        expect(board.locator(".gpuprof-view .gpuprof-top")).to_contain_text("grind")
        tab.run(3)
        board.get_by_label("Device").select_option(index=1)
        expect(board.locator(".gpuprof-headline")).to_contain_text("4 commands")
        shoot(board, "dashboard")

        click("Stop")
        expect(board.locator(".gpuprof-view[data-state=finished]")).to_be_visible()
        expect(board.locator(".gpuprof-cell")).to_have_count(2)
        board.get_by_label("Compare with").select_option(index=2)
        expect(board.locator("tr", has_text="1 → 2").first).to_be_visible()
        shoot(board, "dashboard-compared")

        board.get_by_label("File", exact=True).fill("from dashboard")
        for button, ending in (("Save", ".gpuprof"), ("Export", ".html")):
            click(button)
            expect(board).to_contain_text(re.compile(f"Wrote .*from dashboard{ending}"))
        assert len(gp.load(front_end.folder / "from dashboard.gpuprof").commands) == 4

        board.get_by_label("Profile").select_option(index=1)
        expect(board.locator(".gpuprof-headline")).to_contain_text("2 commands")
        board.get_by_label("Metrics").select_option("host.memory")
        board.get_by_label("Interval").select_option("100ms")
        click("Start")
        expect(board.locator(".gpuprof-chips button:visible")).to_have_text(["host.memory"])
        assert (tab.errors, page.locator(".gpuprof-view").count()) == ([], 1)


def test_the_exported_page_zooms_and_picks_offline(offline, tmp_path):
    million.profile(200_000).export(tmp_path / "page.html")
    offline.goto((tmp_path / "page.html").as_uri())
    expect(offline.locator(".gpuprof-view[data-state=finished]")).to_be_visible()
    expect(offline.get_by_role("button", name="Select")).to_be_hidden()
    zoom_to_single_commands(offline, 14)
    offline.locator(".gpuprof-sheet tbody tr").first.click()
    expect(offline.locator(".gpuprof-bins > div").first).to_be_visible()
    offline.emulate_media(color_scheme="dark")
    shoot(offline, "page-dark")


def test_names_stay_text_in_the_exported_page(offline, tmp_path):
    name, made = "</script><img src=x onerror=window.broken=1>", MadeUp()
    file = name.replace("/", "")
    stack = made.stack(*((name, file, line) for line in range(1, 9)), ("f", "cell.py", 2))
    for line in range(1, 60):
        made.command("lesser", 0, 1, stack=made.stack(("g", "cell.py", 10 + line)), line=10 + line)
    made.command(name, 0, MS, stack=stack, line=90)
    made.host_samples([MS], made.stack((name, file, 1)))
    made.store.note(name)
    gp.Profile(recording_of(made, 2)).export(tmp_path / "<i>.html")
    offline.goto((tmp_path / "<i>.html").as_uri())
    offline.locator(".gpuprof-sheet tbody tr").first.click()
    expect(offline.locator(".gpuprof-full-name")).to_contain_text(name)
    expect(offline.locator(".gpuprof-host-key")).to_contain_text(f"{name} · {file} line 1")
    offline.get_by_role("tab", name="Flame graph").click()
    offline.locator("[data-kind=line]", has_text=f"{file} line 8, in {name}").press("Enter")
    expect(offline.locator(".gpuprof-source tr[aria-selected]")).to_have_text(re.compile("8$"))
    expect(offline.locator(".gpuprof-source tr[aria-selected]")).to_be_in_viewport()
    assert (offline.evaluate("window.broken"), offline.title()) == (None, "<i>")
