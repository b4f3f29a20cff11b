// The Bokeh panels. Each is a document of its own.
import { cut, element, swatch } from "./dom.js";
import * as figures from "./figures.js";
import { formatDuration, formatTimeTicks, formatValue } from "./format.js";
import { BAR, HOST_LANE } from "./run.js";

export const SECOND = 1e9;
export const { LEFT, RIGHT } = figures;
const MOST_LANE_LABELS = 14;
const LONGEST_LANE_LABEL = 13; // a longer one would widen the margin
const CHARACTER_WIDTH = 6.2;
const SHORT_NAME = 14;
const GROUPED_LANE = 17;
const BAR_MARGIN = 0.3; // pixels
const DIMMED = 0.13;

export function tooltip(title, ...lines) {
  const rest = lines.filter(Boolean).flatMap((line) => line.split("\n"));
  // Bokeh puts this in a shadow tree on a white box, out of reach of the page's styles and theme.
  return element(
    "div",
    { className: "gpuprof-tip", style: "font:12px/1.4 system-ui,sans-serif;color:#222;max-width:min(38vw,460px);overflow-wrap:anywhere;width:max-content" },
    element("div", { style: "font-weight:600" }, ...title),
    ...rest.map((line) => element("div", {}, line)),
  );
}

export class Panel {
  constructor({ Bokeh }, figure, onMoved) {
    this.root = element("div", { className: "gpuprof-panel" });
    this.plot = figures[figure](Bokeh);
    this.document = new (Bokeh.require("document").Document)();
    this.document.add_root(this.plot);
    [this.yAxis] = this.plot.left;
    this.moving = false;
    this.plot.x_range.change.connect(() => {
      if (!this.moving) onMoved(this.plot.x_range.start, this.plot.x_range.end);
    });
    this.model("hover").tooltips = (source, { index }) => this.describe(source, index);
    this.embed = () => Bokeh.require("embed/standalone").add_document_standalone(this.document, this.root);
    this.views = null;
  }

  model(name) {
    return this.document.get_model_by_name(name);
  }

  show(start, end, ink) {
    this.moving = true;
    this.plot.x_range.setv({ start, end, reset_start: start, reset_end: end });
    this.moving = false;
    for (const axis of [...this.plot.left, ...this.plot.above, ...this.plot.below]) {
      axis.setv({ major_label_text_color: ink, axis_label_text_color: ink });
    }
    for (const grid of this.plot.center) grid.grid_line_color = ink;
    this.views ??= this.embed();
  }

  dispose() {
    this.root.remove();
    this.views?.then((views) => views.clear());
  }
}

export class Timeline extends Panel {
  constructor(bundle, onMoved, laneHeight = 32) {
    super(bundle, "timeline", onMoved);
    this.laneHeight = laneHeight;
    this.frame = null;
    this.picked = null;
    this.captioned = "";
    this.labels = [];
    this.plot.above[0].formatter.doFormat = formatTimeTicks;
    const quads = this.model("quads").glyph;
    quads.default_view = class extends quads.default_view {
      _paint(context, indices, data) {
        paintBars(context, indices, { ...this, ...data }, this.renderer.model.data_source.data);
      }
    };
    this.yAxis.formatter.doFormat = (ticks) => ticks.map((tick) => this.labels[Math.floor(tick)]?.slice(-LONGEST_LANE_LABEL) ?? "");
  }

  draw(frame, picked, start, end, ink) {
    const [previous, repicked] = [this.frame, picked !== this.picked];
    this.frame = frame;
    this.picked = picked;
    if (frame !== previous || repicked) {
      this.captioned = "";
      const rows = new Map(frame.lanes.map(([code], row) => [code, row]));
      const lanesChanged = String(frame.lanes) !== String(previous?.lanes);
      if (lanesChanged) this.layOutLanes(frame.lanes.map(([, label]) => label), frame.workers && frame.lanes.map(([code]) => frame.workers[code]));
      if (lanesChanged || repicked || frame.bars !== previous.bars) this.model("bars").data = barColumns(frame, rows, picked);
      const { unfinished } = frame;
      this.model("unfinished").data = {
        left: unfinished.map(({ since }) => since / SECOND),
        right: unfinished.map(({ until }) => (until ?? frame.elapsed) / SECOND),
        top: unfinished.map(({ lane }) => rows.get(lane) + 0.1),
        bottom: unfinished.map(({ lane }) => rows.get(lane) + 0.9),
        colour: unfinished.map(({ colour }) => colour),
        alpha: unfinished.map(({ lane }) => (lane === HOST_LANE ? 1 : 0.15)), // samples have shown it so far
      };
    }
    this.show(start, end, ink);
  }

