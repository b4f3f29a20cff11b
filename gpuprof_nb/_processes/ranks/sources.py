"""One text for each file that a job's ranks ran."""

from collections import defaultdict
from collections.abc import Sequence

from gpuprof_nb._capture.loaded_code import agreed_text
from gpuprof_nb._formats.sharing import lines_with_figures
from gpuprof_nb._model.records import Source, lines_of
from gpuprof_nb._model.tables import Recording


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
