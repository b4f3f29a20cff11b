"""Every lesson in a real kernel, on each OpenCL runtime.

A lesson is run once as it is shipped. Its claims, in claims/, then run in the same kernel: they hold what the
text says against what the cells made. So do wrong answers, for their hints, and then the folded solution.
"""

import os
import re
from pathlib import Path

import nbformat
import pytest

from tests.kernel import running_kernel

pytestmark = pytest.mark.alone

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
CLAIMS = Path(__file__).with_name("claims")
HINTED = """
def hinted(words, exercise, *answer):
    verdict = lessons.check(exercise, *answer)
    assert not verdict and words in verdict.text, verdict
"""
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


@each_lesson
@pytest.mark.timeout(400)
def test_it_runs_to_its_end_unsolved_shows_its_claims_and_passes_solved(path, device, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    environment = {
        **os.environ,
        "PYOPENCL_CTX": device.platform.name,
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }
    with running_kernel(tmp_path, environment) as kernel:

        def run(source):
            reply = kernel.run(source)
            assert reply.ok, f"{source}\n{reply.content.get('ename')}: {reply.content.get('evalue')}"
            assert not [stream for stream in reply.of_type("stream") if stream["name"] == "stderr"], source
            return reply

        replies = {cell.id: run(cell.source) for cell in notebook.cells if cell.cell_type == "code"}
        checks = tagged(notebook, "check")
        assert all(replies[cell.id].value.startswith("Not yet. ") for cell in checks)
        assert not any("raised" in replies[cell.id].value for cell in checks)
        run(HINTED)
        run(claims_of(path))
        for solution, check in zip(tagged(notebook, "solution"), checks, strict=True):
            run(solution_of(solution))
            assert (verdict := run(check.source).value).startswith("Passed. "), verdict
