// What lies across all panels: the cells' spans, and the selected range of time.
import { element } from "./dom.js";
import { LEFT, RIGHT, SECOND } from "./panels.js";

const LEAST_DRAG = 4; // pixels
const ROOM_FOR_LABEL = 34;

export class Overlay {
  // `view` has the range of time, says whether a drag selects, and takes selections and clicks.
  constructor(host, view) {
    this.view = view;
    this.cells = element("div");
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
    if (event.button !== 0) return;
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
    if (!cells.length && !this.cells.firstChild) return;
    const width = this.root.clientWidth;
    this.cells.replaceChildren(...cells.flatMap(([count, start, end]) => {
      const shade = element("div", { className: "gpuprof-cell" });
      const room = width * this.place(shade, [start / SECOND, end / SECOND]);
      if (room >= ROOM_FOR_LABEL) shade.append(`In[${count ?? " "}]`);
      return room ? [shade] : [];
    }));
  }
}
