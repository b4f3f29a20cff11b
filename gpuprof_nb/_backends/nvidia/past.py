"""What CUPTI has been through in this process, which decides what is safe to ask of it."""

import gc
import os
import sys
from dataclasses import dataclass
from typing import Any

from gpuprof_nb._backends.nvidia.cupti import CUDA_12_6
from gpuprof_nb._backends.nvidia.libraries import DRIVER, device_uuids, loaded

KEEP = "GPUPROF_KEEP_CUPTI"


@dataclass
class Past:
    subscriptions: int = 0
    has_graphs: bool = False
    has_unified_memory: bool = False
    has_other_profiler: bool = False
    has_our_clock: bool = False
    held: tuple[int, Any] | None = None  # the process that subscribed, and its handle
    forked_with_cuda: bool = False  # a fork of a process that has initialised CUDA cannot use it

    def see_other_profiler(self) -> None:
        """It may set a clock of its own."""
        self.has_other_profiler, self.has_our_clock = True, False

    def why_not_finalise(self, version: int) -> str | None:
        """A crash would cost the notebook all its state."""
        reasons = {
            f"{KEEP} is set": os.environ.get(KEEP, "").strip().lower() not in ("", "0", "false", "no"),
            "before CUDA 12.6 it cannot be detached safely": version < CUDA_12_6,
            "it cannot be detached safely once CUDA graphs have been used": self.has_graphs,
            "another profiler has used it": self.has_other_profiler,
        }
        return next((reason for reason, holds in reasons.items() if holds), None)


PAST = Past()
_had_cuda = False


def _before_fork() -> None:
    global _had_cuda
    _had_cuda = (
        PAST.held is not None and (driver := loaded(DRIVER)) is not None and bool(device_uuids(driver))
    )


def _in_fork() -> None:
    PAST.forked_with_cuda |= _had_cuda


if sys.platform != "win32":
    os.register_at_fork(before=_before_fork, after_in_child=_in_fork)


def torch_profilers() -> list[Any]:
    """Those that have reached CUPTI. They need not subscribe, and no flag tells of one that warms up."""
    kind = getattr(sys.modules.get("torch.autograd.profiler"), "profile", None)
    if not isinstance(kind, type):
        return []
    states = (vars(one) for one in gc.get_referrers(kind) if type(one) is kind)
    return [state for state in states if state.get("entered") and state.get("use_device") == "cuda"]
