"""In the sampler: the worker process, whose rows go to every session that listens."""

import json
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections import deque
from contextlib import suppress
from typing import IO, Any, cast

from gpuprof_nb._backends.amd.counting.worker import PARTING_S, Plan
from gpuprof_nb._capture.subprocesses import python_running

Row = tuple[int, list[float]]
_LOG_BYTES = 2**16


class CounterProcess:
    def __init__(self, request: dict[str, Any], environment: dict[str, str]) -> None:
        self.plans: dict[str, Plan] = {}
        self.period_ns = 0
        self.answered = threading.Event()  # with plans, or by ending
        self.heard_at = time.monotonic()
        self.failures: dict[str, str] = {}  # by card
        self.end: str | None = None  # how the process ended
        self._lock = threading.Lock()
        self._listeners: dict[object, tuple[str, deque[Row]]] = {}
        self._is_closed = False
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the process)
        self._process = subprocess.Popen(
            python_running("from gpuprof_nb._backends.amd.counting.worker import main; main()"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=environment,
        )
        self._input = cast(IO[bytes], self._process.stdin)
        with suppress(OSError):  # the reader finds out that it has died
            self._input.write(json.dumps(request).encode() + b"\n")
            self._input.flush()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def listen(self, listener: object, card: str = "") -> deque[Row] | None:
        """Where the card's rows will arrive, or None once the process is ending. Without a card, a hold."""
        with self._lock:
            if self._is_closed:
                return None
            return self._listeners.setdefault(listener, (card, deque()))[1]

    def leave(self, listener: object) -> None:
        """The last to leave ends the process."""
        with self._lock:
            if self._listeners.pop(listener, None) is None or self._listeners:
                return
            self._is_closed = True
        with suppress(OSError):
            self._input.close()
        self._reader.join(2 * PARTING_S)  # so that the cards are free for the next profiler
        self._process.kill()

    def printed(self) -> str:
        with self._lock:
            if self._log.closed:
                return ""
            size = os.fstat(self._log.fileno()).st_size
            # Not by seeking, since the process shares the file's position.
            tail = os.pread(self._log.fileno(), _LOG_BYTES, max(0, size - _LOG_BYTES))
        return tail.decode(errors="replace")

    def _read(self) -> None:
        with cast(IO[bytes], self._process.stdout) as lines:
            for line in lines:
                if line.endswith(b"\n"):
                    self._take(json.loads(line))
        status = self._process.wait()
        how = signal.strsignal(-status) if status < 0 else f"exit code {status}"
        said = [line for line in self.printed().splitlines() if line.strip() and line[0] not in " *"]
        self.end = ": ".join([str(how), *said[-1:]])[:300]
        with self._lock:
            self._log.close()
        self.answered.set()

    def _take(self, answer: dict[str, Any]) -> None:
        self.heard_at = time.monotonic()
        if "plans" in answer:
            self.period_ns = answer["period_ns"]
            self.plans = {card: Plan(*plan) for card, plan in answer["plans"].items()}
            self.answered.set()
        elif "failure" in answer:
            self.failures[answer["card"]] = answer["failure"]
        else:
            with self._lock:
                for card, rows in self._listeners.values():
                    if card == answer["card"]:
                        rows.append(answer["row"])
