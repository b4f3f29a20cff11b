"""The process that holds rocprofiler-sdk. It counts until its input closes.

It reads a request and writes lines of JSON: first `period_ns` and each card's `Plan`, then rows and failures.
"""

import json
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from gpuprof_nb._backends.amd.counting.meter import SHORTEST_PERIOD_NS, Meter
from gpuprof_nb._backends.amd.counting.sdk import Sdk, Service
from gpuprof_nb._backends.protocols import UnavailableError, explain
from gpuprof_nb._model.metrics import Metric

PARTING_S = 0.5  # to stop the counters, before the process is killed
_PERIOD_PER_AGENT_NS = 5 * 10**6  # a sample takes about 3 ms, for which the SDK spins


class Plan(NamedTuple):
    """What is counted on one card."""

    counted: list[str]  # in the order of a row's values
    refused: dict[str, str]  # with the reasons
    version: int = 0  # of the chip, as 90402 for gfx942
    failure: str | None = None
    agents: Sequence[int] = ()  # the SDK's id of each partition


def _meter(found: list[Service | UnavailableError | None], metrics: list[Metric]) -> Meter:
    services = []
    for service in found or [None]:
        if not isinstance(service, Service):
            raise service or UnavailableError("ROCm does not list this card.")
        services.append(service)
    meter = Meter(services, metrics)
    if meter.formulas:
        meter.start()
    return meter


def _open(request: dict[str, Any]) -> tuple[dict[str, Meter], dict[str, Plan]]:
    cards: dict[str, list[int]] = request["cards"]
    try:
        services = Sdk(request["libraries"]).open_services({node for own in cards.values() for node in own})
    except UnavailableError as error:
        return {}, dict.fromkeys(cards, Plan([], {}, failure=str(error)))
    meters, plans = {}, {}
    for label, nodes in cards.items():
        try:
            meter = _meter(
                [services.get(node) for node in nodes], list(map(Metric._make, request["metrics"]))
            )
        except UnavailableError as error:
            plans[label] = Plan([], {}, failure=str(error))
        else:
            counted = [metric.name for metric in meter.formulas]
            plans[label] = Plan(counted, meter.refused, meter.version, agents=meter.agents)
            if meter.formulas:
                meters[label] = meter
    return meters, plans


def _count(request: dict[str, Any], send: Callable[..., None], ending: threading.Event) -> None:
    meters, plans = _open(request)
    agents = sum(len(request["cards"][label]) for label in meters)
    period_ns = max(SHORTEST_PERIOD_NS, agents * _PERIOD_PER_AGENT_NS)
    working = dict(meters)
    try:
        send(period_ns=period_ns, plans=plans)
        due_ns = time.perf_counter_ns() + period_ns
        while not ending.wait(max(0, due_ns - time.perf_counter_ns()) / 1e9):
            for label, meter in working.copy().items():
                try:
                    if (row := meter.read()) is not None:
                        send(card=label, row=row)
                except UnavailableError as error:
                    send(card=label, failure=explain(error))
                    del working[label]
            # A late round must not make the next window short.
            due_ns = max(due_ns + period_ns, time.perf_counter_ns() + period_ns // 2)
    finally:
        for meter in meters.values():  # this gives the chip its clock gating back
            with suppress(UnavailableError):
                meter.stop()


def main() -> None:
    import resource  # the sampler imports this module, and Windows has none

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the SDK aborts on faults, in the notebook's folder
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what the SDK prints must not land among the answers
    request, ending = json.loads(sys.stdin.readline()), threading.Event()

    def end_with_the_input() -> None:
        sys.stdin.read()
        ending.set()

    threading.Thread(target=end_with_the_input, daemon=True).start()
    status = 0
    try:
        _count(request, lambda **answer: print(json.dumps(answer), file=answers, flush=True), ending)
    except Exception as error:
        print(explain(error), file=sys.stderr, flush=True)
        status = 1
    os._exit(status)  # the SDK's exit handlers would call into an interpreter that is gone
