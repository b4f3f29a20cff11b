"""The text of the files that one of several processes ran, which may be its own version."""

from gpuprof_nb._capture import file_texts
from gpuprof_nb._model.records import Site


class ModuleTexts:
    """What one process of a cluster tells the notebook. Functions of cells and scripts are the notebook's."""

    def __init__(self) -> None:
        self._is_module: dict[str, bool] = {}
        self._sent: dict[str, str | None] = {}
        self._sites_seen = 0

    def news(self, sites: list[Site], is_final: bool) -> dict[str, str | None]:
        """The texts that are new or no longer hold, given all sites so far."""
        new = sites[self._sites_seen :]
        self._sites_seen += len(new)
        for file in {site.file for site in new if site.file} - self._is_module.keys():
            self._is_module[file] = file_texts.is_imported(file)
        texts = {file: file_texts.text_of(file, is_final) for file, own in self._is_module.items() if own}
        before, self._sent = self._sent, texts
        return {file: text for file, text in texts.items() if file not in before or before[file] != text}
