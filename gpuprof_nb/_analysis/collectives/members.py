"""Each rank's part in each collective, from its kernels or from the time that its host was held up."""

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.call_tree import NONE, CallTree
from gpuprof_nb._analysis.framework.steps import loop_of
from gpuprof_nb._analysis.framework.tree import processes
from gpuprof_nb._analysis.grouping import compact
from gpuprof_nb._analysis.nesting import enclosing
from gpuprof_nb._model.collectives import is_collective
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.spans import COLLECTIVE, PHASE
from gpuprof_nb._model.tables import Compact, Recording, plain
from gpuprof_nb._model.workers import STRIDE


def are_collectives(sites: pd.DataFrame) -> "pd.Series[bool]":
    return sites["name"].isin(list(filter(is_collective, sites["name"].dropna().unique())))


def has_collectives(recording: Recording) -> bool:
    in_spans = compact(recording, "spans").sites["kind"].isin([COLLECTIVE])
    return bool(are_collectives(compact(recording).sites).any() or in_spans.any())


def _listed(table: Compact, chosen: np.ndarray) -> pd.DataFrame:
    own = table.take(rows := np.flatnonzero(chosen))
    return pd.DataFrame(
        {
            "row": rows,
            "worker": processes(own),
            "name": own.sites["name"].astype("string").fillna("").to_numpy(object)[own.site],
            "thread": own["thread"],
            "stack": own["stack"],
            "start": own["start_ns"],
            "end": np.maximum(own["start_ns"], own["end_ns"]),
        }
    )


def _holding_up(calls: pd.DataFrame, backward: Compact) -> pd.DataFrame:
    """A backward pass, or a thread that calls again meanwhile, goes on working up to its last call.

    That one stands for them all, and lasts until they have all ended.
    """
    calls = calls.sort_values(["worker", "start"])
    workers, starts = calls["worker"].to_numpy(), calls["start"].to_numpy()
    _, phase = enclosing((processes(backward), backward["start_ns"], backward["end_ns"]), workers, starts)
    reach = calls.groupby("worker")["end"].cummax().to_numpy()
    in_one_pass = (phase[1:] >= 0) & (phase[1:] == phase[:-1])
    is_last = np.append((workers[1:] != workers[:-1]) | ~(in_one_pass | (starts[1:] < reach[:-1])), True)
    return calls.assign(end=reach)[is_last]


def _usual_threads(recording: Recording) -> "pd.Series[int]":
    """By worker: the thread that was seen most often in the user's code, or else in a step."""
    tree, samples, loop = CallTree(recording), recording.host_samples, loop_of(recording)
    seen = plain(samples["thread"])[tree.users_node[tree.nodes(samples["stack"])] != NONE]
    threads = pd.Series(np.append(seen, loop.tree.spans["thread"][loop.rows])).value_counts().index.to_numpy()
    workers = threads // STRIDE * (len(recording.workers) > 0)
    return pd.Series(threads, workers, "Int64").groupby(level=0).first()


def members(recording: Recording) -> pd.DataFrame:
    """A row for each. `row` is in `spans` if `on_host`, and otherwise in `commands`.

    `step` counts within its worker, and is -1 outside the steps.
    """
    commands, spans = compact(recording), compact(recording, "spans")
    in_kernels, in_spans = are_collectives(commands.sites), spans.sites["kind"].isin([COLLECTIVE])
    found = _listed(commands, commands.where(in_kernels) & (commands["end_ns"] != MISSING))
    rows = found["row"].to_numpy()
    enqueued = commands["enqueued_ns"][rows]
    found["called"] = np.where(enqueued == MISSING, found["start"], enqueued)
    found["device"] = (
        commands.sites["device"].astype("string").fillna("").to_numpy(object)[commands.site[rows]]
    )
    found["on_host"] = False
    if len(calls := _listed(spans, spans.where(in_spans))):
        is_backward = spans.sites["kind"].isin([PHASE]) & spans.sites["name"].isin(["backward"])
        calls = _holding_up(calls, spans.take(spans.where(is_backward)))
        found = pd.concat([found, calls.assign(called=calls["start"], device="", on_host=True)])
    loop = loop_of(recording)
    step = loop.at(found["worker"].to_numpy(), found["called"].to_numpy())
    found["step"] = np.append(pd.Series(loop.process).groupby(loop.process).cumcount(), -1)[step]
    if (is_apart := found["on_host"] & (found["stack"] == MISSING)).any():
        # Gloo works on threads of its own, while the one that runs the loop or the user's code waits.
        usual = _usual_threads(recording).reindex(found["worker"]).to_numpy(np.int64, na_value=MISSING)
        waiter = np.where(step < 0, usual, np.append(spans["thread"][loop.rows], 0)[step])
        found["thread"] = np.where(is_apart & (waiter != MISSING), waiter, found["thread"])
    return found.reset_index(drop=True)
