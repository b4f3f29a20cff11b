"""Findings in PyTorch's words. Each takes its time away from the general finding that would have had it."""

from collections.abc import Iterator

from gpuprof_nb._analysis.findings import idle, transfers
from gpuprof_nb._analysis.findings.common import Finding
from gpuprof_nb._analysis.findings.pytorch import compiling, loader, precision, synchronising
from gpuprof_nb._analysis.framework.tree import span_tree
from gpuprof_nb._analysis.grouping import compact
from gpuprof_nb._model.spans import PHASE
from gpuprof_nb._model.tables import Recording


def applies(recording: Recording) -> bool:
    """XLA has spans too."""
    if not recording.tables.size("spans"):
        return False
    tree = span_tree(recording)
    return bool(tree.of_kind(PHASE).any() or tree.named("aten::.*").any())


def find(recording: Recording) -> Iterator[Finding]:
    """In place of the findings of `idle` and `transfers`."""
    recording = compiling.with_annotated_compilations(recording)
    rules = [loader.on_a_device, synchronising.hidden, synchronising.pageable]
    found = {one.kind: one for one in idle.find(recording, rules)}
    if "launch-bound" in found:
        yield compiling.launch_bound(recording, found.pop("launch-bound"))
    found.pop("compilation", None)
    yield from compiling.compilations(recording)
    yield from found.values()
    yield from loader.on_the_cpu(recording)
    yield from precision.find(recording)
    if synchronising.PAGEABLE in found:
        commands = compact(recording)
        recording = recording.with_tables(commands=commands.take(~synchronising.is_pageable(commands)))
    yield from transfers.find(recording)
