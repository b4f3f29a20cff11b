import ast
import textwrap

import pytest

from tests.kernel import running_kernel

IMPORTS = (
    "import gc, sys, traceback, warnings, weakref, numpy as np, torch, gpuprof_nb as gp; from torch import nn"
)


class Notebook:
    def __init__(self, kernel):
        self.kernel = kernel

    def attempt(self, cell):
        return self.kernel.run(textwrap.dedent(cell).strip())

    def run(self, cell):
        return self.attempt(cell).raise_on_error()

    def get(self, expression):
        """It leaves no output behind."""
        return ast.literal_eval(self.run(f"print(repr({expression}))").printed)

    def rows(self, table, *columns):
        rows = self.get(f"{table}[{list(columns)}].astype(object).fillna('').values.tolist()")
        return [tuple(row) for row in rows]

    def held(self):
        return dict(self.rows("gp.memory()", "holder", "bytes"))

    def sharers(self):
        return dict(self.rows("gp.memory()", "holder", "also_held_by"))


@pytest.fixture(scope="package")
def torch_kernel(tmp_path_factory):
    with running_kernel(tmp_path_factory.mktemp("memory")) as kernel:
        kernel.run(f"%load_ext gpuprof_nb\n{IMPORTS}\ntorch.set_num_threads(1)").raise_on_error()
        yield kernel


@pytest.fixture
def notebook(torch_kernel):
    """One kernel serves all, since importing torch takes seconds."""
    notebook = Notebook(torch_kernel)
    notebook.attempt("1 / 0")  # in place of an earlier test's traceback
    notebook.run(f"%reset -f\n{IMPORTS}\ngc.enable()")
    return notebook
