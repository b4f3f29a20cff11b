"""Putting a worker's clock on the notebook's."""

import numpy as np

from gpuprof_nb._capture.clock import ClockFit


class WorkerClock:
    def __init__(self, is_same_machine: bool) -> None:
        self._fit = ClockFit()
        self._is_the_same = is_same_machine  # unless a reading says otherwise

    @property
    def offset_ns(self) -> int:
        return 0 if self._is_the_same else self._fit.offset_ns

    @property
    def uncertainty_ns(self) -> int | None:
        return 0 if self._is_the_same else self._fit.uncertainty_ns

    def observe(self, asked_ns: int, heard_ns: int, sent_ns: int, arrived_ns: int) -> None:
        """The worker heard an answer after the notebook had asked, and then sent a message before it arrived.

        The first and the last are the notebook's times. Neither bound includes the wait between the two.
        """
        self._is_the_same &= asked_ns <= heard_ns and sent_ns <= arrived_ns
        before = asked_ns + sent_ns - heard_ns
        self._fit.observe(np.array([before]), np.array([sent_ns]), np.array([arrived_ns]), arrived_ns)
