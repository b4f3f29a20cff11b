"""Having a device measured by another process, which no tracer watches and whose crash harms nothing."""

import json
from contextlib import suppress

from gpuprof_nb._backends.protocols import UnavailableError
from gpuprof_nb._capture import subprocesses
from gpuprof_nb._model.ceilings import Ceilings, read_ceilings

_PROGRAM = "from gpuprof_nb._backends.opencl.ceilings import main; main()"
_TIMEOUT_S = 120


def measure(address: str) -> Ceilings:
    try:
        done = subprocesses.run(_PROGRAM, _TIMEOUT_S, json.dumps(address))
    except TimeoutError:
        raise UnavailableError(f"measuring them did not end within {_TIMEOUT_S} s.") from None
    except OSError as error:
        raise UnavailableError(f"the measuring process did not start ({error}).") from None
    for line in reversed(done.output.splitlines()):  # drivers print too
        with suppress(ValueError):
            answer = json.loads(line)
            if isinstance(answer, str):
                raise UnavailableError(answer[:300])
            if ceilings := read_ceilings(answer):
                return ceilings
    raise UnavailableError(f"the measuring process failed ({done.last_words}).")
