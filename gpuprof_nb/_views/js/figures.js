// The Bokeh plots, empty. Building them here saves the kernel from importing Bokeh.
export const [LEFT, RIGHT] = [84, 20]; // the plots' margins

const fields = (...names) => Object.fromEntries(names.map((name) => [name, { field: name }]));
const [COLOUR, ALPHA] = [{ field: "colour" }, { field: "alpha" }];
const EDGES = ["left", "right", "top", "bottom"];
const FONT = "helvetica, sans-serif"; // with no second choice, Firefox falls back on a serif
const AXIS = {
  axis_line_color: null,
  major_tick_line_color: null,
  minor_tick_line_color: null,
  major_label_text_font: FONT,
  major_label_text_font_size: "11px",
  major_label_standoff: 2,
  axis_label_text_font: FONT,
  axis_label_text_font_size: "11px",
  axis_label_text_font_style: "normal",
};

class Figure {
  constructor(Bokeh, height, xAxisSide) {
    const make = (this.make = (type, attributes) => new (Bokeh.require("base").default_resolver.get(type))(attributes));
    this.xAxis = make("LinearAxis", AXIS);
    this.yAxis = make("LinearAxis", { ...AXIS, ticker: make("FixedTicker", { ticks: [] }) });
    this.plot = make("Plot", {
      height,
      sizing_mode: "stretch_width",
      x_range: make("Range1d", { start: 0, end: 1, min_interval: 1e-6 }),
      y_range: make("Range1d", { start: 0, end: 1 }),
      left: [this.yAxis],
      ...(xAxisSide && { [xAxisSide]: [this.xAxis] }),
      center: [make("Grid", { axis: this.xAxis, grid_line_alpha: 0.16 })],
      toolbar_location: null,
      background_fill_color: null,
      border_fill_color: null,
      outline_line_color: null,
      context_menu: null,
      min_border: 0,
      min_border_left: LEFT,
      min_border_right: RIGHT,
    });
  }

  source(name, ...columns) {
    return this.make("ColumnDataSource", { name, data: Object.fromEntries(columns.map((column) => [column, []])) });
  }

  glyph(type, source, attributes, ofRenderer) {
    return this.plot.add_glyph(this.make(type, attributes), source, ofRenderer);
  }

  finish(hover, canMove = true) {
    const pan = this.make("PanTool", { dimensions: "width" });
    // With a key, so that the wheel alone still scrolls the notebook.
    const zoom = this.make("WheelZoomTool", { dimensions: "width", modifiers: { ctrl: true }, zoom_on_axis: false, speed: 1 / 300 });
    const tools = [...(canMove ? [pan, zoom] : []), this.make("HoverTool", { name: "hover", ...hover })];
    this.plot.toolbar = this.make("Toolbar", { tools, active_drag: canMove ? pan : null, active_scroll: canMove ? zoom : null });
    return this.plot;
  }
}

export function timeline(Bokeh) {
  const figure = new Figure(Bokeh, 80, "above");
  // Behind every other worker's lanes.
  figure.glyph("HStrip", figure.source("groups", "y0", "y1"), { ...fields("y0", "y1"), fill_color: "grey", fill_alpha: 0.09, line_alpha: 0 });
  const bar = { ...fields(...EDGES), line_color: COLOUR, fill_color: COLOUR };
  const renderers = [
    figure.glyph("Quad", figure.source("bars", ...EDGES, "colour", "alpha"), fields(...EDGES), { name: "quads" }), // see paintBars
    figure.glyph("Quad", figure.source("unfinished", ...EDGES, "colour", "alpha"), { ...bar, line_dash: "dotted", fill_alpha: ALPHA }),
  ];
  const text = { x_offset: 4, text_baseline: "middle", text_color: "white", text_font: FONT, text_font_size: "11px" };
  figure.glyph("Text", figure.source("captions", "x", "y", "text"), { ...fields("x", "y", "text"), ...text });
  return figure.finish({ renderers, point_policy: "follow_mouse", limit: 3 });
}

export function counters(Bokeh) {
  const figure = new Figure(Bokeh, 50, null);
  const rows = figure.glyph("HStrip", figure.source("rows", "y0", "y1"), { ...fields("y0", "y1"), fill_color: null, line_color: null });
  const paths = (name) => figure.source(name, "xs", "ys", "colour");
  figure.glyph("Patches", paths("areas"), { ...fields("xs", "ys"), fill_color: COLOUR, fill_alpha: 0.16, line_color: null });
  figure.glyph("MultiLine", paths("lines"), { ...fields("xs", "ys"), line_color: COLOUR, line_width: 1, line_join: "bevel" });
  figure.glyph("Scatter", figure.source("dots", "x", "y", "colour"), { ...fields("x", "y"), fill_color: COLOUR, size: 4, line_color: null });
  return figure.finish({ renderers: [rows], point_policy: "follow_mouse", limit: 1 });
}

export function heat(Bokeh) {
  const figure = new Figure(Bokeh, 80, null);
  const columns = ["image", "x", "y", "dw", "dh"];
  const image = figure.glyph("ImageRGBA", figure.source("cells", ...columns), fields(...columns));
  return figure.finish({ renderers: [image], point_policy: "follow_mouse" });
}

export function curves(Bokeh) {
  const figure = new Figure(Bokeh, 200, "below");
  const { plot, xAxis, yAxis, make } = figure;
  plot.setv({ x_range: make("Range1d", { start: 0, end: 1.02 }), min_border_left: 52, min_border_top: 8 });
  xAxis.axis_label = "speed-up: share of its time removed";
  yAxis.setv({ axis_label: "predicted gain", ticker: make("BasicTicker", { desired_num_ticks: 4 }) });
  plot.add_layout(make("Grid", { axis: yAxis, dimension: 1, grid_line_alpha: 0.16 }));
  const source = figure.source("curves", "xs", "ys", "colour", "width", "alpha");
  const lines = figure.glyph("MultiLine", source, { ...fields("xs", "ys"), line_color: COLOUR, line_alpha: ALPHA, line_width: { field: "width" } });
  figure.glyph("Scatter", figure.source("marker", "x", "y", "colour"), { ...fields("x", "y"), line_color: COLOUR, fill_color: COLOUR, size: 9 });
  return figure.finish({ renderers: [lines], line_policy: "interp", limit: 3 }, false);
}
