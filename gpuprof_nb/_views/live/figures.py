"""The Bokeh figures, empty. The browser makes one copy for each panel and fills it."""

from typing import Any, Literal

from bokeh.embed import json_item
from bokeh.models import (
    BasicTicker,
    ColumnDataSource,
    FixedTicker,
    HoverTool,
    PanTool,
    Plot,
    Range1d,
    WheelZoomTool,
)
from bokeh.plotting import figure


def _panel(height: int, x_axis_location: Literal["above", "below"] | None) -> Any:
    pan = PanTool(dimensions="width")
    # With a key, so that the wheel alone still scrolls the notebook.
    zoom = WheelZoomTool(dimensions="width", modifiers={"ctrl": True}, zoom_on_axis=False, speed=1 / 300)
    panel: Any = figure(
        height=height,
        sizing_mode="stretch_width",
        x_range=Range1d(start=0, end=1, min_interval=1e-6),
        y_range=Range1d(start=0, end=1),
        x_axis_location=x_axis_location,
        tools=[pan, zoom],
        active_drag=pan,
        active_scroll=zoom,
        toolbar_location=None,
        background_fill_color=None,
        border_fill_color=None,
        outline_line_color=None,
        context_menu=None,
        min_border=0,
        min_border_left=84,
        min_border_right=20,
    )
    panel.yaxis.ticker = FixedTicker(ticks=[])
    panel.axis.axis_line_color = None
    panel.axis.major_tick_line_color = None
    panel.axis.minor_tick_line_color = None
    panel.axis.major_label_text_font_size = "11px"
    panel.axis.major_label_standoff = 2
    panel.ygrid.visible = False
    panel.xgrid.grid_line_alpha = 0.16
    return panel


def _source(name: str, *columns: str) -> ColumnDataSource:
    return ColumnDataSource({column: [] for column in columns}, name=name)


def _timeline() -> Plot:
    panel = _panel(80, "above")
    edges = {edge: edge for edge in ("left", "right", "top", "bottom")}
    # Behind every other worker's lanes.
    panel.hstrip(
        source=_source("groups", "y0", "y1"), y0="y0", y1="y1", color="grey", fill_alpha=0.09, line_alpha=0
    )
    # The outline keeps a command that is narrower than a pixel visible.
    finished = panel.quad(
        source=_source("bars", *edges, "colour", "alpha"),
        color="colour",
        alpha="alpha",
        line_width=0.5,
        **edges,
    )
    in_flight = panel.quad(
        source=_source("unfinished", *edges, "colour"),
        line_color="colour",
        line_dash="dotted",
        fill_color="colour",
        fill_alpha=0.15,
        **edges,
    )
    panel.text(
        source=_source("captions", "x", "y", "text"),
        **{column: column for column in ("x", "y", "text")},
        x_offset=4,
        text_baseline="middle",
        text_color="white",
        text_font_size="11px",
    )
    panel.add_tools(
        HoverTool(renderers=[finished, in_flight], point_policy="follow_mouse", limit=3, name="hover")
    )
    return panel  # type: ignore[no-any-return]


def _counter() -> Plot:
    panel = _panel(50, None)
    source = _source("points", "time", "value")
    panel.varea(source=source, x="time", y1=0, y2="value", fill_alpha=0.16, name="area")
    line = panel.line(source=source, x="time", y="value", line_width=1.25, line_join="bevel", name="line")
    panel.scatter(source=source, x="time", y="value", size=4, line_color=None, visible=False, name="dots")
    panel.add_tools(HoverTool(renderers=[line], mode="vline", line_policy="nearest", limit=1, name="hover"))
    return panel  # type: ignore[no-any-return]


def _heat() -> Plot:
    panel = _panel(80, None)
    columns = {column: column for column in ("image", "x", "y", "dw", "dh")}
    image = panel.image_rgba(source=_source("cells", *columns), **columns)
    panel.add_tools(HoverTool(renderers=[image], point_policy="follow_mouse", name="hover"))
    return panel  # type: ignore[no-any-return]


def _curves() -> Plot:
    panel = _panel(200, "below")
    panel.tools, panel.toolbar.active_drag, panel.toolbar.active_scroll = [], None, None
    panel.x_range = Range1d(start=0, end=1.02)
    panel.min_border_left, panel.min_border_top = 52, 8
    panel.xaxis.axis_label, panel.yaxis.axis_label = "speed-up: share of its time removed", "predicted gain"
    panel.axis.axis_label_text_font_size, panel.axis.axis_label_text_font_style = "11px", "normal"
    panel.yaxis.ticker = BasicTicker(desired_num_ticks=4)
    panel.ygrid.update(visible=True, grid_line_alpha=0.16, ticker=panel.yaxis.ticker)
    source = _source("curves", "xs", "ys", "colour", "width", "alpha")
    lines = panel.multi_line(
        source=source, xs="xs", ys="ys", color="colour", line_width="width", alpha="alpha"
    )
    panel.scatter(source=_source("marker", "x", "y", "colour"), x="x", y="y", color="colour", size=9)
    panel.add_tools(HoverTool(renderers=[lines], line_policy="interp", limit=3, name="hover"))
    return panel  # type: ignore[no-any-return]


def templates() -> dict[str, Any]:
    return {
        name: json_item(make())["doc"]
        for name, make in (
            ("timeline", _timeline),
            ("counter", _counter),
            ("heat", _heat),
            ("curves", _curves),
        )
    }
