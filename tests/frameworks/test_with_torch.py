"""Runs the tests in `with_torch`, in a process of their own: an imported PyTorch would change other tests."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.helpers import python

pytestmark = pytest.mark.skipif(find_spec("torch") is None, reason="needs PyTorch")
FOLDER = Path(__file__).parent / "with_torch"


@pytest.mark.timeout(600)
@pytest.mark.parametrize("names", ["steps operators unchanged", "compiled libraries answers"])
def test_with_real_pytorch(names):
    files = [FOLDER / f"{name}.py" for name in names.split()]
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    command += ["-p", "no:rerunfailures"]
    command += ["-p", "no:logging", *files]  # which would turn torch.compile's slow logs on
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_torch_may_be_imported_inside_the_profile():
    script = """
        import gpuprof_nb as gp
        with gp.Session(backends="torch") as session:
            import torch
            layer = torch.nn.Linear(2, 2).eval()
            for _ in range(3):
                layer(torch.ones(2))
        spans = session.profile.spans
        steps, calls = spans.query("kind == 'step'")["name"], (spans["name"] == "aten::linear").sum()
        print(*steps, calls, session.profile.notes)
        """
    assert python(script) == "eval eval eval 2 []"
