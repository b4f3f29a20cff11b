"""A real scheduler, to whose relay one worker's recorded batches are posted under many names."""

import asyncio
import logging
import pickle
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from distributed import Scheduler

from gpuprof_nb._store.codec import decode, encode


def _as_of_another(batch: bytes, number: int) -> bytes:
    """With a device of its own."""
    facts, tables = decode(batch)
    devices = {label: (f"{label} of {number}", None) for label in facts.get("devices", ())}
    return encode(facts | {"devices": devices}, tables) if devices else batch


async def _worker(
    number: int, batches: list[bytes], post: Callable[..., Awaitable[Any]], goes_on: Callable[[], bool]
) -> None:
    answer, heard_ns = None, 0

    async def send(**message: Any) -> None:
        nonlocal answer, heard_ns
        clock = {"clock": (answer["asked_ns"], heard_ns, time.perf_counter_ns())} if answer else {}
        answer = await post(message={"id": str(number), "name": str(number), **clock, **message})
        heard_ns = time.perf_counter_ns()

    origin_ns = time.perf_counter_ns()
    await send(hello={"host": f"node{number}", "machine": str(number), "threads": 1, "origin_ns": origin_ns})
    for batch in batches:
        due_ns = origin_ns + decode(batch)[0].get("as_of_ns", 0)
        await asyncio.sleep(max(0, due_ns - time.perf_counter_ns()) / 1e9)
        await send(batch=_as_of_another(batch, number), has_more=False, is_last=(is_last := not goes_on()))
        if is_last:
            return


async def _serve(batches: list[bytes], count: int) -> None:
    async with Scheduler(host="127.0.0.1", port=0, dashboard_address="127.0.0.1:0") as scheduler:
        print(scheduler.address, flush=True)

        def sessions() -> list[str]:
            return [name for name in scheduler.worker_plugins if name.startswith("gpuprof")]

        while not sessions():
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.5)
        post, workers = scheduler.handlers[f"{sessions()[0]}-post"], []
        for number in range(count):  # spread over a second, as real ones would be
            workers.append(asyncio.create_task(_worker(number, batches, post, lambda: bool(sessions()))))
            await asyncio.sleep(0.7 / count)
        await scheduler.finished()


def main() -> None:
    logging.disable(logging.INFO)
    asyncio.run(_serve(pickle.loads(Path(sys.argv[1]).read_bytes()), int(sys.argv[2])))
