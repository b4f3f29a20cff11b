"""On a worker: the ordinary session, and the posting of its batches."""

import asyncio
import os
import platform
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import psutil

from gpuprof_nb._backends import host
from gpuprof_nb._backends.machine import machine
from gpuprof_nb._backends.protocols import cause
from gpuprof_nb._capture import callsite
from gpuprof_nb._model.migrations import FORMAT_VERSION
from gpuprof_nb._processes.batches import Batcher, TaskKeys
from gpuprof_nb._processes.dask import tasks
from gpuprof_nb._processes.sources import ModuleTexts
from gpuprof_nb._sampler.process import shut_down
from gpuprof_nb._session.children import agent as children
from gpuprof_nb._session.choosing import choose
from gpuprof_nb._session.pipeline import shared_pipeline
from gpuprof_nb._session.running import Running
from gpuprof_nb._store.spill import memory_budget

T = TypeVar("T")
_CLOCK_ROUNDS = 4
# A worker that is closing must not wait long for a notebook that is stalled.
_CLOSING_S = 3.0
_FORGET_S = 10.0


def _descends_from(notebook: dict[str, Any]) -> bool:
    with suppress(psutil.Error):
        return machine() == notebook["machine"] and any(
            parent.pid == notebook["pid"] and abs(parent.create_time() - notebook["created"]) < 2
            for parent in psutil.Process().parents()
        )
    return False


class Agent:
    def __init__(
        self, worker: Any, session: str, settings: dict[str, Any], post: Callable[..., Awaitable[Any]]
    ) -> None:
        if settings["version"] != FORMAT_VERSION:
            raise RuntimeError("its gpuprof_nb is of another release than the notebook's")
        self._worker, self._settings, self._post = worker, settings, post
        self._session = session
        shared = TaskKeys.of_recordings.get((os.getpid(), session))
        self._is_guest = shared is not None
        self._task_keys = shared or TaskKeys(session)
        self._texts = ModuleTexts()
        self._stopping = asyncio.Event()
        self._running: Running | None = None
        self._answer: dict[str, Any] | None = None
        self._heard_ns = 0
        self._unclaimed: dict[str, str] = {}  # the identities of the GPUs that others poll, by label
        # Off the event loop; and always the same thread, as an external profiler needs.
        self._thread = ThreadPoolExecutor(1, "gpuprof-agent")

    async def start(self) -> None:
        try:
            callsite.pickled_for.add(self)
            if not self._is_guest:
                await self._open()
            tasks.watch(self._worker, self._task_keys)
            state = self._worker.state
            running = len(state.all_running_tasks)
            self._unseen = {"running": running, "has_worked": bool(running or state.executed_count)}
        except BaseException:
            await self._clean_up()
            raise
        self._posting = asyncio.ensure_future(self._run())

    async def stop(self) -> None:
        self._stopping.set()
        is_closing = self._worker.status.name.startswith("clos")
        with suppress(TimeoutError):
            await asyncio.wait_for(self._posting, _CLOSING_S if is_closing else None)

    async def _aside(self, action: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, action)

    async def _open(self) -> None:
        running = await self._aside(self._choose)
        self._unclaimed = await self._aside(running.visible_gpus)
        if self._unclaimed:
            self._newly_granted(await self._post(claims=[*self._unclaimed.values()], only_claims=True))
        self._running, running.left_out = running, list(self._unclaimed)
        await self._aside(running.start)

    def _newly_granted(self, answer: dict[str, Any] | None) -> list[str]:
        labels = [label for label, gpu in self._unclaimed.items() if answer and gpu in answer["granted"]]
        for label in labels:
            del self._unclaimed[label]
        return labels

    def _choose(self) -> Running:
        children.leave(self._settings["children"])
        memory_budget()  # a bad one becomes a note
        metrics, backends = choose(self._settings["metrics"], self._settings["backends"])
        if _descends_from(self._settings["notebook"]):  # whose own CPU and memory include this process's
            backends = [backend for backend in backends if backend is not host.BACKEND]
            metrics = [metric for metric in metrics if metric not in host.BACKEND.metrics]
        return Running(self._settings["interval_ns"], metrics, backends)

    def _close(self) -> None:
        running, self._running = self._running, None
        if running is not None:
            running.release()
            if shared_pipeline().running is None:
                shut_down()  # the notebook keeps its sampler warm, but nothing is to stay on a worker

    async def _clean_up(self) -> None:
        tasks.unwatch(self._worker, self._task_keys)
        callsite.pickled_for.discard(self)
        try:
            await self._aside(self._close)
        finally:
            self._thread.shutdown(wait=False)

    async def _run(self) -> None:
        try:
            if (running := self._running) is not None:
                await self._report(running)
            elif await self._post(is_guest=True):
                await self._stopping.wait()
        except ConnectionError:
            # The notebook is gone. The scheduler's removal of the plugin may have overtaken its arrival.
            asyncio.get_running_loop().call_later(_FORGET_S, self._worker.plugins.pop, self._session, None)
        except Exception as error:
            await self._post(problem=ascii(cause(error))[1:-1], is_absent=False)
        finally:
            await self._clean_up()

    async def _report(self, running: Running) -> None:
        hello = {
            "host": platform.node(),
            "machine": machine(),
            "threads": self._worker.state.nthreads,
            "origin_ns": running.store.origin_ns,
            **self._unseen,
        }
        await self._send(hello=hello)
        for _ in range(_CLOCK_ROUNDS):
            await self._send()
        batcher = Batcher(self._task_keys)
        while not self._stopping.is_set():
            assert self._answer is not None
            due = time.monotonic() + self._answer["period_s"]
            await self._send_news(running, batcher)
            if labels := self._newly_granted(self._answer):
                await self._aside(partial(running.take_over, labels))
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), max(0, due - time.monotonic()))
        tasks.unwatch(self._worker, self._task_keys)
        is_closing = self._worker.status.name.startswith("clos")
        await self._aside(lambda: running.drain(_CLOSING_S / 3 if is_closing else self._settings["drain_s"]))
        await self._aside(self._close)
        await self._send_news(running, batcher, is_last=True)

    async def _send_news(self, running: Running, batcher: Batcher, is_last: bool = False) -> None:
        def news() -> Iterator[dict[str, Any]]:
            assert self._answer is not None
            snapshot, run, empty_reasons = running.news()
            batches = batcher.batches(snapshot, run, empty_reasons, self._answer["most_rows"])
            message = {"batch": next(batches), "texts": self._texts.news(snapshot.sites, is_last)}
            for following in batches:
                yield message | {"has_more": True}
                message = {"batch": following}
            yield message | {"has_more": False, "is_last": is_last}

        messages, has_more = news(), True
        while has_more:
            await self._send(**(message := await self._aside(messages.__next__)))
            has_more = message["has_more"]

    async def _send(self, **message: Any) -> None:
        """Each message carries two readings of this clock, which the notebook brackets with its own."""
        if self._answer is not None:
            message["clock"] = (self._answer["asked_ns"], self._heard_ns, time.perf_counter_ns())
        claims = [] if self._stopping.is_set() else [*self._unclaimed.values()]
        self._answer = await self._post(claims=claims, **message)
        self._heard_ns = time.perf_counter_ns()
        if self._answer is None:
            raise ConnectionError
