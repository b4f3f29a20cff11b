"""The channel to the browser: an anywidget that carries scripts and data over the kernel's own connection."""

import gzip
import hashlib
import json
import threading
import uuid
from collections import deque
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import anywidget
import traitlets
from bokeh.util.paths import static_path

from gpuprof_nb._views.figures import templates

_SCRIPTS = Path(__file__).with_name("js")
_MODULES = ("format.js", "dom.js", "run.js", "panels.js", "view.js")  # each after those that it imports
# Older results fall back to their pictures when they are next drawn.
_MOST_OPEN = 32

Message = tuple[dict[str, Any], list[bytes]]


@cache
def _bundle() -> tuple[str, bytes]:
    """BokehJS from the installed package, and our own view; with a key under which a page can keep them."""
    content = {
        "bokeh": (static_path() / "js" / "bokeh.min.js").read_text("utf-8"),
        "modules": [(name, (_SCRIPTS / name).read_text("utf-8")) for name in _MODULES],
        "css": (_SCRIPTS / "view.css").read_text("utf-8"),
    }
    key = hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]
    return key, gzip.compress(json.dumps({**content, "templates": templates()}).encode(), compresslevel=4)


class Channel(anywidget.AnyWidget):
    _esm = (_SCRIPTS / "loader.js").read_text("utf-8")
    run = traitlets.Unicode().tag(sync=True)
    bundle_key = traitlets.Unicode().tag(sync=True)
    bundle = traitlets.Bytes().tag(sync=True)

    def __init__(self, live: bool) -> None:
        key, bundle = _bundle()
        # A busy kernel cannot be asked for the bundle, so a live view brings it along.
        super().__init__(run=uuid.uuid4().hex, bundle_key=key, bundle=bundle if live else b"")
        self._sending = threading.Lock()
        self._final: Message | None = None
        self.on_late_viewer: Callable[[], None] | None = None
        self.on_msg(self._greet)
        _open.append(self)
        while len(_open) > _MOST_OPEN:
            _open.popleft().dispose()

    def post(self, message: Message) -> None:
        with self._sending:
            self.send(*message)

    def finish(self, message: Message) -> None:
        self._final, self.on_late_viewer = message, None
        self.post(message)
        self.bundle = b""  # or saved widget state would hold a copy for every cell

    def dispose(self) -> None:
        self.layout.close()
        self.close()

    def _greet(self, _: object, content: dict[str, Any], __: object) -> None:
        """A page has just made its model, so it has missed whatever was sent before."""
        if content.get("needsBundle"):
            self.post(({"bundle": True}, [_bundle()[1]]))
        if self._final is not None:
            self.post(self._final)
        elif (notify := self.on_late_viewer) is not None:
            notify()


_open: deque[Channel] = deque()
