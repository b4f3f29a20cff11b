"""Which machine, device and rank this is, in a form that other processes can compare with their own."""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from gpuprof_nb._backends import device_keys

THIS_PROCESS = os.urandom(16).hex()  # a forked child keeps it, as it keeps the devices' labels
# Of torchrun, Open MPI, MPICH and Intel MPI, PMIx, and Slurm's srun.
# Each with the variable that holds the number of ranks.
_RANK_VARIABLES = {
    "RANK": "WORLD_SIZE",
    "OMPI_COMM_WORLD_RANK": "OMPI_COMM_WORLD_SIZE",
    "PMI_RANK": "PMI_SIZE",
    "PMIX_RANK": "SLURM_STEP_NUM_TASKS",
    "SLURM_PROCID": "SLURM_STEP_NUM_TASKS",
}


@cache
def machine() -> str:
    return device_keys.digest()


def device_identity(label: str) -> str:
    """Equal in all processes that see the same device. A UUID holds across containers too."""
    with suppress(Exception):  # a back end that cannot tell has labels that are the machine's own
        address = device_keys.hardware_of(label).address
        if address.startswith("uuid:"):
            return hashlib.sha256(address.encode()).hexdigest()[:32]
        return device_keys.digest(address)
    return device_keys.digest(label)


def rank(variables: Mapping[str, str] = os.environ) -> dict[str, Any]:
    """For `about`: nothing, unless a launcher has numbered this process."""
    for variable, of_size in _RANK_VARIABLES.items():
        if (text := variables.get(variable, "")).isdecimal():
            size = variables.get(of_size, "")
            return {"rank": int(text[:9])} | ({"world_size": int(size[:9])} if size.isdecimal() else {})
    return {}
