"""The system's Firefox, through Marionette, with the little of Playwright's interface that a `Lab` needs.

Playwright drives only its own build, and Mozilla's client cannot be imported on Python 3.13.
"""

import json
import shutil
import socket
import subprocess
from base64 import b64decode
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.helpers import eventually

_PREFERENCES = {
    "marionette.port": 0,
    "network.dns.disabled": True,  # so it can reach only the numeric address that it is given
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.trr.mode": 5,
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "browser.region.update.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
}
_EVALUATE = """const [argument, done] = arguments;
(async () => {{ const value = ({}); return typeof value === "function" ? value(argument) : value; }})()
    .then((value) => done({{ value: value ?? null }}), (error) => done({{ error: String(error) }}));"""
_WATCH = """() => {
    window.errors = [];
    addEventListener("error", ({ error }) => errors.push(`${error} ${error?.stack}`));
    addEventListener("unhandledrejection", ({ reason }) => errors.push(`${reason} ${reason?.stack}`));
}"""


def find_firefox():
    return next(filter(None, map(shutil.which, ("firefox-esr", "firefox"))), None)


@contextmanager
def running_firefox():
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        lines = (f"user_pref({json.dumps(key)}, {json.dumps(value)});" for key, value in _PREFERENCES.items())
        Path(folder, "user.js").write_text("\n".join(lines))
        command = [find_firefox(), "--headless", "--marionette", "--no-remote", "--profile", folder]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            file = Path(folder, "MarionetteActivePort")
            port = int(eventually(lambda: file.exists() and file.read_text(), 120))
            with socket.create_connection(("127.0.0.1", port), 150) as line, line.makefile("rwb") as stream:
                yield Firefox(stream)
        finally:
            process.terminate()
            process.wait(60)


class Firefox:
    """It is its own context and its only page."""

    def __init__(self, stream):
        self._stream, self._timeout_s = stream, 0
        self._read()  # its greeting
        self._call("NewSession", unhandledPromptBehavior="accept", timeouts={"script": 120_000})

    def _read(self):
        length = b"".join(takewhile(bytes.isdigit, iter(lambda: self._stream.read(1), b"")))
        return json.loads(self._stream.read(int(length)))

    def _call(self, command, **parameters):
        packet = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%b" % (len(packet), packet))
        self._stream.flush()
        *_, error, result = self._read()
        assert error is None, error
        return result.get("value")

    @contextmanager
    def new_context(self, viewport, **_):
        self._call("SetWindowRect", **viewport)
        yield self

    def new_page(self):
        return self

    def on(self, event, callback):
        """It has no events. Errors gather in `window.errors`."""

    def set_default_timeout(self, milliseconds):
        self._timeout_s = milliseconds / 1000

    def goto(self, url):
        self._call("Navigate", url=url)
        self.evaluate(_WATCH)

    def evaluate(self, source, arg=None):
        outcome = self._call("ExecuteAsyncScript", script=_EVALUATE.format(source), args=[arg])
        assert "error" not in outcome, outcome["error"]
        return outcome["value"]

    def wait_for_function(self, source, arg=None):
        eventually(lambda: self.evaluate(source, arg), self._timeout_s)

    def wait_for_text(self, selector, text):
        self.wait_for_function(
            "([selector, text]) => [...document.querySelectorAll(selector)]"
            ".some((one) => one.checkVisibility() && one.textContent.includes(text))",
            [selector, text],
        )

    def click_button(self, text):
        path = f"//*[@class='gpuprof-view']//button[.='{text}']"
        (element,) = self._call("FindElement", using="xpath", value=path).values()
        self._call("ElementClick", id=element)

    def screenshot(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b64decode(self._call("TakeScreenshot")))
