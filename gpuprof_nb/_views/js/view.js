// The controls and layout. All of it works in the browser alone, since a busy kernel cannot answer.
import { element, setText, swatch } from "./dom.js";
import { Counter, Timeline } from "./panels.js";

const SECOND = 1e9;
const HEADINGS = ["name", "kind", "calls", "total", "mean", "share"];

function button(text, title, onclick) {
  return element("button", { type: "button", title, onclick }, text);
}

function tableRow(tag, cells) {
  const aligned = (cell, i) => element(tag, { style: `text-align:${i < 2 ? "left" : "right"}` }, ...[cell].flat());
  return element("tr", {}, ...cells.map(aligned));
}

export class View {
  constructor(run, bundle) {
    this.run = run;
    this.bundle = bundle;
    this.frame = null;
    this.paused = false;
    this.mode = "follow"; // or "all", or "manual" with this.range
    this.range = [0, 1];
    this.hidden = new Set();
    this.counters = new Map();
    this.chips = new Map();
    this.request = 0;
    this.onMoved = (start, end) => this.setMode("manual", [start, end]);
    this.timeline = new Timeline(bundle, this.onMoved);
    this.build();
    this.themeWatch = new MutationObserver(() => this.requestDraw());
    this.themeWatch.observe(document.body, { attributes: true });
  }

  build() {
    this.headline = element("span", { className: "gpuprof-headline" }, "starting…");
    this.devices = element("span", { className: "gpuprof-devices" });
    this.buttons = {
      pause: button("Pause", "Freeze the plots; recording goes on", () => {
        this.paused = !this.paused;
        this.requestDraw();
      }),
      follow: button("Follow", "Keep the last 10 seconds in view", () =>
        this.setMode(this.mode === "follow" ? "manual" : "follow")),
      all: button("All", "Show the whole run", () => this.setMode("all")),
      zoomOut: button("−", "Zoom out", () => this.zoom(2)),
      zoomIn: button("+", "Zoom in (or Ctrl + wheel; drag to pan)", () => this.zoom(0.5)),
    };
    this.panels = element("div", {}, this.timeline.root);
    this.chipBar = element("div", { className: "gpuprof-chips" });
    this.rows = element("tbody");
    this.table = element("table", { className: "gpuprof-top" }, element("thead", {}, tableRow("th", HEADINGS)), this.rows);
    this.notes = element("div");
    this.running = element("div", { className: "gpuprof-running", hidden: true }, this.table, this.notes);
    this.root = element(
      "div",
      { className: "gpuprof-view" },
      element(
        "div",
        { className: "gpuprof-bar" },
        element("span", { className: "gpuprof-title" }, element("b", {}, "gpuprof"), this.headline),
        this.devices,
        element("span", { className: "gpuprof-buttons" }, ...Object.values(this.buttons)),
      ),
      this.panels,
      this.chipBar,
      this.running,
    );
    this.root.gpuprof = this; // for tests and benchmarks
  }

  setMode(mode, range = this.range) {
    this.mode = mode;
    this.range = range;
    this.requestDraw();
  }

  zoom(factor) {
    const [start, end] = this.range;
    const half = Math.max(5e-7, (factor * (end - start)) / 2);
    const middle = Math.max(half, (start + end) / 2);
    this.setMode("manual", [middle - half, middle + half]);
  }

  requestDraw() {
    this.request ||= requestAnimationFrame(() => {
      this.request = 0;
      this.draw();
    });
  }

  draw() {
    if (!this.paused || !this.frame) this.frame = this.run.frame;
    const { frame } = this;
    if (!frame) return;
    const now = frame.elapsed / SECOND;
    if (frame.final && this.mode === "follow") this.mode = "all";
    if (this.mode === "all") this.range = [0, now];
    if (this.mode === "follow") this.range = [Math.max(0, now - frame.followed / SECOND), Math.max(now, 1)];
    const ink = getComputedStyle(this.devices).color || "grey";
    this.timeline.draw(frame, ...this.range, ink);
    this.drawCounters(frame, ink);
    this.drawControls(frame);
    this.drawTable(frame);
  }

  drawCounters(frame, ink) {
    const shown = frame.tracks.filter(({ key, points }) => !this.hidden.has(key) && points.length);
    for (const [key, counter] of this.counters) {
      if (shown.some((track) => track.key === key)) continue;
      counter.dispose();
      this.counters.delete(key);
    }
    let above = this.timeline.root;
    for (const track of shown) {
      if (!this.counters.has(track.key)) this.counters.set(track.key, new Counter(this.bundle, track, this.onMoved));
      const counter = this.counters.get(track.key);
      if (above.nextSibling !== counter.root) above.after(counter.root);
      counter.draw(track, frame.final, ...this.range, ink);
      above = counter.root;
    }
  }

  drawControls(frame) {
    const { pause, follow, all } = this.buttons;
    this.root.dataset.state = this.paused ? "paused" : frame.final ? "finished" : "running";
    setText(this.headline, frame.headline);
    setText(this.devices, (this.devices.title = frame.devices));
    setText(pause, this.paused ? "Resume" : "Pause");
    pause.hidden = follow.hidden = Boolean(frame.final) && !this.paused;
    pause.ariaPressed = this.paused;
    follow.ariaPressed = this.mode === "follow";
    all.ariaPressed = this.mode === "all";
    // Rebuilt only when the series change: a button replaced in mid-click would miss the click.
    if (String([...this.chips.keys()]) !== String(frame.tracks.map(({ key }) => key))) {
      this.chips = new Map(frame.tracks.map(({ key, label, description }) => [
        key,
        button(label, description, () => {
          if (!this.hidden.delete(key)) this.hidden.add(key);
          this.requestDraw();
        }),
      ]));
      this.chipBar.replaceChildren(...this.chips.values());
    }
    for (const [key, chip] of this.chips) chip.ariaPressed = !this.hidden.has(key);
  }

  drawTable({ top, notes }) {
    // Once the cell has ended, the saved result below has the table and the notes.
    this.running.hidden = Boolean(this.run.frame.final);
    this.table.hidden = !top.length;
    this.rows.replaceChildren(...top.map(([colour, name, ...cells]) => tableRow("td", [[swatch(colour), name], ...cells])));
    this.notes.replaceChildren(...notes.map((note) => element("div", { className: "gpuprof-note" }, note)));
  }

  dispose() {
    cancelAnimationFrame(this.request);
    this.themeWatch.disconnect();
    for (const panel of [this.timeline, ...this.counters.values()]) panel.dispose();
    this.root.remove();
  }
}
