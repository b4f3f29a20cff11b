"""The dashboard's Save and Export under real double clicks."""

import pytest
from playwright.sync_api import expect

import gpuprof_nb as gp
from gpuprof_nb._formats import file
from tests.formats.example import full
from tests.importers.written_traces import launch, torch_text
from tests.lab import notebook_of
from tests.views.browser.driving import shoot

pytestmark = pytest.mark.browser


def test_a_double_click_replaces_nothing(front_end):
    trace, earlier = (front_end.folder / f"opened.{ending}" for ending in ("json", "gpuprof"))
    trace.write_text(text := torch_text(launch("gemm", 1, 0, 10, 500)))
    file.save(full(), earlier)
    with front_end.open(notebook_of("import gpuprof_nb as gp\ngp.dashboard('opened.json')", "")) as tab:
        tab.run(0)
        board = tab.output(0)

        def button(name):
            return board.get_by_role("button", name=name, exact=True)

        board.get_by_label("File", exact=True).fill("opened.json")
        board.get_by_label("Format").select_option("Chrome trace")
        button("Export").dblclick()
        expect(board).to_contain_text("is not a trace that gpuprof exported")
        expect(button("Replace")).to_be_hidden()

        button("Save").dblclick(delay=150)
        expect(board).to_contain_text("opened.gpuprof exists")
        expect(button("Replace")).to_be_visible()
        shoot(board, "dashboard-replace")
        button("Cancel").click()
        expect(button("Replace")).to_be_hidden()
        assert (trace.read_text(), len(gp.load(earlier).commands)) == (text, 3)

        button("Save").click()
        button("Replace").dblclick()
        expect(board).to_contain_text("Wrote")
        assert (gp.load(earlier).commands["name"].tolist(), tab.errors) == (["gemm"], [])
