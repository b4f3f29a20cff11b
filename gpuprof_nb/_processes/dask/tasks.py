"""On a worker: a region around each task, on the thread that runs it.

A plugin hears of a task only on the event loop. So `Worker.execute` is wrapped, to name the region in the
context that Dask copies for the task, and so is each thread pool's `submit`, to time it on its own thread.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import wraps
from time import perf_counter_ns
from typing import Any
from weakref import WeakKeyDictionary

from dask.utils import key_split

from gpuprof_nb._capture.points.task_region import TaskRegion
from gpuprof_nb._processes.batches import TaskKeys

_NOT_FOR_TASKS = ("offload", "actor")
_unclaimed: ContextVar[list[TaskRegion]] = ContextVar("gpuprof_task")
_hooks: "WeakKeyDictionary[Any, _Hooks]" = WeakKeyDictionary()


def watch(worker: Any, keys: TaskKeys) -> None:
    """Sessions share the hooks, so that a task has one region however many there are."""
    if worker not in _hooks:
        _hooks[worker] = _Hooks(worker)
    _hooks[worker].listeners.append(keys)


def unwatch(worker: Any, keys: TaskKeys) -> None:
    if (hooks := _hooks.get(worker)) is not None and keys in hooks.listeners:
        hooks.listeners.remove(keys)
        if not hooks.listeners:
            _hooks.pop(worker).remove()


class _Hooks:
    def __init__(self, worker: Any) -> None:
        self.listeners: list[TaskKeys] = []
        self._tasks = worker.state.tasks
        self._replaced: list[tuple[Any, str, Any, Any]] = []
        pools = {id(pool): pool for name, pool in worker.executors.items() if name not in _NOT_FOR_TASKS}
        for pool in pools.values():
            if "ThreadPoolExecutor" in str(type(pool)):  # as Dask itself tells them
                self._replace(pool, "submit", _timing)
        self._replace(worker, "execute", self._naming)

    def _replace(self, owner: Any, name: str, wrap: Callable[[Any], Any]) -> None:
        wrapper = wrap(getattr(owner, name))
        self._replaced.append((owner, name, vars(owner).get(name), wrapper))
        setattr(owner, name, wrapper)

    def remove(self) -> None:
        for owner, name, before, wrapper in self._replaced:
            if vars(owner).get(name) is wrapper:
                delattr(owner, name) if before is None else setattr(owner, name, before)

    def _naming(self, execute: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
        @wraps(execute)
        async def naming(key: Any, **options: Any) -> Any:
            unclaimed: list[TaskRegion] = []
            began_ns = perf_counter_ns()
            with suppress(Exception):  # an error here would close the worker
                for keys in self.listeners:
                    unclaimed = unclaimed or [TaskRegion(key_split(key))]
                    keys.add(unclaimed[0].id, key, [one.key for one in self._tasks[key].dependencies])
            _unclaimed.set(unclaimed)
            try:
                return await execute(key, **options)
            finally:
                for region in unclaimed:  # it was a coroutine, or ran in another process
                    region.arrive(began_ns)
                    region.depart()
                unclaimed.clear()

        return naming


def _timing(submit: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(submit)
    def timing(function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        if unclaimed := _unclaimed.get(None):
            return submit(_run, unclaimed.pop(), function, *arguments, **options)
        return submit(function, *arguments, **options)

    return timing


def _run(region: TaskRegion, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    region.arrive(perf_counter_ns())
    try:
        return function(*arguments, **options)
    finally:
        region.depart()
