"""In the notebook: the thread that collects the workers' messages through the user's client."""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from gpuprof_nb._backends.protocols import cause
from gpuprof_nb._capture import interrupts
from gpuprof_nb._processes.aggregator import Aggregator

_COLLECT_PERIOD_S, _HURRIED_PERIOD_S = 0.1, 0.005
# A worker posts this often, or less often in a large cluster, so that the notebook's load has a limit.
_POST_PERIOD_S, _MOST_POSTS_A_SECOND = 0.25, 256
# Of one batch; and of all that the scheduler holds at once, unless that makes batches tiny.
_MOST_ROWS, _MOST_ROWS_HELD, _FEWEST_ROWS = 65_536, 1_000_000, 4096
_CLOSING_S = 3.0


def quota(workers: int) -> dict[str, Any]:
    """What the notebook asks of each of so many workers."""
    most_rows = min(_MOST_ROWS, max(_FEWEST_ROWS, _MOST_ROWS_HELD // max(1, workers)))
    return {"period_s": max(_POST_PERIOD_S, workers / _MOST_POSTS_A_SECOND), "most_rows": most_rows}


class Receiver:
    def __init__(self, client: Any, name: str, settings: dict[str, Any], aggregator: Aggregator) -> None:
        self._client, self._name, self._settings, self._aggregator = client, name, settings, aggregator
        self._thread = threading.Thread(target=self._run, name="gpuprof-cluster", daemon=True)
        self._wake = threading.Event()
        self._stage = "starting"  # then recording, stopping and closing
        self._closing_since: float | None = None
        self._knows_workers = False
        self._last_news = time.monotonic()
        self.cpu_ns = 0

    def open(self, patience_s: float) -> None:
        """Returns once all workers record, or none has answered for that long. The rest join later."""
        self._thread.start()
        self._await(
            lambda: self._knows_workers and not self._aggregator.count()[0], patience_s, starts_only=True
        )
        self._stage = "recording"

    def stop(self) -> None:
        self._stage, self._last_news = "stopping", time.monotonic()
        self._wake.set()

    def close(self, patience_s: float) -> None:
        """Waits for the workers' last batches, for as long as any keep coming."""
        try:
            if self._stage == "stopping":
                self._last_news = time.monotonic()
                self._await(lambda: not self._aggregator.count()[1], patience_s)
        finally:
            self._stage, self._closing_since = "closing", time.monotonic()
            self._wake.set()
            if self._thread.is_alive():
                self._thread.join()
            self._aggregator.give_up()

    def _await(self, is_reached: Callable[[], bool], patience_s: float, starts_only: bool = False) -> None:
        began, waiting, last_start = time.monotonic(), -1, time.monotonic()
        while self._thread.is_alive() and not is_reached():
            now = time.monotonic()
            if waiting != (waiting := self._aggregator.count()[0]):
                last_start = now
            is_let_out = interrupts.pending() and now - began > 0.5
            if is_let_out or now - (last_start if starts_only else self._last_news) > patience_s:
                return
            time.sleep(_HURRIED_PERIOD_S)

    def _run(self) -> None:
        try:
            self._install()
            while self._stage != "closing":
                is_hurried = self._collect() or self._stage != "recording"
                self._wake.wait(_HURRIED_PERIOD_S if is_hurried else _COLLECT_PERIOD_S)
                self._wake.clear()
        except Exception as error:
            self._aggregator.lose_connection(
                f"The connection to the cluster ended ({cause(error)}). What the workers had sent is kept."
            )
        with suppress(Exception):  # if the client is gone, the scheduler cleans up by itself
            self._closing_since = time.monotonic()
            self._ask("closing")
        self.cpu_ns = time.thread_time_ns()

    def _install(self) -> None:
        import cloudpickle

        from gpuprof_nb._processes.dask import plugins

        cloudpickle.register_pickle_by_value(plugins)
        recorder = cloudpickle.dumps(plugins.Recorder(self._name, self._settings))
        gpus = self._settings["notebooks_gpus"]
        relay = cloudpickle.dumps(plugins.Relay(self._name, self._client.id, recorder, gpus))
        # What `register_plugin` sends. That would block with no way out, were the scheduler stalled.
        self._call(
            "register_scheduler_plugin", lambda: {"plugin": relay, "name": self._name, "idempotent": False}
        )

    def _collect(self) -> bool:
        """True if a worker is waiting to say more."""
        reply, answered_ns = self._ask(self._stage)
        if reply is None:
            raise ConnectionError("the scheduler has dropped the profiler's plugin")
        for message, held_ns in reply["messages"]:
            self._aggregator.take_message(message, answered_ns - held_ns)
            self._last_news = time.monotonic()
        if reply["workers"] is not None:
            self._aggregator.take_workers(reply["workers"], answered_ns)
            self._knows_workers = True
        return any(message.get("has_more", True) for message, _ in reply["messages"])

    def _ask(self, stage: str) -> tuple[Any, int]:
        wanted = quota(self._aggregator.count()[1])
        return self._call(
            f"{self._name}-collect",
            lambda: {"stage": stage, "answer": wanted | {"asked_ns": time.perf_counter_ns()}},
        )

    def _call(self, operation: str, arguments: Callable[[], dict[str, Any]]) -> tuple[Any, int]:
        """The scheduler's reply, and when it came. The clock is read on the client's own loop."""
        client = self._client

        async def call() -> tuple[Any, int]:
            return await getattr(client.scheduler, operation)(**arguments()), time.perf_counter_ns()

        def check() -> None:
            if client.status != "running":
                raise ConnectionError(f"its client is {client.status}")
            if self._closing_since is not None and time.monotonic() - self._closing_since > _CLOSING_S:
                raise TimeoutError("the scheduler did not answer")

        check()
        reply = asyncio.run_coroutine_threadsafe(call(), client.loop.asyncio_loop)
        while True:
            try:
                return reply.result(_COLLECT_PERIOD_S)
            except TimeoutError:
                if reply.done():
                    return reply.result()
                check()
