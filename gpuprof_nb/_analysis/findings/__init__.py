"""What cost the most time, where, and what to try."""

import pandas as pd

from gpuprof_nb._analysis.findings import communication, idle, memory, pytorch, throttling, transfers, workers
from gpuprof_nb._analysis.findings.common import Finding, least_stake_ns
from gpuprof_nb._model.tables import Recording, table_of_rows


def findings(recording: Recording) -> list[Finding]:
    """The most time at stake first, and those with no time at stake last."""
    least = least_stake_ns(recording)
    general = [pytorch] if pytorch.applies(recording) else [idle, transfers]
    found = [
        *(one for rules in general for one in rules.find(recording)),
        *memory.find(recording),
        *throttling.find(recording),
        *workers.find(recording),
    ]
    worthwhile = [one for one in found if one.at_stake_ns is None or one.at_stake_ns >= least]
    worthwhile += communication.find(recording)  # it has a threshold of its own
    return sorted(worthwhile, key=lambda one: -(one.at_stake_ns or 0))


def as_table(found: list[Finding]) -> pd.DataFrame:
    return table_of_rows("findings", list(found))
