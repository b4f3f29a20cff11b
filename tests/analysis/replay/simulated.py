"""A host and devices on paper. Running a program again with shorter work gives what a replay must predict."""

from contextlib import contextmanager

import numpy as np

from gpuprof_nb import Profile
from gpuprof_nb._model.records import Source
from tests.formats.example import command, recording

MS = 1_000_000
MAIN = 1
WAKE_UP_NS = 1
PERIOD_NS = 5 * MS
ASLEEP, _BLOCKED, _IN_WAIT = 97, 98, 99  # lines


class Machine:
    """Durations are milliseconds. A device runs one command at a time, in the order of their launches."""

    def __init__(self, target=None, speedup=0.0, unordered=(), concurrent=False):
        self._target, self._factor = target, 1 - speedup
        self._unordered, self._concurrent = list(unordered), concurrent
        self._thread, self._clocks, self._stack = MAIN, {MAIN: 0}, []
        self._free, self._ends, self._ids = {}, {}, iter(range(10**9))
        self._rows = {name: [] for name in ("commands", "waits", "dependencies", "regions", "marks")}
        self._spans = []  # thread, start, end, line

    @property
    def now(self):
        return self._clocks[self._thread]

    def _length(self, ms, *names):
        names = [*names, *(region["name"] for region in self._stack)]
        return round(ms * MS * (self._factor if self._target in names else 1))

    def _advance(self, end_ns, line):
        if end_ns > self.now:
            self._spans.append((self._thread, self.now, end_ns, line))
            self._clocks[self._thread] = end_ns

    def work(self, ms, line=1):
        """Lines 10 to 19 are in the function `f1`, and so on."""
        self._advance(self.now + self._length(ms, f"In[1] line {line}", f"f{line // 10}"), line)

    def block(self, until_ns):
        self._advance(until_ns + WAKE_UP_NS, _BLOCKED)

    def sleep(self, until_ns):
        self._advance(until_ns, ASLEEP)

    def end_of(self, command):
        return self._ends[command]

    def launch(self, name, ms, queue=0, device="gpu", after=(), kind="kernel", line=2):
        own = next(self._ids)
        engine = (device, name if kind == "copy" and self._concurrent else None)
        shared = [] if self._concurrent and kind == "kernel" else [engine]
        shared += [] if queue in self._unordered else [(device, queue)]
        start = max([self.now, *(self._free.get(key, 0) for key in shared), *map(self._ends.get, after)])
        end = self._ends[own] = start + self._length(ms, name, f"In[1] line {line}")
        self._free |= dict.fromkeys(shared, end)
        place = {"thread": self._thread, "file": "cell", "line": line, "enqueued_ns": self.now}
        region = self._stack[-1]["id"] if self._stack else None
        self._rows["commands"].append(
            command(own, start, end, name=name, kind=kind, device=device, queue=queue, region=region, **place)
        )
        self._rows["dependencies"] += [{"id": own, "after": earlier} for earlier in after]
        return own

    def wait(self, *commands, until=()):
        """`until` are commands that hold the wait up, though it does not name them."""
        own, start = next(self._ids), self.now
        self._advance(max([start, *map(self._ends.get, [*commands, *until])]), _IN_WAIT)
        self._rows["waits"].append({"id": own, "thread": self._thread, "start_ns": start, "end_ns": self.now})
        self._rows["dependencies"] += [{"id": own, "after": earlier} for earlier in commands]

    def mark(self, name, count=1):
        self._rows["marks"].append(
            {"time_ns": self.now, "name": name, "thread": self._thread, "count": count}
        )

    @contextmanager
    def region(self, name):
        regions, parent = self._rows["regions"], self._stack[-1]["id"] if self._stack else None
        row = {
            "id": len(regions),
            "parent": parent,
            "name": name,
            "thread": self._thread,
            "start_ns": self.now,
        }
        regions.append(row)
        self._stack.append(row)
        yield
        self._stack.pop()["end_ns"] = self.now

    @contextmanager
    def resumed(self, number):
        """What is in the block runs on another thread, as soon as that one is free."""
        self._clocks.setdefault(number, 0)
        outer, self._thread, self._stack = (self._thread, self._stack), number, []
        yield
        self._thread, self._stack = outer

    @contextmanager
    def thread(self, number):
        """The same, but not before now."""
        self._clocks.setdefault(number, now := self.now)
        with self.resumed(number):
            self.block(now)
            yield

    def join(self):
        if (latest := max(self._clocks.values())) > self.now:
            self.block(latest)

    def sampled(self, seed):
        """The profile, with the samples that its threads would have given."""
        ticks = np.random.default_rng(seed).integers(PERIOD_NS // 2, 3 * PERIOD_NS // 2, 10_000).cumsum()
        frame = {"file": "cell", "is_users": True, "function": "<module>"}
        stacks = [frame | {"id": line, "line": line} for line in range(100)]
        for line in range(10, 90):
            stacks[line] |= {"parent": 9, "function": f"f{line // 10}"}
        stacks[_BLOCKED]["call"], stacks[ASLEEP]["call"] = "lock.acquire", "time.sleep"
        samples = [
            {"time_ns": tick, "thread": thread, "stack": line}
            for thread, start, end, line in self._spans
            for tick in ticks[slice(*np.searchsorted(ticks, [start, end]))]
        ]
        samples.sort(key=lambda row: row["time_ns"])
        stats = self.profile().stats | {"host_sampling": {"period_ns": PERIOD_NS}}
        return self.profile(stacks=stacks, host_samples=samples, stats=stats)

    def profile(self, **fields):
        duration_ns = max([*self._clocks.values(), *self._ends.values()])
        known = {
            "duration_ns": duration_ns,
            "stats": {"duration_ns": duration_ns, "drain_ns": duration_ns - self._clocks[MAIN]},
            "sources": {"cell": Source("In[1]", None)},
            "main_thread": MAIN,
            "unordered_queues": {"gpu": self._unordered},
        }
        return Profile(recording(**self._rows, **known | fields))


def run(program, *change, **options):
    machine = Machine(*change, **options)
    program(machine)
    return machine.profile()


def true_gain(program, target, speedup, **options):
    before, after = (run(program, target, s, **options).stats["duration_ns"] for s in (0, speedup))
    return 1 - after / before


def gains(profile, target, speedups, point=None):
    return profile.what_if(target, speedups, point)["gain"].tolist()
