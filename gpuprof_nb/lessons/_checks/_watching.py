"""Profiling an answer."""

from collections.abc import Callable
from typing import Any

from gpuprof_nb._api.profile import Profile
from gpuprof_nb._api.session import IN_FLIGHT_TIMEOUT_S
from gpuprof_nb._capture.interrupts import Held
from gpuprof_nb._session.registry import select_backends
from gpuprof_nb._session.running import Running

_INTERVAL_NS = 10_000_000


def profiled(answer: Callable[[], Any]) -> tuple[Any, Profile]:
    """Not in a `Session`, whose profile would become `gp.last()` and join the student's own."""
    running = Running(_INTERVAL_NS, [], select_backends("opencl"))
    try:
        with Held():
            running.start()
        result = answer()
        running.drain(IN_FLIGHT_TIMEOUT_S)
    finally:
        with Held():
            running.release()
    return result, Profile(running.recording())


def followed(profile: Profile) -> dict[int, set[int]]:
    """For each command and wait, all that had ended before it began, by the rules of queues and waits."""
    direct: dict[int, set[int]] = {}
    for later, earlier in profile.dependencies.to_numpy().tolist():
        direct.setdefault(later, set()).add(earlier)
    queues = dict(zip(profile.commands["id"], profile.commands["queue"], strict=True))
    found: dict[int, set[int]] = {}
    tails: dict[int, int] = {}
    awaited: set[int] = set()
    for row in sorted([*queues, *profile.waits["id"]]):
        earlier = direct.get(row, set()) | awaited
        if row in queues:
            earlier |= {tails.get(queues[row], row)} - {row}
            tails[queues[row]] = row
        found[row] = earlier.union(*(found[one] for one in earlier))
        awaited = awaited if row in queues else found[row]
    return found
