"""Known work for the host's counters."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from gpuprof_nb._backends.host import CPU, MEMORY
from gpuprof_nb._backends.known_work import SETTLE_S, KnownWork, Truth

_BYTES, _CPU_S = 200_000_000, 0.5


@contextmanager
def known_work(_: str) -> Iterator[KnownWork]:
    def run() -> Truth:
        time.sleep(SETTLE_S)
        began_s = time.process_time()
        block = b"x" * _BYTES
        while time.process_time() < began_s + _CPU_S:
            pass
        time.sleep(SETTLE_S)
        return Truth(
            rises={MEMORY.name: len(block)}, integrals={CPU.name: 100 * (time.process_time() - began_s)}
        )

    yield run
