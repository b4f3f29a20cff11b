"""A live GPU profiler for notebooks: `%load_ext gpuprof_nb`, then put `%%gpuprof` on a cell."""

import typing as _typing
from importlib import import_module as _import_module

from gpuprof_nb._session import registry as _registry

if _typing.TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from gpuprof_nb._api.benchmark import benchmark
    from gpuprof_nb._api.comparison import compare
    from gpuprof_nb._api.loading import load
    from gpuprof_nb._api.memory import memory
    from gpuprof_nb._api.profile import Profile
    from gpuprof_nb._api.session import Session, devices, last, metrics
    from gpuprof_nb._capture.points.calls import counter, progress, region
    from gpuprof_nb._frontends.dashboard import dashboard

__all__ = [
    "Profile",
    "Session",
    "benchmark",
    "compare",
    "counter",
    "dashboard",
    "devices",
    "last",
    "load",
    "memory",
    "metrics",
    "progress",
    "region",
]

# Loaded on first use: `%load_ext` and the sampler process must not pay for pandas.
_HOMES = {
    "Profile": "_api.profile",
    "Session": "_api.session",
    "devices": "_api.session",
    "last": "_api.session",
    "metrics": "_api.session",
    "load": "_api.loading",
    "benchmark": "_api.benchmark",
    "memory": "_api.memory",
    "compare": "_api.comparison",
    "dashboard": "_frontends.dashboard",
    **dict.fromkeys(("counter", "progress", "region"), "_capture.points.calls"),
}

_registry.prepare_all()


def __getattr__(name: str) -> _typing.Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(_import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def load_ipython_extension(shell: "InteractiveShell") -> None:
    from gpuprof_nb._frontends.magic import extension

    extension.load(shell)


def unload_ipython_extension(shell: "InteractiveShell") -> None:
    from gpuprof_nb._frontends.magic import extension

    extension.unload(shell)