  // Write names on the bars that have room for them.
  caption(start, end) {
    const scale = (this.root.clientWidth - LEFT - RIGHT) / (end - start);
    if (this.captioned === (this.captioned = String([start, end, scale]))) return;
    const { names, bars, unfinished } = this.frame;
    const captions = { x: [], y: [], text: [] };
    const tallEnough = this.labels.length <= 24 || this.frame.workers;
    const isLine = (top) => this.frame.lanes[Math.floor(top)][0] === HOST_LANE; // code reads from its start
    const written = []; // bars of several threads can overlap in one lane
    const write = ({ left, right, top, bottom, alpha, colour }, nameOf) => {
      for (let i = 0; tallEnough && i < left.length; i++) {
        const from = Math.max(left[i], start);
        const room = Math.floor(((Math.min(right[i], end) - from) * scale - 6) / CHARACTER_WIDTH);
        const faint = alpha[i] < 0.7 || colour[i].length > "#rrggbb".length;
        if (room < 5 || bottom[i] - top[i] < 0.7 || faint) continue;
        const name = nameOf(i);
        const to = from + (Math.min(name.length, room) * CHARACTER_WIDTH) / scale;
        if (written.some(([lane, first, last]) => lane === top[i] && from < last && first < to)) continue;
        written.push([top[i], from, to]);
        captions.x.push(from);
        captions.y.push((top[i] + bottom[i]) / 2);
        captions.text.push(name.length > room && (isLine(top[i]) || name.length < SHORT_NAME) ? `${name.slice(0, room - 1)}…` : cut(name, room));
      }
    };
    write(this.model("bars").data, (i) => names[bars[i * BAR.width + BAR.name]][0]);
    write(this.model("unfinished").data, (i) => unfinished[i].name);
    this.model("captions").data = captions;
  }

  // The name's code of the command nearest to a point of the page, or null if none is near.
  async commandAt(x, y) {
    const view = (await this.views).get(this.plot);
    const box = view.el.getBoundingClientRect();
    const [time, lane] = [view.frame.x_scale.invert(x - box.x), view.frame.y_scale.invert(y - box.y)];
    const { left, right, top, bottom } = this.model("bars").data;
    let [found, nearest] = [null, view.frame.x_scale.invert(x - box.x + 3) - time];
    for (let i = 0; i < left.length; i++) {
      const distance = Math.max(left[i] - time, time - right[i], 0);
      const [queue, name] = [BAR.lane, BAR.name].map((field) => this.frame.bars[i * BAR.width + field]);
      if (queue >= 0 && name >= 0 && top[i] <= lane && lane <= bottom[i] && distance <= nearest) [found, nearest] = [name, distance];
    }
    return found;
  }

  // In a cluster's timeline, `workers` says whose each lane is.
  layOutLanes(labels, workers) {
    this.labels = labels;
    const groups = [...new Set(workers)].filter((_, i) => i % 2 === 0);
    this.model("groups").data = { y0: groups.map((one) => workers.indexOf(one)), y1: groups.map((one) => workers.lastIndexOf(one) + 1) };
    const every = workers ? 1 : Math.ceil(labels.length / MOST_LANE_LABELS);
    this.yAxis.ticker.ticks = labels.map((_, row) => row + 0.5).filter((_, row) => row % every === 0);
    this.plot.y_range.setv({ start: labels.length, end: 0 });
    this.plot.height = 24 + Math.min(this.laneHeight * labels.length, workers ? Math.max(240, GROUPED_LANE * labels.length) : 364);
  }

  describe(source, index) {
    const { frame } = this;
    if (source.name === "unfinished") {
      const item = frame.unfinished[index];
      return item ? tooltip([swatch(item.colour), item.name], "not finished yet", item.site, frame.workers?.[item.lane]) : null;
    }
    const bar = frame.bars.subarray(index * BAR.width, (index + 1) * BAR.width);
    if (!bar.length) return null;
    const [name, colour] = frame.names[bar[BAR.name]];
    const [count, busy, bytes] = [bar[BAR.count], bar[BAR.busy], bar[BAR.bytes]];
    if (bar[BAR.lane] === HOST_LANE) return tooltip([swatch(colour), name], `about ${formatDuration(busy)}, from samples`, frame.sites[bar[BAR.site]]);
    const time = count > 1
      ? `${count.toLocaleString("en")} merged: ${formatDuration(busy)} in all, ${formatDuration(busy / count)} each`
      : formatDuration(busy);
    return tooltip([swatch(colour), name], time, !Number.isNaN(bytes) && formatValue(bytes, "B"), frame.sites[bar[BAR.site]], frame.workers?.[bar[BAR.lane]]);
  }
}

// Bokeh's own way, with a colour to work out and a path to fill for each bar, takes several times as long.
function paintBars(context, indices, { sleft, sright, stop, sbottom }, { colour, alpha }) {
  context.save();
  let style = null;
  for (const i of indices) {
    if (colour[i] !== style) context.fillStyle = style = colour[i];
    context.globalAlpha = alpha[i];
    // The margin keeps a command that is narrower than a pixel visible.
    context.fillRect(sleft[i] - BAR_MARGIN, stop[i], sright[i] - sleft[i] + 2 * BAR_MARGIN, sbottom[i] - stop[i]);
  }
  context.restore();
}

function barColumns({ bars, names }, rows, picked) {
  const count = bars.length / BAR.width;
  const [left, right, top, bottom, alpha] = Array.from({ length: 5 }, () => new Float64Array(count));
  const colour = new Array(count);
  for (let i = 0, at = 0; i < count; i++, at += BAR.width) {
    const row = rows.get(bars[at + BAR.lane]);
    left[i] = bars[at + BAR.start] / SECOND;
    right[i] = bars[at + BAR.end] / SECOND;
    top[i] = row + 0.1 + 0.8 * bars[at + BAR.low];
    bottom[i] = row + 0.1 + 0.8 * bars[at + BAR.high];
    if (picked === null) alpha[i] = 0.2 + 0.8 * bars[at + BAR.density];
    else alpha[i] = bars[at + BAR.name] === picked ? 1 : DIMMED;
    colour[i] = names[bars[at + BAR.name]][1];
  }
  return { left, right, top, bottom, alpha, colour };
}
