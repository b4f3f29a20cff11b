"""`gp.memory()`."""

import pandas as pd

from gpuprof_nb._holders.listing import holders
from gpuprof_nb._model.holders import Holder
from gpuprof_nb._model.tables import rows_of, table_of_rows
from gpuprof_nb._views.result.memory import Section, holders_section
from gpuprof_nb._views.static import html, text

_MOST_ROWS = 30


class Memory(pd.DataFrame):
    """It shows its sizes in units, with advice. Tables that are derived from it are plain DataFrames."""

    def _section(self) -> Section | None:
        """None once the user has changed the columns."""
        if tuple(self.columns) != Holder._fields:
            return None
        return holders_section([Holder(*row) for row in rows_of(self)], "Memory held now", _MOST_ROWS)

    def __repr__(self) -> str:
        section = self._section()
        return super().__repr__() if section is None else "\n".join(text.section_text(section))

    def _repr_html_(self) -> str:
        section = self._section()
        return self.to_html() if section is None else html.wrapped(html.sections_html([section]))


def memory() -> pd.DataFrame:
    """What keeps device memory alive now, by name, the largest first. Shared memory counts once.

    It knows the arrays of PyTorch, pyopencl, CuPy and JAX, and runs none of your code.
    """
    return Memory(table_of_rows("memory", list(holders())))
