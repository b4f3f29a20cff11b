"""The time for which CUPTI's own work held up the user's threads."""

import threading

import numpy as np

from gpuprof_nb._backends.nvidia.sites import Sites
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._store.batch import Batch, Catalog

# Flushing buffers, instrumenting, making resources, asking for a buffer, and starting on unified memory.
OF_CUPTI = (1 << 16, 2 << 16, 3 << 16, 7 << 16, 8 << 16)


def write_overheads(work: np.ndarray, sites: Sites, catalog: Catalog, batch: Batch) -> np.ndarray:
    """Gives back the other records. Ours and CUPTI's own threads make no CUDA calls, and delay nobody."""
    is_own = np.isin(work["overhead"], OF_CUPTI)
    if not is_own.any():
        return work
    users = {threading.main_thread().ident or 0, *sites.threads}
    # CUPTI gives half of a thread's id, or the system's once torch.profiler has asked for that.
    threads = {system: thread for system, thread in catalog.threads.copy().items() if thread in users}
    threads |= {thread & 0xFFFFFFFF: thread for thread in users}
    for thread, start_ns, end_ns in work[["thread", "start_ns", "end_ns"]][is_own].tolist():
        if thread in threads and end_ns != MISSING:
            batch.overheads.add(threads[thread], start_ns, end_ns)
    return np.asarray(work[~is_own])
