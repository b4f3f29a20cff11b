"""The dashboard's widgets and their layout, with no behaviour."""

from typing import Any

import ipywidgets as widgets

from gpuprof_nb._frontends.dashboard.cells import CellTable
from gpuprof_nb._session.choosing import group_names
from gpuprof_nb._session.registry import known_sets, select_backends

_INTERVALS = ("100us", "1ms", "10ms", "100ms", "1s")
_EXPORTS = {
    "HTML page": ".html",
    "Chrome trace": ".json",
    "speedscope": ".speedscope.json",
    "CSV of commands": ".csv",
    "Coz curves": ".coz",
}


def _button(text: str, tooltip: str, **options: Any) -> Any:
    return widgets.Button(description=text, tooltip=tooltip, layout={"width": "auto"}, **options)


def _picker(text: str, options: Any, width: int, **more: Any) -> Any:
    looks = {"layout": {"width": f"{width}px"}, "style": {"description_width": "initial"}}
    return widgets.Dropdown(description=text, options=options, **looks, **more)


def _row(*children: Any) -> Any:
    return widgets.HBox(children, layout={"flex_flow": "row wrap", "grid_gap": "0 8px"})


class Controls:
    def __init__(self) -> None:
        self.start = _button("Start", "Monitor every cell from now on", button_style="success")
        self.stop = _button("Stop", "Stop monitoring, and explore what was recorded", button_style="danger")
        offered = (metric.name for backend in select_backends(None) for metric in backend.metrics)
        self.metrics = _picker("Metrics", list(dict.fromkeys([*known_sets(), *offered, *group_names()])), 220)
        self.interval = _picker("Interval", _INTERVALS, 140, value="10ms")
        self.device = _picker("Device", [("all", "")], 280)
        self.profile = _picker("Profile", [], 400)
        self.baseline = _picker("Compare with", [("nothing", "")], 400)
        self.path = widgets.Text("profile", description="File", style={"description_width": "initial"})
        self.open = _button("Open", "Load a .gpuprof file, another profiler's file, or a run's folder")
        self.save = _button("Save", "Write a .gpuprof file")
        self.format = _picker("Format", list(_EXPORTS.items()), 200)
        self.export = _button("Export", "Write the profile for another tool")
        self.sources = widgets.Checkbox(
            description="with all source text", indent=False, layout={"width": "auto"}
        )
        # A row of its own below the buttons, so that the second click of a double click cannot land on it.
        self.replace = _button("Replace", "Write over that file", button_style="warning")
        self.cancel = _button("Cancel", "Leave that file as it is")
        self.confirmation = _row(self.replace, self.cancel)
        self.status = widgets.HTML()
        self.comparison = widgets.HTML()
        self.cells = CellTable()
        self.view = widgets.VBox()

    def rows(self) -> list[Any]:
        return [
            _row(self.start, self.stop, self.metrics, self.interval, self.device),
            _row(self.profile, self.baseline),
            _row(self.path, self.open, self.save, self.export, self.format, self.sources),
            self.status,
            self.confirmation,
            self.comparison,
            self.cells,
            self.view,
        ]
