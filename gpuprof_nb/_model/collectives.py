"""Which commands are collectives: work that several ranks do together, such as an all-reduce."""

import re

COMMUNICATION = "communication"
_LIBRARY = re.compile(
    r"(?<![a-z])(nccl|rccl|msccl|oneccl|nvshmem|rocshmem|deep_ep::|vllm::cross_device_reduce)", re.IGNORECASE
)


def is_collective(name: str | None) -> bool:
    """
    >>> [is_collective(name) for name in ("ncclDevKernel_AllReduce_Sum_f32", "reduce", "syncclock")]
    [True, False, False]
    """
    return bool(name and _LIBRARY.search(name))
