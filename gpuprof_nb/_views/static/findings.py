"""The table of findings, which shows its sentences whole."""

import pandas as pd

from gpuprof_nb._analysis.findings import as_table, findings
from gpuprof_nb._model.columns import SCHEMAS
from gpuprof_nb._model.tables import Recording, rows_of
from gpuprof_nb._views.result.tables import FindingText, finding_texts
from gpuprof_nb._views.static import html, text

_NOTHING = "No findings: no known fault accounts for a tenth of the time."


class Findings(pd.DataFrame):
    """Tables that are derived from this one are plain DataFrames."""

    _metadata = ["_places"]  # noqa: RUF012
    _places: dict[str, str]

    def _texts(self) -> list[FindingText] | None:
        """None once the user has changed the columns, or where pandas has copied the table."""
        if list(self.columns) != list(SCHEMAS["findings"]) or not hasattr(self, "_places"):
            return None
        return finding_texts(rows_of(self), self._places.get)

    def __repr__(self) -> str:
        texts = self._texts()
        return super().__repr__() if texts is None else "\n".join(text.findings_text(texts)) or _NOTHING

    def _repr_html_(self) -> str:
        texts = self._texts()
        return self.to_html() if texts is None else html.wrapped(html.findings_html(texts) or _NOTHING)


def findings_table(recording: Recording) -> pd.DataFrame:
    found = findings(recording)
    table = Findings(as_table(found))
    table._places = {one.file: recording.label_of(one.file) or "" for one in found if one.file is not None}
    return table
