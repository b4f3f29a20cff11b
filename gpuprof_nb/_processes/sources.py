"""The text of files that several processes ran, each of which may hold its own version."""

from collections import defaultdict
from collections.abc import Sequence

from gpuprof_nb._capture import file_texts
from gpuprof_nb._capture.loaded_code import agreed_text
from gpuprof_nb._formats.sharing import lines_with_figures
from gpuprof_nb._model.records import Site, Source, lines_of
from gpuprof_nb._model.tables import Recording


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


def joined_sources(recordings: Sequence[Recording]) -> dict[str, Source]:
    """Where ranks' texts differ, a line keeps the one on which all ranks with figures for it agree."""
    versions: defaultdict[str, list[tuple[Source, Recording]]] = defaultdict(list)
    for recording in recordings:
        for file, source in recording.sources.items():
            versions[file].append((source, recording))
    measured: dict[int, defaultdict[str, set[int]]] = {}
    joined = {}
    for file, own in versions.items():
        joined[file] = first = own[0][0]
        if all(source == first for source, _ in own):
            continue
        claims = defaultdict(set)
        for source, recording in own:
            if id(recording) not in measured:
                measured[id(recording)] = lines_with_figures(recording)
            lines = dict(enumerate(lines_of(source.text), 1))
            for number in measured[id(recording)][file]:
                claims[number].add(lines.get(number, ""))
        joined[file] = Source(first.label, agreed_text(claims), all(source.is_excerpt for source, _ in own))
    return joined
