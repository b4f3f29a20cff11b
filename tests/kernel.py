"""A real IPython kernel, with no browser. The benchmarks use it too."""

import os
import re
from contextlib import contextmanager
from dataclasses import dataclass

from jupyter_client.manager import KernelManager


@dataclass
class Reply:
    content: dict
    messages: list

    def of_type(self, *types):
        return [message["content"] for message in self.messages if message["msg_type"] in types]

    @property
    def ok(self):
        return self.content["status"] == "ok"

    @property
    def printed(self):
        return "".join(stream["text"] for stream in self.of_type("stream"))

    @property
    def value(self):
        return next((result["data"]["text/plain"] for result in self.of_type("execute_result")), None)

    @property
    def tracebacks(self):
        return [
            re.sub(r"\x1b\[[\d;]*m", "", "\n".join(error["traceback"])) for error in self.of_type("error")
        ]

    @property
    def displays(self):
        return [shown["data"] for shown in self.of_type("display_data", "update_display_data")]

    def raise_on_error(self):
        if not self.ok:
            raise RuntimeError("\n".join([self.printed, *self.tracebacks]))
        return self


class Kernel:
    def __init__(self, manager, client):
        self.manager, self._client = manager, client

    def run(self, source, on_message=None, **options):
        messages = []

        def keep(message):
            messages.append(message)
            if on_message is not None:
                on_message(message)

        options.setdefault("stop_on_error", False)
        reply = self._client.execute_interactive(source, output_hook=keep, timeout=120, **options)
        return Reply(reply["content"], messages)

    def value(self, expression):
        return self.run(expression).raise_on_error().value


@contextmanager
def running_kernel(folder, environment=os.environ):
    manager = KernelManager(transport="ipc", ip=str(folder / "socket"))
    manager.start_kernel(cwd=folder, env={**environment, "IPYTHONDIR": str(folder / ".ipython")})
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(60)
        yield Kernel(manager, client)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
