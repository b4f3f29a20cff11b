// The controls and layout. While the cell runs they work in the browser alone: a busy kernel cannot answer.
import { Counters } from "./counters.js";
import { button, element, remark, setText } from "./dom.js";
import { Explorer } from "./explore.js";
import { HeatMap } from "./heat.js";
import { drawHostKey } from "./hostkey.js";
import { keepKeys } from "./keys.js";
import { Mover } from "./moving.js";
import { Overlay } from "./overlay.js";
import { Throttle } from "./pacing.js";
import { SECOND, Timeline } from "./panels.js";
import { sheet } from "./sheets.js";
import { Steering } from "./steering.js";
import { topRow, topTable } from "./tables.js";

const MOST_HIDDEN_CHIPS = 6;
const TEXT_PERIOD_MS = 500; // tables cost more than plots to draw, and nobody can read them faster
const WHY_SILENT = "The kernel is blocked or gone, or Jupyter is dropping its output.";
const WHY_GONE = "The kernel is gone, so there will be no result.";
const ENDED = "The recording has ended. Resume to see its result.";

export class View {
  constructor(run, bundle) {
    this.run = run;
    this.bundle = bundle;
    this.frame = null;
    this.paused = false;
    this.mode = "follow"; // or "all", or "manual" with this.range
    this.range = [0, 1];
    this.chosen = new Map(); // whether to show a track, where the user has said
    this.chips = new Map();
    this.explorer = null;
    this.heatMap = null;
    this.selecting = false;
    this.request = 0;
    this.onMoved = (start, end) => this.setMode("manual", [start, end]);
    this.timeline = new Timeline(bundle, this.onMoved);
    this.counters = new Counters(bundle, this.onMoved);
    this.build();
    this.writer = new Throttle(() => this.writeRunning(), TEXT_PERIOD_MS);
    this.mover = new Mover(this.root);
    this.themeWatch = new MutationObserver(() => this.requestDraw());
    this.themeWatch.observe(document.body, { attributes: true });
    this.sizeWatch = new ResizeObserver(() => this.requestDraw());
    this.sizeWatch.observe(this.timeline.root);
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
      select: button("Select", "Drag over the plots to get the tables for that time (or Shift + drag)", () => {
        this.selecting = !this.selecting;
        this.requestDraw();
      }),
      zoomTo: button("Zoom to selection", "", () => this.setMode("manual", this.explorer.selection)),
      all: button("All", "Show the whole run", () => this.setMode("all")),
      zoomOut: button("−", "Zoom out", () => this.zoom(2)),
      zoomIn: button("+", "Zoom in (or Ctrl + wheel; drag to pan)", () => this.zoom(0.5)),
    };
    this.hostKey = element("div", { className: "gpuprof-host-key", hidden: true });
    this.panels = element("div", { className: "gpuprof-panels" }, this.timeline.root, this.counters.root);
    this.overlay = new Overlay(this.panels, this);
    this.steering = new Steering(this.panels, this);
    this.chipBar = element("div", { className: "gpuprof-chips" });
    this.unfolded = false;
    this.fold = button("", "The other counters", () => {
      this.unfolded = !this.unfolded;
      this.requestDraw();
    });
    this.countersOpen = false; // a result folds them away
    this.opener = button("", "", () => {
      this.countersOpen = !this.countersOpen;
      this.requestDraw();
    });
    this.opener.className = "gpuprof-opener";
    this.controls = element("span", { className: "gpuprof-buttons" }, ...Object.values(this.buttons));
    this.silence = element("div", { className: "gpuprof-silence", role: "status", hidden: true });
    this.running = element("div", { className: "gpuprof-running" });
    this.root = element(
      "div",
      { className: "gpuprof-view" },
      element(
        "div",
        { className: "gpuprof-bar" },
        element("span", { className: "gpuprof-title" }, element("b", {}, "gpuprof"), this.headline),
        this.devices,
        this.controls,
      ),
      this.silence,
      this.hostKey,
      this.panels,
      this.steering.root,
      this.chipBar,
      this.running,
    );
    keepKeys(this.root);
    this.root.gpuprof = this; // for tests and benchmarks
  }

  moveTo(host) {
    this.mover.moveTo(host);
    // marimo puts a widget out of reach of the page's styles.
    if (host.getRootNode() instanceof ShadowRoot) this.root.append((this.style ??= this.bundle.style.cloneNode(true)));
    if (!this.frame || this.run.frame.final || this.run.silent) this.requestDraw(); // or else the next update draws it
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

  get canSelect() {
    return Boolean(this.explorer) && !this.frame.offline;
  }

  dragSelects({ shiftKey }) {
    return this.canSelect && (this.selecting || shiftKey);
  }

  select(range) {
    this.selecting = false;
    this.explorer.select(range && range[1] > range[0] ? range : null);
  }

  showSpan([start, end]) {
    const margin = (end - start) / 20;
    this.setMode("manual", [Math.max(0, start - margin), end + margin]);
    if (this.canSelect) this.select([start, end]);
  }

  async click(x, y) {
    const code = this.explorer && (await this.timeline.commandAt(x, y));
    if (code !== null) this.explorer.pick(code);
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
    this.drawSilence();
    if (!frame || !this.root.isConnected) return;
    const now = frame.elapsed / SECOND;
    if (frame.final && this.mode === "follow") this.mode = "all";
    if (this.mode === "all") this.range = [0, now];
    if (this.mode === "follow") this.range = [Math.max(0, now - frame.followed / SECOND), Math.max(now, 1)];
    const ink = getComputedStyle(this.devices).color || "grey";
    if (frame.final && !this.explorer) this.becomeResult();
    const finest = this.explorer?.frameFor(this.range) ?? frame;
    this.timeline.draw(finest, this.explorer?.picked ?? null, ...this.range, ink);
    // While it runs, only regions and lines need names on their bars: the table gives the commands' colours.
    if (frame.final || frame.workers || frame.lanes.some(([, label]) => ["regions", "host", "phases"].includes(label))) this.timeline.caption(...this.range);
    if (finest.heat) this.drawHeat(finest.heat, ink);
    this.counters.draw(finest.tracks.filter(({ key, points }) => this.shows(key) && points.length), frame.final, ...this.range, ink);
    this.drawControls(frame);
    this.overlay.draw(frame.cells, this.explorer?.selection);
    this.explorer?.whatIf?.draw(this.range, ink);
    if (frame.final) drawHostKey(this.hostKey, finest, "host in view", Math.max(0, this.range[0]) * SECOND, Math.min(now, this.range[1]) * SECOND);
    else this.writer.request();
  }

  writeRunning() {
    const { frame } = this;
    if (frame.final) return;
    drawHostKey(this.hostKey, frame, "host now", Math.max(0, frame.elapsed - SECOND), frame.elapsed);
    this.running.replaceChildren(frame.steps ? sheet(frame.steps) : "", frame.top.length ? topTable(frame.top.map(topRow)) : "", ...frame.notes.map(remark));
  }

  drawSilence() {
    const { silent, gone, heardAt, frame } = this.run;
    const ended = frame?.final && !this.frame.final ? ENDED : "";
    setText(this.silence, silent ? `No update since ${heardAt.toLocaleTimeString()}. ${gone ? WHY_GONE : WHY_SILENT}` : ended);
    this.silence.hidden = !this.silence.textContent;
  }

  becomeResult() {
    this.explorer = new Explorer(this);
    this.running.replaceWith(this.explorer.root);
    this.hostKey.before(this.explorer.lead, element("div", { className: "gpuprof-bar gpuprof-tools" }, this.opener, this.controls));
    this.countersOpen = this.frame.unfolded || this.chosen.size > 0;
    if (this.frame.chosenCell) this.showSpan(this.frame.chosenCell.map((time) => time / SECOND));
  }

  get foldsCounters() {
    return Boolean(this.explorer) && !this.countersOpen;
  }

  shows(key) {
    const { shown, special } = this.frame.tracks.find((track) => track.key === key);
    return (this.chosen.get(key) ?? shown) && (special || !this.foldsCounters);
  }

  drawHeat(heat, ink) {
    if (!this.heatMap) this.timeline.root.after((this.heatMap = new HeatMap(this.bundle, this.onMoved)).root);
    this.heatMap.draw(heat, ...this.range, ink);
  }

  drawControls(frame) {
    const { pause, follow, select, zoomTo, all } = this.buttons;
    const unfinished = this.run.silent ? "silent" : "running";
    this.root.dataset.state = this.paused ? "paused" : frame.final ? "finished" : unfinished;
    setText(this.headline, frame.headline);
    setText(this.devices, (this.devices.title = frame.devices));
    setText(pause, this.paused ? "Resume" : "Pause");
    pause.hidden = follow.hidden = Boolean(frame.final) && !this.paused;
    select.hidden = !frame.final || Boolean(frame.offline);
    zoomTo.hidden = !this.explorer?.selection;
    this.panels.dataset.selecting = select.ariaPressed = this.selecting;
    pause.ariaPressed = this.paused;
    follow.ariaPressed = this.mode === "follow";
    all.ariaPressed = this.mode === "all";
    this.opener.disabled = !frame.tracks.length;
    this.opener.ariaExpanded = this.countersOpen;
    setText(this.opener, `Counters (${frame.tracks.length})`);
    this.chipBar.hidden = this.foldsCounters;
    this.drawChips(frame);
  }

  drawChips(frame) {
    // Rebuilt only when the series change: a button replaced in mid-click would miss the click.
    if (String([...this.chips.keys()]) !== String(frame.tracks.map(({ key }) => key))) {
      this.chips = new Map(frame.tracks.map(({ key, label, description }) => [
        key,
        button(label, description, () => {
          this.chosen.set(key, !this.shows(key));
          this.requestDraw();
        }),
      ]));
      this.chipBar.replaceChildren(...this.chips.values(), this.fold);
    }
    const isSpare = (key) => !this.shows(key) && !this.chosen.has(key);
    const spare = [...this.chips.keys()].filter(isSpare).length;
    this.fold.hidden = spare <= MOST_HIDDEN_CHIPS;
    setText(this.fold, this.unfolded ? "fewer" : `${spare} more…`);
    for (const [key, chip] of this.chips) {
      chip.ariaPressed = this.shows(key);
      chip.hidden = !this.fold.hidden && !this.unfolded && isSpare(key);
    }
  }

  dispose() {
    cancelAnimationFrame(this.request);
    this.themeWatch.disconnect();
    this.sizeWatch.disconnect();
    for (const panel of [this.timeline, this.counters]) panel.dispose();
    this.heatMap?.dispose();
    this.explorer?.whatIf?.dispose();
    this.root.remove();
  }
}
