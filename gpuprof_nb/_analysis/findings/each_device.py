"""Processes of one imported file that each feed a device: one may be idle while another is at work."""

from collections.abc import Callable

from gpuprof_nb._analysis.findings.common import Finding
from gpuprof_nb._analysis.grouping import compact
from gpuprof_nb._analysis.selection import on_device
from gpuprof_nb._model.missing import counts_losses
from gpuprof_nb._model.tables import Recording


def on_the_worst(recording: Recording, find: Callable[[Recording], list[Finding]]) -> list[Finding]:
    """What `find` gives for the device with the most at stake."""
    if counts_losses(recording) or len(recording.workers) or compact(recording).sites["device"].nunique() < 2:
        return []
    feeders, waits = recording.commands[["device", "thread"]].dropna().drop_duplicates(), recording.waits
    if not feeders["thread"].is_unique:
        return []
    each = []
    for device, threads in feeders.groupby("device", observed=True)["thread"]:
        alone = on_device(recording, str(device)).with_tables(waits=waits[waits["thread"].isin(threads)])
        each.append([one._replace(evidence=f"On {device}: {one.evidence}") for one in find(alone)])
    return max(each, key=lambda found: sum(one.at_stake_ns or 0 for one in found), default=[])
