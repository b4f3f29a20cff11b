"""Every lesson in a real kernel, on each OpenCL runtime.

A lesson is run as it is shipped. Then the folded solution takes the exercise's place, and the lesson's
claims, in claims/, run in the same kernel: they hold what the text says against what the cells made.
"""

import dis
import os
import re
from collections import Counter
from pathlib import Path
from types import CodeType

import nbformat
import pytest
from IPython.core.inputtransformer2 import TransformerManager

from tests.conftest import RUNTIMES
from tests.kernel import running_kernel

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
CLAIMS = Path(__file__).with_name("claims")
PYTORCH = NOTEBOOKS[8]
each_lesson = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def tagged(notebook, tag):
    return [cell for cell in notebook.cells if tag in cell.metadata.get("tags", ())]


def solution_of(cell):
    [code] = re.findall(r"```python\n(.*?)```", cell.source, re.DOTALL)
    return code


def claims_of(path):
    return (CLAIMS / f"{path.stem[3:].replace('-', '_')}.py").read_text("utf-8")


@each_lesson
def test_a_lesson_has_every_part_and_no_saved_output(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    tags = [tag for cell in notebook.cells for tag in cell.metadata.get("tags", ())]
    assert re.fullmatch(
        "question( predict)+( (predict )*exercise check solution)+( predict)*", " ".join(tags)
    )
    assert all("..." in cell.source for cell in tagged(notebook, "exercise"))
    assert all(cell.source.startswith("<details>") for cell in tagged(notebook, "solution"))
    assert any(cell.source.startswith("%%gpuprof") for cell in notebook.cells)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    links = re.findall(
        r"\]\(([^)]+)\)", "\n".join(c.source for c in notebook.cells if c.cell_type == "markdown")
    )
    assert set(links) <= {other.name for other in NOTEBOOKS}
    assert {other.name for other in NOTEBOOKS[NOTEBOOKS.index(path) + 1 :][:1]} <= set(links)


def names_of(source):
    """The global names that a cell sets, and those that it reads without having set them."""
    magic = re.match(r"(%%.*\n)?", source)[0]
    stored, read = set(re.findall(r" -o (\w+)", magic)), set()

    def follow(code):
        for step in dis.get_instructions(code):
            if step.opname == "STORE_NAME":
                stored.add(step.argval)
            elif step.opname in ("LOAD_NAME", "LOAD_GLOBAL") and step.argval not in stored:
                read.add(step.argval)
            elif isinstance(step.argval, CodeType):
                follow(step.argval)

    follow(compile(TransformerManager().transform_cell(source.removeprefix(magic)), "cell", "exec"))
    return stored, read


@each_lesson
def test_no_cell_reads_a_name_that_two_cells_set(path):
    """So a cell does the same when the student comes back to it."""
    notebook = nbformat.read(path, as_version=4)
    cells = [names_of(cell.source) for cell in notebook.cells if cell.cell_type == "code"]
    setters = Counter(name for stored, _ in cells for name in stored)
    assert {name for _, read in cells for name in read if setters[name] > 1} == set()
    for exercise, solution in zip(tagged(notebook, "exercise"), tagged(notebook, "solution"), strict=True):
        assert names_of(exercise.source)[0] <= names_of(solution_of(solution))[0]


def take(path, folder, environment, times):
    """Runs each cell that many times in a row."""
    notebook = nbformat.read(path, as_version=4)
    environment = {**os.environ, **environment, "XDG_CACHE_HOME": str(folder / "cache")}
    with running_kernel(folder, environment) as kernel:

        def run(source):
            reply = kernel.run(source)
            assert reply.ok, "\n".join([source, *reply.tracebacks])
            assert not [stream for stream in reply.of_type("stream") if stream["name"] == "stderr"], source
            assert not re.search(r"(Same \w+|is right): False", reply.printed), source
            return reply

        code = [cell for cell in notebook.cells if cell.cell_type == "code"]
        replies = {cell.id: run(cell.source) for cell in code for _ in range(times)}
        checks = tagged(notebook, "check")
        assert all(replies[cell.id].value.startswith("Not yet. ") for cell in checks)
        assert not any("raised" in replies[cell.id].value for cell in checks)
        for solution, check in zip(tagged(notebook, "solution"), checks, strict=True):
            run(solution_of(solution))
            assert (verdict := run(check.source).value).startswith("Passed. "), verdict
        run(claims_of(path))


@pytest.mark.alone
@pytest.mark.timeout(600)
@pytest.mark.parametrize("path", [one for one in NOTEBOOKS if one != PYTORCH], ids=lambda path: path.stem)
def test_it_runs_to_its_end_unsolved_passes_solved_and_shows_its_claims(path, device, tmp_path):
    # To run a cell twice tests the notebook and not the runtime, so one runtime is enough.
    times = 2 if device.platform.name == RUNTIMES["pocl"] else 1
    take(path, tmp_path, {"PYOPENCL_CTX": device.platform.name}, times)


@pytest.mark.alone
@pytest.mark.timeout(600)
def test_the_pytorch_lesson_does_so_too(tmp_path):
    pytest.importorskip("torch")
    take(PYTORCH, tmp_path, {}, times=2)
