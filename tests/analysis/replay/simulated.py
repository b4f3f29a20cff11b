"""A host and devices on paper. Running a program again with shorter work gives what a replay must predict."""

from contextlib import contextmanager

from gpuprof_nb import Profile
from gpuprof_nb._model.records import Source
from tests.formats.example import command, recording

MS = 1_000_000
MAIN = 1
WAKE_UP_NS = 1


class Machine:
    """Durations are milliseconds. A device runs one command at a time, in the order of their launches."""

    def __init__(self, target=None, speedup=0.0, unordered=(), concurrent=False):
        self._target, self._factor = target, 1 - speedup
        self._unordered, self._concurrent = list(unordered), concurrent
        self._thread, self._clocks, self._stack = MAIN, {MAIN: 0}, []
        self._free, self._ends, self._ids = {}, {}, iter(range(10**9))
        self._rows = {name: [] for name in ("commands", "waits", "dependencies", "regions", "marks")}

    @property
    def now(self):
        return self._clocks[self._thread]

    def _length(self, ms, *names):
        names = [*names, *(region["name"] for region in self._stack)]
        return round(ms * MS * (self._factor if self._target in names else 1))

    def work(self, ms):
        self._clocks[self._thread] += self._length(ms)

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
        self._clocks[self._thread] = max([start, *map(self._ends.get, [*commands, *until])])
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
    def thread(self, number):
        """What is in the block runs on another thread, from now or from when that one is free."""
        self._clocks[number] = max(self.now + WAKE_UP_NS, self._clocks.get(number, 0))
        outer, self._thread, self._stack = (self._thread, self._stack), number, []
        yield
        self._thread, self._stack = outer

    def join(self):
        if (latest := max(self._clocks.values())) > self.now:
            self._clocks[MAIN] = latest + WAKE_UP_NS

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
