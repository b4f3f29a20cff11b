"""What cost the most time, where, and what to try."""

from types import ModuleType

import pandas as pd

from gpuprof_nb._analysis.findings import (
    communication,
    each_device,
    idle,
    memory,
    pytorch,
    throttling,
    transfers,
    unfilled,
    workers,
)
from gpuprof_nb._analysis.findings.common import Finding, least_stake_ns
from gpuprof_nb._model.tables import Recording, table_of_rows


def _worthwhile(recording: Recording, modules: list[ModuleType]) -> list[Finding]:
    least, found = least_stake_ns(recording), (one for rules in modules for one in rules.find(recording))
    return [one for one in found if one.at_stake_ns is None or one.at_stake_ns >= least]


def _general(recording: Recording) -> list[Finding]:
    return _worthwhile(recording, [pytorch] if pytorch.applies(recording) else [idle, transfers])


def findings(recording: Recording) -> list[Finding]:
    """The most time at stake first, and those with no time at stake last."""
    worthwhile = _general(recording) or each_device.on_the_worst(recording, _general)
    worthwhile += _worthwhile(recording, [memory, throttling, unfilled, workers])
    worthwhile += communication.find(recording)  # it has a threshold of its own
    return sorted(worthwhile, key=lambda one: -(one.at_stake_ns or 0))


def as_table(found: list[Finding]) -> pd.DataFrame:
    return table_of_rows("findings", list(found))
