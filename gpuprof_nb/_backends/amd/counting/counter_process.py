"""In the sampler: the worker process, whose rows go to every session that listens."""

import io
import json
import signal
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Any

from gpuprof_nb._backends.amd.counting.worker import PARTING_S, Plan
from gpuprof_nb._capture.subprocesses import PipedHelper

Row = tuple[int, list[float]]
_PROGRAM = "from gpuprof_nb._backends.amd.counting.worker import main; main()"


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
        self._process = PipedHelper(_PROGRAM, environment, grace_s=PARTING_S)
        self.printed = self._process.printed
        with suppress(OSError):  # the reader finds out that it has died
            self._process.input.write(json.dumps(request).encode() + b"\n")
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
        self._process.input.close()
        self._process.kill()  # it waits, so that the cards are free for the next profiler
        self._reader.join(PARTING_S)
        self._process.close()

    def _read(self) -> None:
        with io.BufferedReader(self._process.output) as lines:
            for line in lines:
                if line.endswith(b"\n"):
                    self._take(json.loads(line))
        status = self._process.wait()
        how = signal.strsignal(-status) if status and status < 0 else f"exit code {status}"
        said = [line for line in self.printed().splitlines() if line.strip() and line[0] not in " *"]
        self.end = ": ".join([str(how), *said[-1:]])[:300]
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
