"""A script that a cell starts, in JupyterLab."""

import pytest
from playwright.sync_api import expect

from tests.children.work import IMPORT
from tests.lab import notebook_of
from tests.views.browser.driving import VIEW, shoot, stop_busy

pytestmark = pytest.mark.browser
SCRIPT = IMPORT + "while not os.path.exists('stop'):\n    launch(); time.sleep(0.05)\nsay('all done')"


def test_a_shell_commands_kernels_are_live_under_its_scripts_name(lab):
    (lab.folder / "job.py").write_text(SCRIPT)
    cells = "%load_ext gpuprof_nb\nimport sys", "%%gpuprof\n!{sys.executable} -W ignore job.py"
    with lab.open(notebook_of(*cells)) as tab:
        tab.run(0)
        tab.start(1)
        expect(tab.page.locator(".gpuprof-view[data-state=running] .gpuprof-top")).to_contain_text("add")
        assert "job.py" in tab.page.evaluate(f"{VIEW}.timeline.labels")
        shoot(tab.output(1), "child-live")
        stop_busy(lab, tab)
        expect(tab.output(1)).to_contain_text("all done")
        expect(tab.page.locator(".gpuprof-headline")).to_contain_text("nothing lost")
        assert tab.errors == []
