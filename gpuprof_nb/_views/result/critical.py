"""A predicted timeline, with its critical path in a lane of its own and all other commands faint."""

import numpy as np

from gpuprof_nb._analysis.intervals import union
from gpuprof_nb._analysis.progress_series import DEEPEST
from gpuprof_nb._analysis.replay.prediction import Prediction
from gpuprof_nb._views import labels
from gpuprof_nb._views.reduce import Spans
from gpuprof_nb._views.result.timeline import Timeline
from gpuprof_nb._views.scene import OTHERS, REGIONS, Look

_PATH = REGIONS - DEEPEST
_FAINT = "40"  # the alpha channel of a colour


class CriticalTimeline(Timeline):
    def __init__(self, prediction: Prediction, recorded: Timeline) -> None:
        super().__init__(prediction.recording, like=recorded)
        self.lanes.insert(0, (_PATH, "critical path"))
        spans, critical = self._parts[0], prediction.critical_commands
        path = spans.take(np.flatnonzero(critical))

        faint = np.full(len(self.names), self._add_faint(OTHERS))
        faint[list(self._major)] = [self._add_faint(name) for name in self._major]
        self._parts[0] = spans._replace(name=np.where(critical, spans.name, faint[spans.name]))

        starts, ends = union(*prediction.critical_host)
        host = self._add_look(("host work", labels.HOST_WORK_COLOUR))
        self._parts += [
            path._replace(lane=np.full(len(path.lane), _PATH)),
            Spans(*np.broadcast_arrays(_PATH, host, -1, starts, ends, -1)),
        ]

    def _add_faint(self, name: int) -> int:
        text, colour = self.look_of(name)
        return self._add_look((text, colour + _FAINT))

    def _add_look(self, look: Look) -> int:
        code = max(-1, *self._looks) + 1
        self._looks[code] = look
        self._kept.append(code)
        return code
