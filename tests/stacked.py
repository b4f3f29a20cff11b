"""A made-up run with stacks, for the tests of what shows them."""

from dataclasses import replace

import numpy as np

from gpuprof_nb._model.records import Source
from tests.made_up import MS, MadeUp

CELL = """def work():
    kernel(queue).wait()
time.sleep(0.06)  # a secret
work()
work()
"""
_SHELL = (("main", "lib/shell.py", 9), ("run_cell", "lib/shell.py", 70))
_DRIVER = (("enqueue", "lib/driver.py", 5), ("_send", "lib/driver.py", 8))


def ticks(start_ms, end_ms):
    """Samples 5 ms apart that stand for exactly that time."""
    return np.arange(start_ms * MS + 5 * MS // 2, end_ms * MS, 5 * MS)


def two_callers(function="work", kernel="scale"):
    """Line 3 sleeps for 60 ms. Lines 4 and 5 call one helper, whose kernel takes 30 ms and then 10."""
    made = MadeUp()
    made.host_samples(ticks(0, 60), made.stack(*_SHELL, ("<module>", "cell.py", 3, "time.sleep")))
    for line, start, end in ((4, 60, 90), (5, 90, 100)):
        users = (("<module>", "cell.py", line, "work"), (function, "cell.py", 2, "kernel"))
        stack = made.stack(*_SHELL, *users, *_DRIVER)
        made.command(kernel, start * MS, end * MS, stack=stack)
        made.host_samples(ticks(start, end), stack)
    return made


def recording_of(made, duration_ms=100, text=CELL):
    recording = made.profile(duration_ms * MS)._recording
    return replace(recording, sources={"cell.py": Source("In[1]", text)}, main_thread=1)
