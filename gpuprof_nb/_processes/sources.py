"""The text of the files that one of several processes ran, which may be its own version."""

from collections.abc import Callable, Sequence

from gpuprof_nb._capture import file_texts
from gpuprof_nb._model.records import Frame, Site


class ModuleTexts:
    """What one process tells the notebook of the files that `is_own` picks. The others are the notebook's."""

    def __init__(self, is_own: Callable[[str], bool] = file_texts.is_imported) -> None:
        self._is_own = is_own
        self._files: dict[str, bool] = {}
        self._sent: dict[str, str | None] = {}
        self._places_seen = 0

    def news(self, places: Sequence[Site | Frame], is_final: bool) -> dict[str, str | None]:
        """The texts that are new or no longer hold, given all sites, or all frames, so far."""
        new = places[self._places_seen :]
        self._places_seen += len(new)
        for file in {place.file for place in new if place.file} - self._files.keys():
            self._files[file] = self._is_own(file)
        texts = {file: file_texts.text_of(file, is_final) for file, own in self._files.items() if own}
        before, self._sent = self._sent, texts
        return {file: text for file, text in texts.items() if file not in before or before[file] != text}
