import subprocess
from contextlib import ExitStack

import pytest

from tests.children.work import python


@pytest.fixture
def start():
    """Starts a child that talks through pipes, and ends it with the test."""
    with ExitStack() as stack:

        def start(code, *flags, **options):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            child = stack.enter_context(subprocess.Popen(python(code, *flags), **pipes, **options))
            stack.callback(child.kill)
            return child

        yield start
