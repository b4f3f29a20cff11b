"""Voilà's and marimo's own servers, on loopback."""

import os
import secrets
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import nbformat
import psutil

from tests.helpers import eventually


@contextmanager
def voila(lab, notebook):
    nbformat.write(notebook, lab.folder / "app.ipynb")
    token = secrets.token_hex(16)
    command = ["voila", "app.ipynb", "--no-browser", "--Voila.ip=127.0.0.1", f"--token={token}"]
    with _page(lab, command, f"?token={token}") as page:
        yield page


@contextmanager
def marimo(lab, source):
    """Its editor, which runs every cell as it opens."""
    (lab.folder / "app.py").write_text(source)
    (lab.folder / ".marimo.toml").write_text("[runtime]\nauto_instantiate = true\n")
    token = secrets.token_hex(16)
    command = ["marimo", "edit", "app.py", "--headless", "--skip-update-check", "--host=127.0.0.1"]
    with _page(lab, [*command, f"--token-password={token}"], f"?access_token={token}") as page:
        yield page


@contextmanager
def _page(lab, command, query):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    homes = [f"XDG_{kind}_HOME" for kind in ("CONFIG", "STATE")] + ["JUPYTER_RUNTIME_DIR", "IPYTHONDIR"]
    environment = os.environ | {name: str(lab.folder / f".{command[0]}-{name}") for name in homes}
    url = f"http://127.0.0.1:{port}/"
    with (lab.folder / f"{command[0]}.log").open("w") as log:
        server = psutil.Popen(
            [sys.executable, "-m", *command, f"--port={port}"],
            cwd=lab.folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
    try:
        eventually(lambda: any(one.status == psutil.CONN_LISTEN for one in server.net_connections()), 120)
        with lab.browser.new_context(viewport={"width": 1280, "height": 1800}) as context:
            context.route(lambda asked: not asked.startswith(url), lambda route: route.abort())
            page = context.new_page()
            page.set_default_timeout(120_000)
            page.goto(url + query, wait_until="commit")
            yield page
    finally:
        for process in [*server.children(recursive=True), server]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        server.wait(60)
