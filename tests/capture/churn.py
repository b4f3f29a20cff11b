"""churn.py SECONDS [LIBRARY]: samples at a high rate while all that a sampler reads comes and goes.

It needs only NumPy and psutil, so that it runs on any Python, and against a library built with a sanitiser.
"""

import asyncio
import os
import sys
import threading
import time
import warnings
from collections import Counter
from itertools import count
from pathlib import Path

from gpuprof_nb import _native
from gpuprof_nb._capture import host_sampler
from gpuprof_nb._capture.stacks import Stacks, current_stack
from gpuprof_nb._store.batch import Catalog

if sys.argv[2:]:
    _native.library_path = lambda: Path(sys.argv[2])
host_sampler.PERIOD_NS = 100_000
numbers = count()


def fresh_code():
    """Its file, its name and its line all follow from one number, so a mixed-up frame shows."""
    number = next(numbers) % 5000
    name = f"fresh{'xé模𐐀'[number % 4]}_{number}"
    source = "\n" * (number % 50) + f"def {name}(): return sum(range({number % 700}))"
    exec(compile(source, f"fresh_{number}", "exec"), names := {})
    names.pop(name)()


def recursion(depth=1000):
    return recursion(depth - 1) if depth else sum(range(5000))


def generators():
    def inner():
        for size in range(100):
            yield sum(range(size))

    def outer():
        yield from inner()

    return sum(outer())


def tasks():
    async def task():
        for _ in range(5):
            await asyncio.sleep(sum(range(2000)) * 0)

    async def main():
        await asyncio.gather(*(task() for _ in range(5)))

    asyncio.run(main())


def short_threads():
    threads = [threading.Thread(target=recursion, args=[200]) for _ in range(4)]
    for act in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            act(thread)


def failures():
    try:
        recursion(10**6)
    except RecursionError:
        sorted(range(50), key=lambda size: Counter(range(size)).total())


def fork():
    with warnings.catch_warnings(action="ignore"):
        child = os.fork()
    if not child:
        own = host_sampler.HostSampler(Catalog())
        own.start()
        while not own.poll():
            fresh_code()
        own.stop()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def repeat(work):
    while True:
        work()


def check(frames):
    seen = Counter()
    for frame in frames:
        seen[frame.function.rpartition(".")[2].partition("_")[0][:5]] += 1
        if frame.file.startswith("fresh_") and frame.function != "<module>":
            number = int(frame.file.removeprefix("fresh_"))
            assert frame.function.endswith(f"_{number}") and frame.line == number % 50 + 1, frame
        if frame.file == __file__ and frame.function.endswith(("inner", "outer", "task")):
            assert frame.parent is not None, frame
    return seen


def own_stack_is_as_python_has_it(catalog):
    place, frame = Stacks(catalog.frames)[current_stack()()], sys._getframe()
    own = catalog.frames.values[place.stack]
    assert (own.function, own.line, own.call) == (frame.f_code.co_qualname, frame.f_lineno - 2, None), own


sys.setrecursionlimit(1500)
sys.setswitchinterval(0.001)
for work in (fresh_code, fresh_code, recursion, generators, tasks, short_threads, failures):
    threading.Thread(target=repeat, args=[work], daemon=True).start()
seen, samples, deadline = Counter(), 0, time.monotonic() + float(sys.argv[1])
while time.monotonic() < deadline or not all(seen[name] for name in ("fresh", "recur", "inner", "task")):
    sampler = host_sampler.HostSampler(catalog := Catalog())
    sampler.start()
    assert sampler.period_ns, sampler.notes
    for _ in range(3):
        time.sleep(0.05)
        samples += len((sampler.poll() or {"stack": ()})["stack"])
    if "tsan" not in os.environ.get("LD_PRELOAD", ""):  # which allows no thread in a forked child
        fork()
    sampler.stop()
    own_stack_is_as_python_has_it(catalog)
    seen += check(catalog.frames.values)
print(samples, "samples of", seen.total(), "frames")
host_sampler.HostSampler(Catalog()).start()  # it is still running when the interpreter ends
