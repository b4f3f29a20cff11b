"""Known work for PyTorch on a GPU."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from gpuprof_nb._backends.known_work import KnownWork, Truth

_LAUNCHES, _ITEMS = 20, 2**22


@contextmanager
def known_work(device: str) -> Iterator[KnownWork]:
    on_host = sys.modules["torch"].ones(_ITEMS)
    on_device = on_host.to(device.replace("hip", "cuda"))

    def run() -> Truth:
        on_device.copy_(on_host)
        for _ in range(_LAUNCHES):
            on_device.add_(1)
        on_host.copy_(on_device)
        return Truth(kernels=_LAUNCHES, copied_bytes=2 * on_host.nbytes)

    yield run
