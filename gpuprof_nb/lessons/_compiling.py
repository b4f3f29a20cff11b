"""Compiling OpenCL C, and showing a compiler's complaint at the student's own line."""

import re
import warnings

import pyopencl as cl

from gpuprof_nb._capture.sources import running_shell
from gpuprof_nb.lessons._brief import Brief

# After this, every compiler counts lines as the student's text does, whatever came before it.
OWN_SOURCE = '#line 1 "source"\n'
_FAULT = re.compile(r'\bsource"?:(\d+):(\d+)(?: <Spelling=[^>]*>)?:? (?:(?:fatal )?error: )?(.*)')
_COMMENTS = re.compile(r"//.*?$|/\*.*?\*/", re.DOTALL | re.MULTILINE)
_MOST_FAULTS = 3  # later ones mostly follow from the first


class CompileError(Brief, cl.RuntimeError):
    """The compiler's messages."""


def without_comments(source: str) -> str:
    return _COMMENTS.sub("", source)


def kernels_of(context: cl.Context, text: str, source: str, options: str = "") -> list[cl.Kernel]:
    """Compile `text`, which has the student's `source` after `OWN_SOURCE`."""
    try:
        # Some compilers talk even when all is well.
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            return list(cl.Program(context, text).build(options).all_kernels())
    except cl.RuntimeError as error:
        raise CompileError(f"The kernel does not compile.\n{_faults(str(error), source) or error}") from None


def _faults(log: str, source: str) -> str:
    lines = source.split("\n")
    found = (_FAULT.search(line) for line in log.splitlines() if "error: " in line)
    shown = []
    for number, column, message in [*dict.fromkeys(one.groups() for one in found if one)][:_MOST_FAULTS]:
        row = min(int(number), len(lines)) - 1  # a brace that is missing is missed past the end
        shown.append(f"{_place(source, row)}: {message}\n{lines[row]}\n{'^':>{column}}")
    return "\n".join(shown)


def _place(source: str, row: int) -> str:
    """In the latest cell that has this text."""
    shell = running_shell()
    cells = shell.history_manager.input_hist_raw if shell and shell.history_manager else []
    for count in reversed(range(len(cells))):
        above, found, _ = cells[count].partition(source)
        if found:
            first = above.count("\n") + 1
            return f"In[{count}] line {first + row}"
    return f"Line {row + 1} of its source"
