"""What the dashboard's controls do."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from html import escape
from pathlib import Path
from typing import Any

import ipywidgets as widgets

from gpuprof_nb._api import history
from gpuprof_nb._api.comparison import compare
from gpuprof_nb._api.loading import load
from gpuprof_nb._api.profile import Profile
from gpuprof_nb._api.readers import has_data
from gpuprof_nb._formats.replacing import PROFILE, check_replaceable, export_kind
from gpuprof_nb._formats.writing import expanded
from gpuprof_nb._frontends.dashboard.cells import CellExplorer
from gpuprof_nb._frontends.dashboard.controls import Controls
from gpuprof_nb._frontends.dashboard.monitor import Monitor
from gpuprof_nb._store.store import Snapshot
from gpuprof_nb._views.live.widget import Channel
from gpuprof_nb._views.static import html

_LIVE = "monitoring now"
_CHOSEN = "The timeline and its tables show the chosen cell. The summary above them is of all cells."
_SNAPSHOT = " This is a snapshot, and monitoring goes on. Press All cells for the live view."
_FOLLOWING = "This compares with all that has been monitored so far, and is renewed after each cell."
_ERROR = "border-left:3px solid #d32f2f;padding-left:8px"
_ENDINGS = (".gpuprof", ".html", ".speedscope.json", ".json.gz", ".json", ".csv", ".coz")


class Dashboard(widgets.VBox):  # type: ignore[misc]
    """Its `start()`, `stop()` and `profile` do in code what the controls do."""

    def __init__(self, _profile: Profile | None) -> None:
        self._controls = controls = Controls()
        # Depending on the kernel's version, a widget's message may come on another thread than the cell's.
        self._turn = threading.RLock()
        self._busy = False
        self._monitor: Monitor | None = None
        self._channel: Channel | None = None
        self._update: Callable[[Snapshot, int], None] | None = None
        self._cells_seen = 0  # by the table and the comparison, while they are of the monitor
        self._profiles: dict[str, Profile] = {}
        self._replacing: Callable[[], None] | None = None
        self._written: tuple[object, ...] = ()
        self._ask(None)
        super().__init__(controls.rows())
        self.add_class("gpuprof-dashboard")
        for button, action in (
            (controls.start, self.start),
            (controls.stop, self.stop),
            (controls.open, self._open),
            (controls.save, lambda: self._write(".gpuprof")),
            (controls.export, lambda: self._write(controls.format.value)),
            (controls.cancel, lambda: None),
        ):
            button.on_click(partial(self._act, action))
        controls.replace.on_click(self._replace)
        for picker, action in (
            (controls.metrics, self._restart),
            (controls.interval, self._restart),
            (controls.device, self._draw),
            (controls.profile, self._show),
            (controls.baseline, self._show_comparison),
        ):
            picker.observe(partial(self._act, action), "value")
        controls.cells.observe(partial(self._act, self._draw), "chosen")
        for field in (controls.path, controls.format, controls.sources):
            field.observe(partial(self._act, lambda: None), "value")
        history.listeners.add(self)
        with self._changing():
            if _profile is None:
                self.start()
            else:
                self._choose(_profile)

    @property
    def profile(self) -> Profile | None:
        """The profile on show; a snapshot while that is the monitor's."""
        with self._turn:
            if (monitor := self._shown_monitor()) is not None:
                return monitor.session.profile
            return self._profiles.get(self._controls.profile.value)

    def _shown_monitor(self) -> Monitor | None:
        return self._monitor if self._controls.profile.value == _LIVE else None

    def start(self) -> None:
        """Begin to monitor, unless it does already."""
        with self._changing():
            if self._monitor is None:
                self._monitor = Monitor(self._controls.interval.value, self._controls.metrics.value)
                self._list_profiles(_LIVE)
                self._show()
                self._monitor.running.watch(self._send_update)

    def stop(self) -> None:
        """Stop monitoring, and show the result."""
        with self._changing():
            monitor, self._monitor = self._monitor, None
            if monitor is not None:
                self._choose(monitor.stop())

    def __repr__(self) -> str:
        return "gpuprof dashboard; it needs a notebook with a running kernel"

    def close(self) -> None:
        if getattr(self, "comm", None) is not None:
            history.listeners.discard(self)
            with self._changing():
                monitor, self._monitor = self._monitor, None
                if monitor is not None:
                    monitor.stop()
                self._swap_channel(None)
        super().close()

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """What our own code sets in here is not taken for the user's choice."""
        with self._turn:
            was_busy, self._busy = self._busy, True
            try:
                yield
            finally:
                self._busy = was_busy

    def _act(self, action: Callable[[], None], _: object) -> None:
        with self._turn:
            if self._busy:
                return
            with self._changing():
                self._say("")
                self._ask(None)
                self._attempt(action)

    def _attempt(self, action: Callable[[], None]) -> None:
        try:
            action()
        except Exception as error:  # raised from here, it would reach only the browser's log
            text = f"<b>Error:</b> {escape(str(error) or type(error).__name__)}"
            self._controls.status.value = html.wrapped(f'<div role="alert" style="{_ERROR}">{text}</div>')

    def _say(self, sentence: str) -> None:
        text = f'<div role="status">{escape(sentence)}</div>'
        self._controls.status.value = html.wrapped(text) if sentence else ""

    @contextmanager
    def _if_free(self) -> Iterator[bool]:
        """For other threads, which a stop in progress may be waiting for."""
        free = self._turn.acquire(blocking=False)
        try:
            yield free and not self._busy
        finally:
            if free:
                self._turn.release()

    def _history_changed(self) -> None:
        with self._if_free() as free:
            if free:
                with self._changing():
                    self._list_profiles(self._controls.profile.value)

    def _list_profiles(self, chosen: str) -> None:
        controls = self._controls
        # What is on show stays, even once the history has let it go.
        in_use = {key: one for key, one in self._profiles.items() if key in (chosen, controls.baseline.value)}
        self._profiles = dict(history.entries.newest_first()) | in_use
        keys = [(key, key) for key in self._profiles]
        _offer(controls.profile, keys if self._monitor is None else [(_LIVE, _LIVE), *keys], chosen)
        _offer(controls.baseline, [("nothing", ""), *keys], controls.baseline.value)
        controls.start.disabled, controls.stop.disabled = self._monitor is not None, self._monitor is None

    def _choose(self, profile: Profile) -> None:
        if not any(entry.profile is profile for entry in history.entries.newest_first()):
            history.remember(profile, "earlier profile")
        self._list_profiles(next(key for key, one in history.entries.newest_first() if one is profile))
        self._show()

    def _restart(self) -> None:
        """A profile has one set of metrics and one interval."""
        if self._monitor is not None:
            self.stop()
            self.start()

    def _show(self) -> None:
        self._say("")  # it was about another profile
        self._ask(None)
        shown = self._profiles.get(self._controls.profile.value)
        self._list_devices({} if shown is None else shown._recording.device_names)
        self._controls.cells.chosen, self._cells_seen = "", 0
        self._controls.cells.list_cells(None if shown is None else shown._recording)
        self._draw()
        self._show_comparison()

    def _list_devices(self, names: dict[str, str]) -> None:
        options = [("all", ""), *((f"{device}: {name}", device) for device, name in names.items())]
        _offer(self._controls.device, options, self._controls.device.value)

    def _draw(self) -> None:
        device = self._controls.device.value or None
        monitor, cell = self._shown_monitor(), self._controls.cells.chosen
        if monitor is not None and not cell:
            channel, running = Channel(live=True), monitor.running
            self._swap_channel(channel)
            self._update = channel.follow(running.metrics, running.interval_ns, device)
        elif (profile := self.profile) is not None:
            channel, explorer = Channel(live=False), CellExplorer(profile._recording, device)
            explorer.cell = cell
            channel.finish(explorer)
            self._swap_channel(channel)
            if cell:
                self._say(_CHOSEN + _SNAPSHOT * (monitor is not None))

    def _swap_channel(self, channel: Channel | None) -> None:
        old, self._channel, self._update = self._channel, channel, None
        self._controls.view.children = [] if channel is None else [channel]
        if old is not None:
            old.dispose()

    def _send_update(self, snapshot: Snapshot, elapsed_ns: int) -> None:
        with self._if_free() as free:
            if free and self._shown_monitor() is not None:
                with self._changing():  # a failure must not end the thread, or the view would wait for ever
                    self._attempt(partial(self._follow, snapshot, elapsed_ns))

    def _follow(self, snapshot: Snapshot, elapsed_ns: int) -> None:
        if self._update is not None:
            self._update(snapshot, elapsed_ns)
        self._list_devices(snapshot.device_names)
        # Only between cells, so that none of them pays for it.
        if len(snapshot.cells) > self._cells_seen and snapshot.cells[-1].end_ns is not None:
            self._cells_seen, profile = len(snapshot.cells), self.profile
            self._controls.cells.list_cells(None if profile is None else profile._recording)
            self._show_comparison(profile)

    def _show_comparison(self, after: Profile | None = None) -> None:
        self._controls.comparison.value = ""
        before = self._profiles.get(self._controls.baseline.value)
        if before is not None and (after := after or self.profile) is not None:
            remark = html.wrapped(html.remarks([_FOLLOWING])) if self._shown_monitor() else ""
            self._controls.comparison.value = compare(before, after)._repr_html_() + remark

    def _typed_path(self) -> str:
        # File managers copy a path with quotes around it.
        if not (text := str(self._controls.path.value).strip().strip('"')):
            raise ValueError("Type a file's name first.")
        return text

    def _open(self) -> None:
        text = self._typed_path()
        saved = expanded(text + ".gpuprof")
        self._choose(load(saved if has_data(saved) and not expanded(text).exists() else text))

    def _path_to_write(self, ending: str) -> Path:
        text = self._typed_path()
        typed = next((known for known in _ENDINGS if text.lower().endswith(known)), "")
        stem = text[: len(text) - len(typed)]
        is_nameless = os.path.basename(stem) in ("", ".", "..")  # noqa: PTH119 (Path drops a last slash)
        if is_nameless or (not typed and expanded(stem).is_dir()):
            stem = str(expanded(stem) / "profile")
        return expanded(stem + (text[-len(typed) :] if typed.startswith(ending) else ending)).absolute()

    def _write(self, ending: str) -> None:
        path, sources = self._path_to_write(ending), self._controls.sources.value
        is_save = ending in PROFILE.endings
        check_replaceable(path, PROFILE if is_save else export_kind(path))

        def state() -> tuple[object, ...]:
            return path, path.exists() and path.stat().st_mtime_ns, self._controls.profile.value, sources

        def write() -> None:
            profile = self.profile
            assert profile is not None
            (profile.save if is_save else profile.export)(path, sources=sources)
            self._written = () if self._controls.profile.value == _LIVE else state()
            self._say(f"Wrote {path}")

        if not path.exists():
            write()
        elif state() == self._written:  # as after a double click
            self._say(f"Wrote {path}")
        else:
            self._say(f"{path} exists. Replace it?")
            self._ask(write)

    def _ask(self, replacing: Callable[[], None] | None) -> None:
        self._replacing = replacing
        self._controls.confirmation.layout.display = "none" if replacing is None else None

    def _replace(self, button: object) -> None:
        with self._turn:
            if self._replacing is not None:
                self._act(self._replacing, button)


def _offer(picker: Any, options: list[tuple[str, str]], chosen: str) -> None:
    if list(picker.options) != options:
        picker.options = options
    picker.value = chosen if chosen in [value for _, value in options] else options[0][1]
