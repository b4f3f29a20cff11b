"""The classic notebook, on JupyterLab's server. It draws ipywidgets 7's controls, and JupyterLab 4 cannot."""

from contextlib import contextmanager
from importlib.util import find_spec
from uuid import uuid4

import nbformat

from tests.lab import is_harmless


class Classic:
    def __init__(self, lab):
        self._lab = lab
        self.folder = lab.folder

    @contextmanager
    def open(self, notebook, height=1300):
        lab, name = self._lab, f"{uuid4().hex}.ipynb"
        nbformat.write(notebook, self.folder / name)
        with lab.browser.new_context(viewport={"width": 1280, "height": height}) as context:
            tab = ClassicTab(context.new_page())
            prefix = "nbclassic/" if find_spec("notebook") else ""  # it gives way to Notebook 7
            tab.page.goto(f"{lab.url}{prefix}notebooks/{name}?token={lab.token}")
            tab.page.wait_for_function(
                "(k => k?.info_reply.status && !!k.widget_manager)(window.Jupyter?.notebook?.kernel)"
            )
            try:
                yield tab
            finally:
                tab.page.evaluate("new Promise(done => Jupyter.notebook.session.delete(done, done))")


class ClassicTab:
    def __init__(self, page):
        self.page, self.errors = page, []
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: is_harmless(error) or self.errors.append(error.stack))

    def start(self, index):
        self.page.evaluate("index => Jupyter.notebook.execute_cells([index])", index)

    def run(self, index):
        self.start(index)
        self.page.wait_for_function("i => Jupyter.notebook.get_cell(i).input_prompt_number > 0", arg=index)

    def output(self, index):
        return self.page.locator("#notebook .cell").nth(index).locator(".output")
