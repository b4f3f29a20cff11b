"""The finished timeline's host lane: the line that the main thread was on."""

import numpy as np

from gpuprof_nb._analysis.flame import frames_of, thread_runs
from gpuprof_nb._model.tables import Recording
from gpuprof_nb._views.host_lines import HostLines
from gpuprof_nb._views.reduce import Spans
from gpuprof_nb._views.scene import HOST


def host_spans(recording: Recording) -> tuple[Spans, HostLines] | None:
    """A span's site is its frame, and its name a position among the lines' names."""
    if (runs := next(iter(thread_runs(recording).values()), None)) is None:
        return None
    lines = HostLines(frames_of(recording), recording.source_of)
    frames, names = np.zeros((2, int(runs.key.max()) + 1), np.int64)
    for stack in dict.fromkeys(runs.key.tolist()):  # in order of appearance, for the live view's colours
        frames[stack] = frame = lines.frame_of(stack)
        names[frame] = lines.name_of(frame)
    runs = runs._replace(key=frames[runs.key]).joined()
    return Spans(*np.broadcast_arrays(HOST, names[runs.key], *runs, -1)), lines
