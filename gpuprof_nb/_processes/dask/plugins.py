"""The two plugins that carry batches from the workers to the notebook, over Dask's own connections.

They travel by value and import nothing of ours at the top, so that a scheduler or a worker without this
package can still load them. A worker posts a message to the scheduler, and gets its answer only once the
notebook has collected it. So the scheduler holds one message for each worker at most.

A GPU's counters have one owner at a time. So a worker claims the GPUs that it sees before it opens them, and
the scheduler grants each to one process. The others claim it again with each message.
"""

import asyncio
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module
from typing import Any

from distributed import SchedulerPlugin, WorkerPlugin

_CLEAN_UP_S = 2.0


class Recorder(WorkerPlugin):
    def __init__(self, name: str, settings: dict[str, Any]) -> None:
        self.name = name
        self._settings = settings

    async def setup(self, worker: Any) -> None:
        self._starting = asyncio.ensure_future(self._start(worker))
        await asyncio.shield(self._starting)

    async def teardown(self, worker: Any) -> None:
        if (agent := await self._starting) is not None:
            await agent.stop()

    async def _start(self, worker: Any) -> Any:
        async def post(claims: Sequence[str] = (), **message: Any) -> Any:
            """The notebook's answer, or None if it is gone."""
            with suppress(Exception):
                ask = getattr(worker.scheduler, f"{self.name}-post")
                named = {"id": worker.id, "name": str(worker.name), **message}
                return await ask(message=named, address=worker.address, claims=claims)
            return None

        try:
            with ThreadPoolExecutor(1) as thread:  # the loop's own would keep a thread for good
                module = await asyncio.wrap_future(thread.submit(import_module, "gpuprof_nb._session.agent"))
            agent = module.Agent(worker, self.name, self._settings, post)
            await agent.start()
        except Exception as error:
            is_absent = isinstance(error, ModuleNotFoundError) and error.name == "gpuprof_nb"
            problem = ascii(f"{type(error).__name__}: {error}")[1:-1]
            self._telling = asyncio.ensure_future(post(problem=problem, is_absent=is_absent))
            return None
        return agent


class Relay(SchedulerPlugin):
    """It installs the recorder, and takes that and itself away when the notebook stops or is gone."""

    def __init__(self, name: str, client: str, recorder: bytes, clients_gpus: list[str]) -> None:
        self.name = name
        self._client = client
        self._recorder = recorder
        self._owners = dict.fromkeys(clients_gpus, client)  # by a GPU's identity

    async def start(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._held: list[tuple[dict[str, Any], int, asyncio.Future[Any]]] = []
        self._have_workers_changed, self._is_closed = True, False
        self._handlers = {f"{self.name}-post": self._post, f"{self.name}-collect": self._collect}
        scheduler.handlers.update(self._handlers)
        # In the background, since a worker whose task holds the GIL answers late.
        adding = scheduler.register_worker_plugin(None, self._recorder, self.name, idempotent=False)
        self._changes = [asyncio.ensure_future(adding)]

    def add_worker(self, scheduler: Any, worker: str) -> None:
        self._have_workers_changed = True

    def remove_worker(self, scheduler: Any, worker: str, **_: Any) -> None:
        self._have_workers_changed = True
        self._free_gpus(worker)

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client == self._client:
            self._close()

    async def before_close(self) -> None:
        self._is_closed = True
        self._answer(None)

    async def _post(self, message: dict[str, Any], address: str = "", claims: Sequence[str] = ()) -> Any:
        if self._is_closed:
            return None
        if message.get("is_last") or "problem" in message:
            self._free_gpus(address)
        if address not in self._scheduler.workers:  # it has gone, and would keep them for good
            claims = ()
        granted = {"granted": [gpu for gpu in claims if self._owners.setdefault(gpu, address) == address]}
        if message.get("only_claims"):
            return granted
        answer = asyncio.get_running_loop().create_future()
        self._held.append((message, time.perf_counter_ns(), answer))
        return (told := await answer) and told | granted

    def _free_gpus(self, address: str) -> None:
        self._owners = {gpu: owner for gpu, owner in self._owners.items() if owner != address}

    async def _collect(self, answer: dict[str, Any], stage: str) -> dict[str, Any]:
        if stage == "closing":
            await asyncio.wait([self._close()], timeout=_CLEAN_UP_S)
            return {}
        if stage == "stopping":
            self._stop()
        now_ns, workers = time.perf_counter_ns(), None
        messages = [(message, now_ns - since_ns) for message, since_ns, _ in self._held]
        self._answer(answer)
        if self._have_workers_changed:
            self._have_workers_changed = False
            workers = {one.server_id: str(one.name) for one in self._scheduler.workers.values()}
        return {"messages": messages, "workers": workers}

    def _answer(self, answer: dict[str, Any] | None) -> None:
        held, self._held = self._held, []
        for *_, waiting in held:
            if not waiting.done():
                waiting.set_result(answer)

    def _stop(self) -> None:
        if len(self._changes) == 1:
            removing = self._scheduler.unregister_worker_plugin(None, self.name)
            self._changes.append(asyncio.ensure_future(removing))

    def _close(self) -> "asyncio.Future[None]":
        self._is_closed = True
        self._answer(None)
        self._stop()
        self._leaving = asyncio.ensure_future(self._leave())
        return self._leaving

    async def _leave(self) -> None:
        await asyncio.gather(*self._changes, return_exceptions=True)  # a worker may have died meanwhile
        for operation in self._handlers:
            self._scheduler.handlers.pop(operation, None)
        with suppress(ValueError):
            self._scheduler.remove_plugin(self.name)
