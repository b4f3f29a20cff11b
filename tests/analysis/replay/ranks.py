"""Ranks on paper, which meet in an all-reduce in every step. Running them again gives the true gains."""

import numpy as np

from gpuprof_nb import Profile
from gpuprof_nb._model.records import Source
from gpuprof_nb._processes.ranks.joining import Rank, joined
from tests.formats.example import command, recording

MS, THREAD, STEPS = 1_000_000, 7, 10
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32"
LOAD, STALL, COMPUTE, REDUCE, LOG = range(1, 6)  # lines


class Job:
    """Each keyword gives milliseconds by rank and step. `on_host` is as with gloo, and not NCCL."""

    def __init__(self, ranks=2, on_host=False, cut=(None, 0), transfer=4, has_steps=True, **work):
        self._on_host, self._cut, self._work = on_host, cut, work
        self._now = [0] * ranks
        self._rows = [
            {name: [] for name in ("commands", "waits", "dependencies", "spans")} for _ in self._now
        ]
        self._lines = [[] for _ in self._now]
        for step in range(STEPS):
            began = list(self._now)
            calls = [self._up_to_the_collective(rank, step) for rank in range(ranks)]
            end = max(arrival for _, arrival in calls) + self._ns(transfer, "communication")
            for rank, (called, arrival) in enumerate(calls):
                self._collective(rank, called, arrival, end)
                self._host(rank, LOG, self._length("log", rank, step, LOG))
                if has_steps:
                    self._span(rank, "step", "train", began[rank], self._now[rank])
        self.duration_ns = max(self._now)

    def _ns(self, ms, *names):
        return round(ms * MS * (1 - self._cut[1] * (self._cut[0] in names)))

    def _length(self, what, rank, step, line):
        return self._ns(self._work.get(what, lambda *_: 0)(rank, step), what, f"train.py:{line}")

    def _host(self, rank, line, ns):
        self._lines[rank].append((self._now[rank], self._now[rank] + ns, line))
        self._now[rank] += ns

    def _span(self, rank, kind, name, start, end, **more):
        spans = self._rows[rank]["spans"]
        times = {"start_ns": start, "end_ns": end}
        spans.append({"id": len(spans), "kind": kind, "name": name, "thread": THREAD, **times, **more})

    def _id(self, rank):
        return len(self._rows[rank]["commands"]) + len(self._rows[rank]["waits"])

    def _launch(self, rank, name, start, end, line):
        place = {"thread": THREAD, "file": "train.py", "line": line, "enqueued_ns": self._now[rank]}
        self._rows[rank]["commands"].append(command(self._id(rank), start, end, name=name, **place))

    def _up_to_the_collective(self, rank, step):
        began = self._now[rank]
        self._host(rank, LOAD, self._length("load", rank, step, LOAD))
        self._host(rank, STALL, self._length("stall", rank, step, STALL))
        self._span(rank, "phase", "data", began, self._now[rank])
        ns, now = self._length("compute", rank, step, COMPUTE), self._now[rank]
        if self._on_host:
            self._host(rank, COMPUTE, ns)
        else:
            self._launch(rank, "compute", now, now + ns, COMPUTE)
        return self._now[rank], now + ns

    def _collective(self, rank, called, arrival, end):
        if self._on_host:
            self._span(rank, "collective", "gloo:all_reduce", called, end, thread=THREAD + 1)
        else:
            self._launch(rank, ALL_REDUCE, arrival, end, REDUCE)
            wait = {"id": self._id(rank), "thread": THREAD, "start_ns": called, "end_ns": end}
            self._rows[rank]["dependencies"].append({"id": wait["id"], "after": wait["id"] - 1})
            self._rows[rank]["waits"].append(wait)
        self._host(rank, REDUCE, end - called)

    def alone(self, rank, sampled=True):
        frame = {"file": "train.py", "is_users": True, "function": "<module>"}
        stacks = [frame | {"id": line, "line": line} for line in range(LOG + 1)]
        stacks[STALL]["call"], stacks[REDUCE]["call"] = "time.sleep", "work.wait"
        samples = [
            {"time_ns": tick, "thread": THREAD, "stack": line}
            for start, end, line in self._lines[rank] * sampled
            for tick in np.arange(start + MS // 2, end, MS)
        ]
        stats = {"duration_ns": self._now[rank], "host_sampling": {"period_ns": MS}}
        return recording(
            **self._rows[rank],
            stacks=stacks,
            host_samples=samples,
            duration_ns=self._now[rank],
            stats=stats,
            main_thread=THREAD,
            sources={"train.py": Source("train.py", None)},
            device_names={} if self._on_host else {"gpu": "A GPU"},
        )

    def profile(self, skew_ms=0, sampled=True):
        """With a skew, each rank has a machine of its own, whose clock is that far ahead of the last."""
        ranks = [
            Rank(f"rank {n}", self.alone(n, sampled), n * skew_ms * MS, str(n * skew_ms), {})
            for n in range(len(self._now))
        ]
        return Profile(joined(ranks, [], []))
