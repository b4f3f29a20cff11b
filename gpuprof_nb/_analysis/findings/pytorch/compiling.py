"""Steps that need torch.compile, and steps in which it compiles again."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.findings import idle
from gpuprof_nb._analysis.findings.common import Finding, heaviest_place, least_stake_ns, share
from gpuprof_nb._analysis.findings.pytorch.gain import gain
from gpuprof_nb._analysis.findings.pytorch.settings import recompilation_reason
from gpuprof_nb._analysis.framework.steps import loop_of
from gpuprof_nb._analysis.framework.tree import processes, span_tree, sums
from gpuprof_nb._analysis.grouping import compact
from gpuprof_nb._analysis.intervals import covered, length, union
from gpuprof_nb._analysis.regions import parent_rows, with_descendants
from gpuprof_nb._model.tables import Recording, plain
from gpuprof_nb._model.units import format_count, format_duration

# The first step compiles, and the second may do so again to make its shapes dynamic.
_SETTLING_STEPS = 2
_COMPILING = r"(_compile\.(<locals>\.)?compile_inner|entire_frame_compile) \(dynamo_timed\)"


def launch_bound(recording: Recording, general: Finding) -> Finding:
    loop, evidence = loop_of(recording), general.evidence
    steady, commands = ~loop.is_warm_up, compact(recording)
    launches = sums(loop.of_commands, commands.where(commands.sites["kind"] == "kernel"), len(loop))[steady]
    if launches.any():
        idle_ns = (loop.ns - np.maximum(loop.busy_ns, 0))[steady].sum() / len(np.unique(loop.process))
        evidence = (
            f"A step of {format_duration(loop.ns[steady].mean())} launched {launches.mean():,.0f} kernels. "
            + evidence
            + gain(recording, min(general.at_stake_ns or 0, idle_ns), "Without those gaps")
        )
    return general._replace(
        kind="launch-bound steps" if launches.any() else general.kind,
        evidence=evidence,
        advice='Use torch.compile(model, mode="reduce-overhead"), which fuses kernels and replays them as '
        "CUDA graphs, or capture the step with torch.cuda.graph. A larger batch, and an optimizer with "
        "fused=True, also give each launch more work.",
    )


def with_annotated_compilations(recording: Recording) -> Recording:
    """A torch.profiler trace has them among its operators."""
    if recording.tables.size("compilations") or not (chosen := span_tree(recording).named(_COMPILING)).any():
        return recording
    rows = span_tree(recording).spans.take(chosen).frame()
    return recording.with_tables(compilations=rows[recording.compilations.columns])


def _by_dynamo(recording: Recording) -> np.ndarray:
    """Which compilations are torch.compile's. The driver's loading of a module is one too."""
    stacks = recording.stacks
    is_dynamo = stacks["file"].astype("string").str.contains("_dynamo|_inductor").fillna(False).to_numpy(bool)
    inside = plain(stacks["id"])[with_descendants(is_dynamo, parent_rows(stacks))]
    return (
        np.isin(plain(recording.compilations["stack"]), inside) | span_tree(recording).named(_COMPILING).any()
    )


def compilations(recording: Recording) -> Iterator[Finding]:
    builds, loop = recording.compilations, loop_of(recording)
    starts, ends = plain(builds["start_ns"]), plain(builds["end_ns"])
    step, is_torchs = loop.at(processes(compact(recording, "compilations")), starts), _by_dynamo(recording)
    again = is_torchs & (np.append(loop.number, 0)[step] >= _SETTLING_STEPS)
    if (total := length(starts[again], ends[again])) >= least_stake_ns(recording):
        steps, steady = pd.unique(step[again]), ~loop.is_warm_up
        steady_ns = covered(*union(starts[again], ends[again]), loop.start[steady], loop.end[steady]).sum()
        yield Finding(
            "recompilation",
            total,
            *heaviest_place(builds[again], (ends - starts)[again]),
            f"torch.compile compiled again in {format_count(len(steps), 'step')} after the first two, the "
            f"last time in step {loop.number[steps].max():,}. That took {format_duration(total)}, "
            f"{share(total, recording)} of the time."
            + (
                f" The guard that failed most often was `{why}`."
                if (why := recompilation_reason(recording))
                else ""
            )
            + gain(recording, steady_ns / len(np.unique(loop.process)), "Without it"),
            "Run with TORCH_LOGS=recompiles to see each guard that failed. Pad inputs to a few shapes or "
            "pass dynamic=True, set drop_last=True, and pass changing numbers as tensors.",
        )
        recording, is_torchs = recording.with_tables(compilations=builds[~again]), is_torchs[~again]
    for general in idle.compilation(recording):
        advice = (
            "torch.compile builds on a function's first call, so run the cell again to see its steady speed."
        )
        yield general._replace(advice=advice) if is_torchs.any() else general
