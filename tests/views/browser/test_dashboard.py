"""The dashboard in JupyterLab: Run All, choosing a cell, comparing with the monitor, and the keyboard."""

import pytest
from playwright.sync_api import expect

from tests.lab import notebook_of
from tests.views.browser.driving import SET_UP, shoot

pytestmark = pytest.mark.browser
BOARD = "import gpuprof_nb as gp\ngp.dashboard()"
RUNNING = ".gpuprof-view[data-state=running]"
COPY = '"<b>$1 and $2</b>"; cl.enqueue_copy(queue, np.empty(1024, "u4"), spare);'


def test_it_starts_under_run_all_while_the_next_cells_keep_the_kernel_busy(front_end):
    busy = "while not told_to_stop():\n    work()"
    with front_end.open(notebook_of(BOARD, SET_UP, busy), height=1600) as tab:
        for index in range(3):
            tab.start(index)
        expect(tab.output(0).locator(f"{RUNNING} .gpuprof-top")).to_contain_text("grind")
        (front_end.folder / "stop").touch()
        expect(tab.output(0).locator(".gpuprof-cell-list tbody button")).to_have_text(["In[2]", "In[3]"])
        assert tab.errors == []


def test_cells_are_listed_and_chosen_while_it_monitors_and_afterwards(front_end):
    with front_end.open(notebook_of(SET_UP, BOARD, "work(); work()", COPY, ""), height=1800) as tab:
        board = tab.output(1)
        listed, kernels = board.locator(".gpuprof-cell-list"), board.locator(".gpuprof-sheet")

        def button(name, within=board):
            return within.get_by_role("button", name=name, exact=True)

        for index in range(4):
            tab.run(index)
        expect(listed.locator("code")).to_have_text(["work(); work()", f"{COPY[:39]}…"])
        expect(listed.locator("tbody td:nth-child(5)")).to_have_text(["2", "0"])
        expect(board.locator(RUNNING)).to_be_visible()

        button("In[4]", listed).press("Enter")
        expect(kernels).to_contain_text("copy to host")
        expect(kernels).not_to_contain_text("grind")
        expect(button("In[4]", listed)).to_have_attribute("aria-pressed", "true")
        expect(board.get_by_role("status").first).to_contain_text("monitoring goes on")
        button("All").click()
        button("In[3]", board.locator(".gpuprof-overlay")).click()
        expect(kernels).to_contain_text("grind")
        expect(button("In[3]", listed)).to_have_attribute("aria-pressed", "true")
        shoot(board, "dashboard-cell")
        button("All cells").press("Space")
        expect(board.locator(RUNNING)).to_be_visible()

        button("Stop").press("Enter")
        expect(kernels).to_contain_text("grind")
        button("In[4]", listed).click()
        expect(kernels).not_to_contain_text("grind")
        expect(kernels).to_contain_text("copy to host")
        assert tab.errors == []


def test_a_comparison_follows_the_monitor_and_an_error_says_so_all_from_the_keyboard(front_end):
    cells = SET_UP, "%%gpuprof --quiet\nwork()", BOARD, "work(); work()", "work()", ""
    with front_end.open(notebook_of(*cells), height=1800) as tab:
        board = tab.output(2)
        for index in range(4):
            tab.run(index)
        board.get_by_label("Compare with").press("ArrowDown")
        expect(board.locator("tr", has_text="1 → 2").first).to_be_attached()
        tab.run(4)
        expect(board.locator("tr", has_text="1 → 3").first).to_be_attached()
        board.get_by_label("File", exact=True).fill("no/such/file")
        tab.page.keyboard.press("Tab")
        tab.page.keyboard.press("Enter")
        expect(board.get_by_role("alert")).to_contain_text("Error: there is no file")
        shoot(board, "dashboard-error")
        board.get_by_label("with all source text").press("Space")
        expect(board.get_by_role("alert")).to_have_count(0)
        expect(board.get_by_label("with all source text")).to_be_checked()
        assert tab.errors == []
