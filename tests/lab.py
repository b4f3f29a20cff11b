"""A real JupyterLab on loopback, driven by headless Chromium. The benchmarks use it too."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import count

import nbformat
from playwright.sync_api import sync_playwright

QUIET_BROWSER = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
_numbers = count()


def find_chromium():
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)


def is_harmless(error):
    """anywidget raises this on a busy machine, and the view does without it."""
    return "[anywidget] Failed to initialize model" in error.message


def notebook_of(*sources):
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    cells = [nbformat.v4.new_code_cell(source) for source in sources]
    return nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})


@contextmanager
def running_lab(folder, environment=os.environ):
    token = secrets.token_hex(16)
    homes = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    environment = {**environment, **{name: str(folder / f".{name}") for name in homes}}
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--expose-app-in-browser"),
        *("--ip=127.0.0.1", "--port=0", f"--IdentityProvider.token={token}", f"--notebook-dir={folder}"),
        "--LabApp.extension_manager=readonly",
        "--JupyterNotebookApp.expose_app_in_browser=True",
    ]
    with (folder / "server.log").open("w") as log, sync_playwright() as playwright:
        server = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        try:
            browser = playwright.chromium.launch(executable_path=find_chromium(), args=QUIET_BROWSER)
            yield Lab(folder, _await_url(folder, server), token, browser)
            browser.close()
        finally:
            server.terminate()
            server.wait(60)


def _await_url(folder, server):
    deadline = time.monotonic() + 90
    while time.monotonic() < deadline and server.poll() is None:
        for file in (folder / ".JUPYTER_RUNTIME_DIR").glob("jpserver-*.json"):
            if text := file.read_text():
                return json.loads(text)["url"]
        time.sleep(0.1)
    raise RuntimeError("JupyterLab did not start:\n" + (folder / "server.log").read_text())


class Lab:
    def __init__(self, folder, url, token, browser):
        self.folder, self.url, self.token, self.browser = folder, url, token, browser

    @contextmanager
    def open(
        self,
        notebook,
        width=1280,
        height=1300,
        scale=1,
        theme="JupyterLab Light",
        windowing="none",
        app="lab",
    ):
        """`app` may also be "notebook", for Notebook 7."""
        plugins = {
            "@jupyterlab/apputils-extension/themes": {"theme": theme},
            "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
            "@jupyterlab/notebook-extension/tracker": {"windowingMode": windowing},
        }
        for plugin, settings in plugins.items():
            file = self.folder / ".JUPYTER_CONFIG_DIR/lab/user-settings" / f"{plugin}.jupyterlab-settings"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(settings))
        name = f"notebook{next(_numbers)}"
        nbformat.write(notebook, self.folder / f"{name}.ipynb")
        viewport = {"width": width, "height": height}
        with self.browser.new_context(viewport=viewport, device_scale_factor=scale) as context:
            tab = Tab(self, context.new_page(), name, app)
            try:
                tab.load()
                yield tab
            finally:
                tab.page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")


class Tab:
    def __init__(self, lab, page, name, app):
        self.page = page
        self.file = lab.folder / f"{name}.ipynb"
        self.errors, self.foreign_requests = [], []
        route = f"lab/workspaces/{name}/tree" if app == "lab" else "notebooks"
        self._url = f"{lab.url}{route}/{name}.ipynb?token={lab.token}"
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: is_harmless(error) or self.errors.append(error.stack))
        local = (lab.url, "blob:", "data:")
        page.on("request", lambda sent: sent.url.startswith(local) or self.foreign_requests.append(sent.url))

    def load(self):
        self.page.goto(self._url)
        self.await_idle()
        self.page.evaluate("jupyterapp.restored.then(() => jupyterapp.shell.collapseLeft())")

    def await_idle(self):
        self.page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        )

    def command(self, name, **arguments):
        """Start a command of JupyterLab's, without waiting for it."""
        self.page.evaluate(
            "([name, args]) => void jupyterapp.commands.execute(name, args)", [name, arguments]
        )

    def start(self, index):
        self.page.evaluate(
            "index => { jupyterapp.shell.currentWidget.content.activeCellIndex = index }", index
        )
        self.command("notebook:run-cell")

    def run(self, index):
        self.start(index)
        self.await_cell(index)

    def await_cell(self, index):
        self.page.wait_for_function(
            "index => jupyterapp.shell.currentWidget.content.widgets[index].model.executionCount", arg=index
        )

    def output(self, index):
        return self.page.locator(".jp-Notebook .jp-Cell").nth(index).locator(".jp-OutputArea")

    def save(self):
        self.page.evaluate("jupyterapp.shell.currentWidget.context.save()")
        return nbformat.read(self.file, as_version=4)
