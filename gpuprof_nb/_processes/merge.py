"""Several processes' batches, made into one store.

A transport adds each process with `Merge.add`, hands its batches to `Merge.take`, and calls `Merge.end` when
no more will come. Dask's workers and a job's rank files both arrive this way.
"""

from collections import Counter
from dataclasses import replace
from typing import Any

from gpuprof_nb._model.metrics import Metric
from gpuprof_nb._model.run import Run
from gpuprof_nb._model.workers import Worker, attributed, unused
from gpuprof_nb._processes.worker_decoder import Common, WorkerDecoder
from gpuprof_nb._store.cluster import ClusterSnapshot
from gpuprof_nb._store.codec import Part

# The facts that are dicts, and those that are sets. The whole has the union of each.
_DICTS = ("device_names", "counter_devices", "clock_uncertainty_ns", "why_absent", "metric_groups")
_SETS = ("host_devices", "unordered_queues", "empty_reasons", "missing")


class Merge:
    """For one thread at a time."""

    def __init__(self) -> None:
        self._common = Common()
        self.store = self._common.store
        self._processes: list[WorkerDecoder] = []
        self._facts: dict[str, Any] | None = None  # None when they must be worked out again

    def add(self, name: str, host: str | None, threads: int | None, prefix: str) -> WorkerDecoder:
        """`prefix` goes before the labels of its devices."""
        name = unused(name, [process.worker.name for process in self._processes])
        worker = Worker(name, host, threads, 0, 0, None, 0, False)
        self._processes.append(WorkerDecoder(self._common, len(self._processes), worker, prefix))
        self._facts = None
        return self._processes[-1]

    def rename(self, process: WorkerDecoder, name: str) -> None:
        others = [other.worker.name for other in self._processes if other is not process]
        process.worker, self._facts = process.worker._replace(name=unused(name, others)), None

    def take(
        self,
        process: WorkerDecoder,
        batch: tuple[dict[str, Any], list[Part]],
        shift_ns: int,
        uncertainty_ns: int | None,
    ) -> None:
        """`shift_ns` is when its session began, on the clock of the whole."""
        if process.take(*batch, shift_ns, uncertainty_ns) or process.worker.is_over:
            self._facts = None

    def end(self, process: WorkerDecoder) -> None:
        process.worker = process.worker._replace(is_over=True)
        self._common.departures += 1
        self._facts = None

    def snapshot(self, notes: list[str], missing: list[str]) -> ClusterSnapshot:
        """With what the transport has to say of its processes."""
        facts, workers = self._joined_facts(), [process.worker for process in self._processes]
        living = [process for process in self._processes if not process.worker.is_over]
        ends = [process.worker.end_ns for process in living] or [max(one.end_ns for one in workers)]
        self.store.reach(self.store.origin_ns + min(ends))
        own = self.store.snapshot()
        empty_reasons = [] if own.tables["commands"].size else facts["empty_reasons"]
        fields = {
            **{key: facts[key] for key in ("device_names", "counter_devices", "clock_uncertainty_ns")},
            **{key: set(facts[key]) for key in ("host_devices", "unordered_queues")},
            "host_period_ns": facts["host_period_ns"],
            "polled": list(self._common.polled.values()),
            "unfinished": [item for process in living for item in process.unfinished],
            "dropped": {what: count + facts["dropped"][what] for what, count in own.dropped.items()},
            "notes": [*own.notes, *notes, *facts["notes"], *empty_reasons],
            "missing": list(dict.fromkeys([*own.missing, *missing, *facts["missing"]])),
        }
        return ClusterSnapshot(**vars(own) | fields, workers=workers)

    def run(self, whole: Run) -> Run:
        """`whole`, with the metrics and devices of all processes."""
        facts = self._joined_facts()
        about = {key: value for key, value in whole.about.items() if key != "counter_devices"}
        about |= {key: facts[key] for key in ("counter_devices", "metric_groups") if facts[key]}
        about |= {"roofline": dict(self._common.ceilings)} if self._common.ceilings else {}
        return replace(whole, about=about, metrics=facts["metrics"], why_absent=facts["why_absent"])

    def _joined_facts(self) -> dict[str, Any]:
        if self._facts is None:
            states = [process.state for process in self._processes]
            facts: dict[str, Any] = {
                key: {name: value for state in states for name, value in state.get(key, {}).items()}
                for key in _DICTS
            }
            facts |= {key: [*{one: None for state in states for one in state.get(key, ())}] for key in _SETS}
            periods = (state.get("host_period_ns") for state in states)
            facts["host_period_ns"] = max(filter(None, periods), default=None)
            metrics = {one[0]: one for state in states for one in state.get("metrics", ())}
            facts["metrics"] = [Metric(*one) for one in metrics.values()]
            facts["dropped"] = dropped = Counter[str]()
            for process in self._processes:
                dropped.update(process.state.get("dropped", {}))
                dropped.update(process.behind if process.worker.is_over else {})
            facts["notes"] = attributed([(p.worker.name, p.state.get("notes", ())) for p in self._processes])
            self._facts = facts
        return self._facts
