import pytest
from playwright.sync_api import expect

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
