"""Time in collectives that no kernel hid: the wait for the rank that came last, and the transfer."""

from collections.abc import Iterator

import numpy as np

from gpuprof_nb._analysis.call_tree import CallTree
from gpuprof_nb._analysis.collectives.meetings import Collectives, collectives_of
from gpuprof_nb._analysis.findings.common import Finding, heaviest_call, least_stake_ns, share
from gpuprof_nb._analysis.findings.lateness import cause_of
from gpuprof_nb._analysis.findings.vendors import is_amd
from gpuprof_nb._analysis.grouping import compact
from gpuprof_nb._analysis.names import kernel_label
from gpuprof_nb._model.missing import has_holes, missing_from
from gpuprof_nb._model.tables import Recording
from gpuprof_nb._model.units import format_count, format_duration
from gpuprof_nb._model.workers import capital

_USUALLY = 0.6  # of the waiting


def find(recording: Recording) -> Iterator[Finding]:
    # A missing kernel may have hidden a collective, and a missing rank may have come last.
    if has_holes(missing_from(recording)) or (found := collectives_of(recording)) is None:
        return
    least_ns = least_stake_ns(recording) / 2  # every rank pays it, and it grows with their number
    if ((exposed := _exposed(recording, found)).at_stake_ns or 0) >= least_ns:
        yield exposed
    if found.lost_ns.sum() >= least_ns:
        yield _late(recording, found)


def _exposed(recording: Recording, found: Collectives) -> Finding:
    moving = found.exposed_ns[1]
    name = found.rows.assign(ns=moving).groupby("name")["ns"].sum().idxmax()
    on_host = bool(found.on_host[(found.rows["name"] == name).to_numpy().argmax()])
    own = found.on_host == on_host
    ranks = len(np.unique(found.party[own]))
    total = round(moving.sum() / ranks)
    evidence = (
        f"{format_count(round(own.sum() / ranks), 'collective')} "
        + ("held up the host" if on_host else "ran with no other kernel beside them")
        + f" for {format_duration(total)}{' on the average rank' * (ranks > 1)}, "
        f"{share(total, recording)} of the time, most of all {kernel_label(recording, str(name))}."
    )
    advice = "Communicate less: accumulate gradients, use larger batches, or send 16-bit values."
    if not on_host:
        link = "RCCL uses xGMI" if is_amd(recording) else "NCCL uses NVLink"
        advice += f" Start collectives early, so that they overlap compute. NCCL_DEBUG=INFO shows if {link}."
    if len(found.met):
        evidence += " That leaves out the wait for the last rank."
    else:
        evidence += " That includes any wait for the other ranks."
        advice = f"Profile all the ranks together, to see whether one comes late. {advice}"
    if on_host:
        totals = (tree := CallTree(recording)).totals(found.waiting_at(tree), moving[own])
        place = tree.places[totals.argmax()] if totals.any() else (None, None)
    else:
        place = heaviest_call(compact(recording), moving[own], found.rows["row"].to_numpy()[own])
    return Finding("exposed communication", total, *place, evidence, advice)


def _late(recording: Recording, found: Collectives) -> Finding:
    by_party = np.bincount(found.party[found.last], found.lost_ns)
    late, total = int(by_party.argmax()), round(by_party.sum())
    steps = found.by_step[found.by_step.index >= 0]
    lasts, noun = (
        (steps["party"].to_numpy(), "step") if len(steps) else (found.party[found.last], "collective")
    )
    others = "the other" if len(np.unique(found.party[found.met])) == 2 else "the others, on average,"
    how_often = f"came last in {(lasts == late).sum():,} of {format_count(len(lasts), noun)}"
    waited = f"waited {format_duration(total)} in collectives, {share(total, recording)} of the time."
    if by_party[late] < _USUALLY * total:
        evidence = (
            f"The ranks came last by turns, and {others} {waited} {capital(found.title(late))} {how_often}."
        )
        advice = "Give every rank as much work in each step, as by batching inputs of like size."
        return Finding("late rank", total, None, None, evidence, advice)
    place, cause, advice = cause_of(recording, found, late)
    evidence = f"{capital(found.title(late))} {how_often}, and {others} {waited}{cause}"
    return Finding("late rank", total, *place, evidence, advice)
