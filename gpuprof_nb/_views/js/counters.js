// The counters, as rows of one plot: a plot for each would cost several times as much to make and to draw.
import { element, setText } from "./dom.js";
import { ceiling, formatDuration, formatValue } from "./format.js";
import { LEFT, Panel, SECOND, tooltip } from "./panels.js";

const ROW_HEIGHT = 51;
const MOST_DOTS = 80;

const columns = (lines) => Object.fromEntries(["xs", "ys", "colour"].map((name) => [name, lines.map((line) => line[name])]));

class Counter {
  constructor() {
    this.track = null;
    this.name = element("span");
    this.reading = element("b");
    this.ticks = [0, 1].map(() => element("div", { className: "gpuprof-tick", style: `width:${LEFT - 7}px` }));
    const label = element("div", { className: "gpuprof-label" }, this.name, " ", this.reading);
    this.root = element("div", { className: "gpuprof-counter", style: `height:${ROW_HEIGHT}px` }, label, ...this.ticks);
  }

  // Of the first point at or after a time, or else of the last.
  indexAt(seconds) {
    const { points } = this.track;
    let index = 0;
    while (2 * index + 2 < points.length && points[2 * index] < seconds * SECOND) index++;
    return index;
  }

  text(value) {
    return formatValue(value, this.track.unit);
  }

  readingAt(seconds) {
    return `${this.track.label} ${this.text(this.track.points[2 * this.indexAt(seconds) + 1])}`;
  }

  // Returns its line, in the plot's units: seconds, and rows from the top.
  draw(track, row, final, start, end) {
    this.track = track;
    // A point just outside the range still ends a line inside it.
    const points = track.points.subarray(2 * Math.max(0, this.indexAt(start) - 1), 2 * this.indexAt(end) + 2);
    const column = (offset, unit) => new Float64Array(points.length / 2).map((_, i) => points[2 * i + offset] / unit);
    const [xs, values] = [column(0, SECOND), column(1, 1)];
    const [low, peak] = [Math.min, Math.max].map((pick) => values.reduce((one, other) => pick(one, other)));
    const bottom = low < 0 ? -ceiling(-low) : 0;
    const top = bottom && peak <= 0 ? 0 : Math.max(track.unit === "%" ? 100 : 0, ceiling(peak));
    const [headroom, footroom] = [0.45, bottom ? 0.2 : 0.05]; // the label sits in the first
    const depthOf = (value) => (headroom + (top - value) / (top - bottom)) / (headroom + 1 + footroom);
    for (const [i, value] of [top, bottom].entries()) {
      setText(this.ticks[i], i && !value ? "" : this.text(value));
      this.ticks[i].style.top = `${100 * depthOf(value)}%`;
    }
    const isInView = xs[0] <= end && xs.at(-1) >= start;
    setText(this.name, track.label);
    setText(this.reading, !final ? this.text(track.points.at(-1)) : isInView ? `peak ${this.text(peak)}` : "");
    // A line needs two points, and a region may end just once.
    const dotted = track.reported && track.points.length <= 2 * MOST_DOTS;
    return { xs, ys: values.map((value) => row + depthOf(value)), zero: row + depthOf(0), colour: track.colour, dotted };
  }
}

export class Counters extends Panel {
  constructor(bundle, onMoved) {
    super(bundle, "counters", onMoved);
    this.rows = new Map(); // by the track's key
    this.drawn = [];
    this.labels = element("div", { className: "gpuprof-rows" });
    this.root.append(this.labels);
    this.model("hover").tooltips = (_, { x, index }) => this.describe([...this.rows.values()][index], x);
  }

  draw(tracks, final, start, end, ink) {
    if (String(tracks.map(({ key }) => key)) !== String([...this.rows.keys()])) this.layOut(tracks);
    this.root.hidden = !tracks.length;
    if (!tracks.length) return;
    const [before, now] = [this.drawn, (this.drawn = [start, end, ...tracks])];
    if (before.length !== now.length || now.some((one, i) => one !== before[i])) this.drawLines(tracks, final, start, end);
    this.show(start, end, ink);
  }

  layOut(tracks) {
    this.rows = new Map(tracks.map(({ key }) => [key, new Counter()]));
    this.drawn = [];
    this.labels.replaceChildren(...[...this.rows.values()].map(({ root }) => root));
    if (!tracks.length) return;
    this.model("rows").data = { y0: tracks.map((_, row) => row), y1: tracks.map((_, row) => row + 1) };
    this.plot.y_range.setv({ start: tracks.length, end: 0 });
    this.plot.height = ROW_HEIGHT * tracks.length;
  }

  drawLines(tracks, final, start, end) {
    const lines = tracks.map((track, row) => this.rows.get(track.key).draw(track, row, final, start, end));
    this.model("lines").data = columns(lines);
    // Shading costs more to draw than all the rest, so only a result has it.
    if (final) this.model("areas").data = columns(lines.map(({ xs, ys, zero, colour }) => ({ xs: [xs[0], ...xs, xs.at(-1)], ys: [zero, ...ys, zero], colour })));
    const dotted = lines.filter((line) => line.dotted);
    if (!dotted.length && !this.model("dots").data.x.length) return;
    this.model("dots").data = {
      x: dotted.flatMap(({ xs }) => [...xs]),
      y: dotted.flatMap(({ ys }) => [...ys]),
      colour: dotted.flatMap(({ xs, colour }) => Array(xs.length).fill(colour)),
    };
  }

  describe(counter, seconds) {
    if (!counter) return null;
    const { points } = counter.track;
    const after = 2 * counter.indexAt(seconds);
    const at = seconds * SECOND - points[after - 2] < points[after] - seconds * SECOND ? after - 2 : after;
    return tooltip([counter.text(points[at + 1])], `at ${formatDuration(points[at])}`);
  }
}
