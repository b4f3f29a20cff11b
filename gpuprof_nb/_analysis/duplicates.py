"""Which of another profiler's records a tracer of ours has made too."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable

import numpy as np

_SAME_CALL_NS = 1_000_000  # the two clocks agree far better, but the calls are seen at different depths

Seen = tuple[int, Hashable]  # when, and what two records of one call must have in common


def duplicates(ours: Iterable[Seen], theirs: list[Seen]) -> np.ndarray:
    """For each of theirs. One of ours stands for at most one of theirs, and they pair up in order."""
    unpaired: defaultdict[Hashable, deque[int]] = defaultdict(deque)
    for time_ns, key in sorted(ours, key=lambda seen: seen[0]):
        unpaired[key].append(time_ns)
    found = np.zeros(len(theirs), bool)
    for row in sorted(range(len(theirs)), key=lambda row: theirs[row][0]) if unpaired else ():
        time_ns, key = theirs[row]
        times = unpaired.get(key)
        while times and times[0] < time_ns - _SAME_CALL_NS:
            times.popleft()
        if times and times[0] <= time_ns + _SAME_CALL_NS:
            times.popleft()
            found[row] = True
    return found
