// What lies across all panels: the cells' spans, and the selected range of time.
import { button, element } from "./dom.js";
import { LEFT, RIGHT, SECOND } from "./panels.js";

const LEAST_DRAG = 4; // pixels
const ROOM_FOR_LABEL = 40;

export class Overlay {
  // `view` has the range of time, says whether a drag selects, and takes selections and clicks.
  constructor(host, view) {
    this.view = view;
    this.cells = element("div");
    this.shades = new Map(); // by the cell's start
    this.band = element("div", { className: "gpuprof-band", hidden: true });
    this.cursor = element("div", { className: "gpuprof-cursor", hidden: true }); // the bar that the keyboard is on
    this.root = element("div", { className: "gpuprof-overlay", style: `left:${LEFT}px;right:${RIGHT}px` }, this.cells, this.band, this.cursor);
    this.pressed = null;
    host.append(this.root);
    // While capturing, so that Bokeh's pan tool never sees a drag that selects.
    host.addEventListener("pointerdown", (event) => this.press(host, event), true);
    host.addEventListener("pointermove", (event) => this.pressed?.selects && this.place(this.band, this.dragged(event)), true);
    host.addEventListener("pointerup", (event) => this.release(event), true);
  }

  timeAt(x) {
    const { left, width } = this.root.getBoundingClientRect();
    const [start, end] = this.view.range;
    return start + Math.min(1, Math.max(0, (x - left) / width)) * (end - start);
  }

  dragged({ clientX }) {
    return [this.pressed.x, clientX].map((x) => this.timeAt(x)).sort((a, b) => a - b);
  }

  press(host, event) {
    if (event.button !== 0 || event.target.closest("button")) return;
    this.pressed = { x: event.clientX, selects: this.view.dragSelects(event) };
    if (!this.pressed.selects) return;
    event.stopPropagation();
    event.preventDefault(); // or Shift would extend Jupyter's selection of cells
    host.setPointerCapture(event.pointerId);
  }

  release(event) {
    if (!this.pressed) return;
    const moved = Math.abs(event.clientX - this.pressed.x) >= LEAST_DRAG;
    if (this.pressed.selects) this.view.select(moved ? this.dragged(event) : null);
    else if (!moved) this.view.click(event.clientX, event.clientY);
    this.pressed = null;
  }

  // Returns the share of the width that the span takes.
  place(node, span) {
    const [start, end] = this.view.range;
    const [left, right] = (span ?? [start, start]).map((time) => Math.min(1, Math.max(0, (time - start) / (end - start))));
    node.hidden = right <= left;
    Object.assign(node.style, { left: `${100 * left}%`, width: `${100 * (right - left)}%` });
    return right - left;
  }

  draw(cells, selection) {
    if (!this.pressed?.selects) this.place(this.band, selection);
    this.place(this.cursor, this.view.steering.span);
    if (cells.length) this.drawCells(cells);
  }

  // Each shade stays from one frame to the next: a button replaced in mid-click would miss the click.
  drawCells(cells) {
    const before = this.shades;
    this.shades = new Map(cells.map(([count, start]) => [start, before.get(start) ?? this.addShade(count, start)]));
    for (const [start, shade] of before) if (!this.shades.has(start)) shade.remove();
    const width = this.root.clientWidth;
    const taken = []; // where labels begin, in pixels. A label may be wider than its cell, so the longest go first.
    for (const [, start, end] of cells.toSorted((a, b) => b[2] - b[1] - (a[2] - a[1]))) {
      const shade = this.shades.get(start);
      shade.span = [start / SECOND, end / SECOND];
      if (!this.place(shade, shade.span)) continue;
      const left = (width * parseFloat(shade.style.left)) / 100;
      const x = Math.min(left, width - ROOM_FOR_LABEL);
      shade.firstChild.hidden = taken.some((other) => Math.abs(other - x) < ROOM_FOR_LABEL);
      shade.firstChild.style.left = `${x - left}px`;
      if (!shade.firstChild.hidden) taken.push(x);
    }
  }

  addShade(count, start) {
    const shade = element("div", { className: "gpuprof-cell" }, button(`In[${count ?? " "}]`, "Show what this cell did", () => {
      // A dashboard takes this over, since it can do so while it monitors too.
      const click = new CustomEvent("gpuprof-cell", { detail: String(start), bubbles: true, cancelable: true });
      if (shade.dispatchEvent(click)) this.view.showSpan(shade.span);
    }));
    return this.cells.appendChild(shade);
  }
}
