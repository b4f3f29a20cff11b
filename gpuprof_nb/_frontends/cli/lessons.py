"""`gpuprof lessons`: the course, copied to where a student can work on it."""

import argparse
import shlex
from pathlib import Path

from gpuprof_nb._formats.writing import expanded
from gpuprof_nb._frontends.cli.messages import errors_on_one_line, show
from gpuprof_nb._model.names import printable

_PACKAGE = Path(__file__).parents[2]
# A wheel carries the notebooks; a checkout has them beside the package.
_HOMES = (_PACKAGE / "lessons" / "course", _PACKAGE.parent / "notebooks")


def lessons(arguments: argparse.Namespace) -> None:
    with errors_on_one_line(1):
        notebooks = next((found for home in _HOMES if (found := sorted(home.glob("*.ipynb")))), None)
        if notebooks is None:
            raise ValueError("this installation has no notebooks; install the package again")
        if not arguments.folder:
            raise ValueError("the folder's name is empty; use . for the current folder")
        folder = expanded(arguments.folder)
        if folder.exists() and not folder.is_dir():
            raise ValueError(f"{folder} is a file, not a folder")
        folder.mkdir(parents=True, exist_ok=True)
        kept = 0
        for notebook in notebooks:
            is_new = _create(folder / notebook.name, notebook.read_bytes())
            kept += not is_new
            show(f"{'copied' if is_new else 'kept':8}{notebook.name}")
        if kept:
            show("\nWhat was there already is untouched. For a new copy of a lesson, rename yours first.")
        show(printable(f"Start with: jupyter lab {shlex.quote(str(folder / notebooks[0].name))}"))


def _create(path: Path, content: bytes) -> bool:
    try:
        file = path.open("xb")
    except FileExistsError:
        return False
    try:
        with file:
            file.write(content)
    except BaseException:
        path.unlink()  # or the next run would keep half a notebook as the student's work
        raise
    return True
