"""Choosing the hardware counters that a chip can sample together. This needs no GPU."""

import ctypes
from collections.abc import Sequence
from typing import Any

from gpuprof_nb._backends.nvidia.cupti import Cupti, CuptiError
from gpuprof_nb._backends.nvidia.pm_calls import PM_SAMPLING, call


class Config:
    """CUPTI keeps pointers into `names` and `image` for as long as it samples."""

    def __init__(self, cupti: Cupti, chip: bytes, availability: Any, names: Sequence[str]) -> None:
        self._cupti = cupti
        self.names = (ctypes.c_char_p * len(names))(*(name.encode() for name in names))
        self.host: int = call(
            cupti,
            "cuptiProfilerHostInitialize",
            profilerType=PM_SAMPLING,
            pChipName=chip,
            pCounterAvailabilityImage=availability,
        ).pHostObject
        host = {"pHostObject": self.host}
        try:
            call(
                cupti,
                "cuptiProfilerHostConfigAddMetrics",
                **host,
                ppMetricNames=self.names,
                numMetrics=len(names),
            )
            size = call(cupti, "cuptiProfilerHostGetConfigImageSize", **host).configImageSize
            self.image = ctypes.create_string_buffer(size)
            image = {"configImageSize": size, "pConfigImage": self.image}
            call(cupti, "cuptiProfilerHostGetConfigImage", **host, **image)
            self.passes: int = call(cupti, "cuptiProfilerHostGetNumOfPasses", **image).numOfPasses
        except CuptiError:
            self.close()
            raise

    def close(self) -> None:
        call(self._cupti, "cuptiProfilerHostDeinitialize", pHostObject=self.host)


_refusals: dict[tuple[bytes, tuple[str, ...]], dict[str, str]] = {}


def refusals(cupti: Cupti, chip: bytes, availability: Any, names: Sequence[str]) -> dict[str, str]:
    """Why each of `names` must be left out, for the rest to fit in one pass."""

    def refusal(chosen: Sequence[str]) -> str | None:
        try:
            config = Config(cupti, chip, availability, chosen)
        except CuptiError as error:
            if error.function == "cuptiProfilerHostInitialize":
                raise
            return f"The {chip.decode()} chip cannot sample this counter."
        config.close()
        return (
            None if config.passes == 1 else "It does not fit in one pass with the others; ask for it alone."
        )

    key = chip, tuple(names)
    if key not in _refusals:
        refused: dict[str, str] = {}
        for count, name in enumerate(names if refusal(names) else (), 1):
            if reason := refusal([one for one in names[:count] if one not in refused]):
                refused[name] = reason
        _refusals[key] = refused
    return _refusals[key]
