// The plots from the keyboard: panning, zooming, selecting, and reading bars and counters without a pointer.
import { element, setText } from "./dom.js";
import { onKeys } from "./keys.js";
import { SECOND } from "./panels.js";
import { BAR } from "./run.js";

const PAN = 0.2; // of the width
const HELP = "← → pan · + − zoom · 0 all · N, P next and previous bar · ↑ ↓ lane";
const HELP_TO_PICK = " · Enter highlight";
const HELP_TO_SELECT = " · S select what is in view · Esc clear";

export class Steering {
  constructor(host, view) {
    this.view = view;
    this.lane = 0; // a row
    this.bar = null; // the one being read
    this.help = element("div");
    this.reading = element("div", { role: "status" });
    this.root = element("div", { className: "gpuprof-steering" }, this.reading, this.help);
    Object.assign(host, { tabIndex: 0, role: "application", ariaLabel: `Timeline and counters. ${HELP}` });
    host.addEventListener("focus", () => setText(this.help, HELP + (view.explorer ? HELP_TO_PICK : "") + (view.canSelect ? HELP_TO_SELECT : "")));
    const letters = { n: () => this.step(1), p: () => this.step(-1), s: () => view.canSelect && view.select(view.range) };
    onKeys(host, {
      ...letters,
      ...Object.fromEntries(Object.entries(letters).map(([key, action]) => [key.toUpperCase(), action])),
      ArrowLeft: () => this.pan(-PAN),
      ArrowRight: () => this.pan(PAN),
      ArrowUp: () => this.changeLane(-1),
      ArrowDown: () => this.changeLane(1),
      "+": () => view.zoom(0.5),
      "=": () => view.zoom(0.5),
      "-": () => view.zoom(2),
      0: () => view.setMode("all"),
      Enter: () => this.bar?.[BAR.lane] >= 0 && this.bar[BAR.name] >= 0 && view.explorer?.pick(this.bar[BAR.name]),
      Escape: () => view.canSelect && view.select(null),
    });
  }

  pan(share) {
    const [start, end] = this.view.range;
    const shift = Math.max(-start, share * (end - start));
    this.view.setMode("manual", [start + shift, end + shift]);
  }

  changeLane(by) {
    const { timeline } = this.view;
    this.lane = Math.min(timeline.labels.length - 1, Math.max(0, this.lane + by));
    this.bar = null;
    this.step(1);
  }

  // To the next or the previous bar of the lane, among those in view.
  step(direction) {
    const { timeline, range, counters } = this.view;
    if (!timeline.frame) return;
    const { bars, lanes } = timeline.frame;
    const [code, label] = lanes[(this.lane = Math.min(this.lane, lanes.length - 1))];
    const inView = Array.from({ length: bars.length / BAR.width }, (_, index) => ({ index, bar: bars.slice(index * BAR.width, (index + 1) * BAR.width) }))
      .filter(({ bar }) => bar[BAR.lane] === code && bar[BAR.end] >= range[0] * SECOND && bar[BAR.start] <= range[1] * SECOND)
      .sort((a, b) => a.bar[BAR.start] - b.bar[BAR.start]);
    const at = inView.findIndex(({ bar }) => String(bar) === String(this.bar));
    const found = at < 0 ? inView[0] : inView[at + direction] ?? inView[at];
    this.bar = found?.bar ?? null;
    const lines = found ? [...timeline.describe({}, found.index).children].map((line) => line.textContent) : ["nothing in view"];
    const readings = found ? [...counters.rows.values()].map((counter) => counter.readingAt(found.bar[BAR.start] / SECOND)) : [];
    setText(this.reading, `${label}: ${[...lines, ...readings].join(" · ")}`);
    this.view.requestDraw();
  }

  get span() {
    return this.bar && [this.bar[BAR.start] / SECOND, this.bar[BAR.end] / SECOND];
  }
}
