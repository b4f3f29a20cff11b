import ipywidgets
import pytest
from playwright.sync_api import expect

from tests.classic import Classic
from tests.lab import running_lab

expect.set_options(timeout=60_000)


@pytest.fixture(scope="package")
def server(any_opencl, tmp_path_factory):
    with running_lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture
def lab(server):
    (server.folder / "stop").unlink(missing_ok=True)
    return server


@pytest.fixture
def front_end(lab):
    """One that can draw the controls of the installed ipywidgets."""
    return Classic(lab) if ipywidgets.__version__.startswith("7.") else lab


@pytest.fixture
def offline(lab):
    with lab.browser.new_context(offline=True, viewport={"width": 1200, "height": 1200}) as context:
        page, troubles = context.new_page(), []
        page.on("pageerror", lambda error: troubles.append(error.stack))
        page.on("request", lambda sent: sent.url.startswith("http") and troubles.append(sent.url))
        yield page
        assert troubles == []
