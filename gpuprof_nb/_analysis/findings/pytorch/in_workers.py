"""Where a DataLoader's workers were while the loop waited for them."""

from pathlib import PurePath

import numpy as np

from gpuprof_nb._analysis.call_tree import NONE, CallTree, Place
from gpuprof_nb._analysis.findings.whereabouts import doing
from gpuprof_nb._analysis.host import period_of
from gpuprof_nb._analysis.intervals import Intervals, holding, length
from gpuprof_nb._model.tables import Recording, plain

_NOTABLE = 0.2


def in_workers(recording: Recording, waiting: Intervals) -> tuple[Place | None, str]:
    """The user's line that took most of their time, if one did, and that in words."""
    samples = recording.tables["loader_samples"]
    samples = samples[holding(*waiting, plain(samples["time_ns"])) >= 0]
    # With so little work, it was not their work that the loop waited for.
    if len(samples) * (period_of(recording) or 0) <= length(*waiting) / 2:
        return None, ""
    tree = CallTree(recording)
    nodes = tree.nodes(samples["stack"])
    lines = tree.users_line[nodes]
    # The last is for a dataset that is all a library's.
    shares = np.bincount(np.where(lines == NONE, len(tree.places), lines)) / len(lines)
    first, *others = np.argsort(-shares, kind="stable")[:2].tolist()

    def where(line: int) -> str:
        if line < len(tree.places):
            return doing(recording, tree, nodes, line, np.ones(len(nodes)))
        frame = tree.stacks.iloc[int(np.bincount(nodes[lines == NONE]).argmax())]
        return f"in a library, most often in {frame['function']} ({PurePath(frame['file']).name})"

    text = f" Meanwhile its workers spent {shares[first]:.0%} of their working time {where(first)}."
    text += "".join(f" They spent {shares[n]:.0%} {where(n)}." for n in others if shares[n] >= _NOTABLE)
    return tree.places[first] if first < len(tree.places) else None, text
