"""Having a device measured by another process, which no tracer watches and whose crash harms nothing."""

import json
import subprocess
from contextlib import suppress

from gpuprof_nb._backends.protocols import UnavailableError
from gpuprof_nb._capture.subprocesses import python_running
from gpuprof_nb._model.ceilings import Ceilings, read_ceilings

_PROGRAM = "from gpuprof_nb._backends.opencl.ceilings import main; main()"
_TIMEOUT_S = 120


def measure(address: str) -> Ceilings:
    try:
        done = subprocess.run(
            python_running(_PROGRAM),
            input=json.dumps(address),
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        raise UnavailableError(f"measuring them did not end within {_TIMEOUT_S} s.") from None
    except OSError as error:
        raise UnavailableError(f"the measuring process did not start ({error}).") from None
    for line in reversed(done.stdout.splitlines()):  # drivers print too
        with suppress(ValueError):
            answer = json.loads(line)
            if isinstance(answer, str):
                raise UnavailableError(answer[:300])
            if ceilings := read_ceilings(answer):
                return ceilings
    last_words = ": ".join([f"exit code {done.returncode}", *done.stderr.strip().splitlines()[-1:]])
    raise UnavailableError(f"the measuring process failed ({last_words[:300]}).")
