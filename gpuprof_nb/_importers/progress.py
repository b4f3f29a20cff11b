"""A progress bar, for work that turns out to be long."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

BAR_AFTER_S = 1.0


@contextmanager
def progress(total: int, unit: str = "B", **looks: Any) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with how much of `total` is done by now."""
    began, bar = time.monotonic(), None

    def reach(done: int) -> None:
        nonlocal bar
        if bar is not None:
            bar.update(done - bar.n)
        elif time.monotonic() - began >= BAR_AFTER_S:
            bar = _bar(total, done, {"desc": "Loading", "unit": unit, **looks})

    try:
        yield reach
    finally:
        if bar is not None:
            bar.n = total  # or a notebook keeps the bar, in red
            bar.close()


def _bar(total: int, done: int, looks: dict[str, Any]) -> Any:
    from tqdm.auto import tqdm

    class Bar(tqdm):  # type: ignore[type-arg]
        monitor_interval = 0  # tqdm's monitor thread would outlive the load

    Bar.set_lock(threading.RLock())  # its own lock may start a helper process
    # `disable=None` keeps the bar out of log files.
    return Bar(total=total, initial=done, unit_scale=True, leave=False, disable=None, **looks)
