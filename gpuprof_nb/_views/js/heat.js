// The heat map: a row for each of many workers, shaded by how busy it was.
import { element, setText } from "./dom.js";
import { formatDuration } from "./format.js";
import { Panel, SECOND, tooltip } from "./panels.js";

const UNKNOWN = 255;
const [ROW_HEIGHT, MOST_HEIGHT, LABEL_HEIGHT, PALEST] = [14, 320, 14, 0.09];

export class HeatMap extends Panel {
  constructor(bundle, onMoved) {
    super(bundle, "heat", onMoved);
    this.Pixels = bundle.Bokeh.require("core/util/ndarray").Uint32NDArray;
    this.heat = null;
    this.title = element("div", { className: "gpuprof-label" });
    this.root.append(this.title);
    this.root.classList.add("gpuprof-heat");
    this.yAxis.formatter.doFormat = (ticks) => ticks.map((tick) => this.heat?.workers[Math.floor(tick)]?.[0] ?? "");
    // An image's hit has no index, but a column and a row.
    this.model("hover").tooltips = (_, { x, y }) => this.describe(x, y);
  }

  draw(heat, start, end, ink) {
    if (heat !== this.heat) {
      const rows = heat.workers.length;
      const resized = rows !== this.heat?.workers.length;
      this.heat = heat;
      if (resized) this.layOut(rows);
      this.cells = Uint8Array.from(atob(heat.cells), (character) => character.charCodeAt(0));
      this.columns = this.cells.length / rows;
      const colour = [1, 3, 5].map((at) => parseInt(heat.colour.slice(at, at + 2), 16));
      const bytes = new Uint8ClampedArray(4 * this.cells.length);
      this.cells.forEach((busy, i) => {
        bytes.set(colour, 4 * i);
        bytes[4 * i + 3] = busy === UNKNOWN ? 0 : 255 * (PALEST + ((1 - PALEST) * busy) / 100);
      });
      const image = new this.Pixels(bytes.buffer, [rows, this.columns]);
      this.model("cells").data = { image: [image], x: [heat.start / SECOND], y: [0], dw: [(heat.end - heat.start) / SECOND], dh: [rows] };
      setText(this.title, `${heat.what}, by worker: from pale, 0%, to solid, 100%`);
    }
    this.show(start, end, ink);
  }

  layOut(rows) {
    const height = Math.min(ROW_HEIGHT * rows, MOST_HEIGHT);
    const every = Math.ceil((rows * LABEL_HEIGHT) / height);
    this.yAxis.ticker.ticks = Array.from({ length: Math.ceil(rows / every) }, (_, i) => i * every + 0.5);
    // The title sits in the headroom.
    this.plot.y_range.setv({ start: rows, end: (-18 * rows) / height });
    this.plot.height = height + 22;
  }

  describe(seconds, y) {
    const { heat, columns } = this;
    const width = (heat.end - heat.start) / columns;
    const [row, column] = [Math.floor(y), Math.floor((seconds * SECOND - heat.start) / width)];
    if (!heat.workers[row] || column < 0 || column >= columns) return null;
    const busy = this.cells[row * columns + column];
    const when = `${formatDuration(width)} from ${formatDuration(heat.start + column * width)}`;
    return tooltip([heat.workers[row][1]], busy === UNKNOWN ? "not known" : `${heat.what} ${busy}%`, when);
  }
}
