"""A place in a Jupyter cell's output that outlives `clear_output()`.

It watches what the kernel sends, since `clear_output(wait=True)` takes effect with the next output of any
kind, and no hook of ipykernel's sees them all.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from IPython.display import DisplayHandle

from gpuprof_nb._model.weak_set import WeakSet

Bundle = dict[str, Any]  # one output, by MIME type

_OUTPUTS = ("stream", "display_data", "execute_result", "error")
_slots: "WeakSet[Slot]" = WeakSet()


class Slot:
    """All slots share one wrapper, so that they can end in any order."""

    def __init__(self, publisher: Any, bundle: Bundle) -> None:
        self.was_cleared = False
        self._bundle, self._handle = bundle, DisplayHandle()
        self._is_doomed = self._is_filled = False
        self._captors: set[str] = set()  # the Output widgets that are taking the cell's messages
        self._handle.display(bundle, raw=True)
        self._session: Any = getattr(publisher, "session", None)  # `%%capture` has none
        if self._session is not None:
            self._request = _request_of(publisher.parent_header)
            _slots.add(self)
            if not isinstance(self._session.send, _Wrapper):
                self._session.send = _Wrapper(self._session)

    def fill(self, bundle: Bundle) -> None:
        """Show this from now on. A clearing that is still to come is the last that it outlives."""
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()  # their text may move the slot
        self._bundle, self._is_filled = bundle, True
        if not self._is_doomed:
            self._stop()
        self._handle.update(bundle, raw=True)

    def _stop(self) -> None:
        _slots.discard(self)
        if not _slots and isinstance(wrapper := getattr(self._session, "send", None), _Wrapper):
            wrapper.remove()

    def _before(self, kind: str, content: dict[str, Any], send: Callable[..., None]) -> None:
        match kind, content:
            case "comm_msg", {"comm_id": widget, "data": {"state": {"msg_id": captured}}}:
                (self._captors.add if captured else self._captors.discard)(widget)
            case "status", _:  # the cell has ended
                self._stop()
            case _ if kind in _OUTPUTS and self._is_doomed and not self._captors:
                self._come_back(send)

    def _after(self, kind: str, content: dict[str, Any], send: Callable[..., None]) -> None:
        if kind == "clear_output" and not self._captors:
            self._is_doomed = True
            if not content.get("wait"):
                self._come_back(send)

    def _come_back(self, send: Callable[..., None]) -> None:
        self._is_doomed, self.was_cleared, self._handle = False, True, DisplayHandle()
        transient = {"display_id": self._handle.display_id}
        send("display_data", {"data": self._bundle, "metadata": {}, "transient": transient})
        if self._is_filled:
            self._stop()


def _request_of(parent: dict[str, Any] | None) -> str | None:
    """`parent` is a message or its header."""
    return parent.get("header", parent).get("msg_id") if parent else None


class _Wrapper:
    def __init__(self, session: Any) -> None:
        self._session = session
        self._send = session.send
        self._was_patched = "send" in vars(session)

    def __call__(
        self, stream: Any, msg_or_type: Any, content: Any = None, parent: Any = None, *more: Any, **named: Any
    ) -> Any:
        __tracebackhide__ = True
        kind, said, cause = msg_or_type, content, parent
        if not isinstance(kind, str):
            kind, said, cause = kind["header"]["msg_type"], kind["content"], kind["parent_header"]
        slots = [slot for slot in _slots if slot._request == _request_of(cause)]
        send = partial(self._send, stream, parent=cause)
        for slot in slots:
            slot._before(kind, said, send)
        sent = self._send(stream, msg_or_type, content, parent, *more, **named)
        for slot in slots:
            slot._after(kind, said, send)
        return sent

    def remove(self) -> None:
        if self._was_patched:
            self._session.send = self._send
        else:
            vars(self._session).pop("send", None)
