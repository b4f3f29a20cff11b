// The What if tab: curves for the top targets, and the timeline that a chosen speed-up would give.
import { Curves } from "./curves.js";
import { element, pickable, remark, setText, table } from "./dom.js";
import { roveRows } from "./keys.js";
import { SECOND, Timeline } from "./panels.js";
import { Questions, withMargin } from "./questions.js";
import { topRow } from "./tables.js";

const HEADINGS = ["target", "kind", "twice as fast", "at most"];
const LANE_HEIGHT = 22;

// A timeline, and the newest answer to its question.
class Replayed {
  constructor(explorer, onAnswer) {
    this.frame = null;
    this.timeline = new Timeline(explorer.view.bundle, explorer.view.onMoved, LANE_HEIGHT);
    this.questions = new Questions(explorer, (frame, question) => {
      this.frame = frame;
      onAnswer(frame, question);
      explorer.redraw();
    });
  }

  draw(question, range, ink) {
    this.questions.ask(question);
    if (!this.frame) return;
    this.timeline.draw(this.frame, null, ...range, ink);
    this.timeline.caption(...range);
  }
}

export class WhatIf {
  constructor(explorer) {
    this.explorer = explorer;
    this.answer = null;
    this.target = null;
    this.point = null;
    this.curves = new Curves(explorer.view.bundle);
    this.recorded = new Replayed(explorer, () => {});
    this.predicted = new Replayed(explorer, ({ verdict, gain, drawn }, { speedup }) => {
      setText(this.caption, drawn ? `As predicted with ${100 * drawn}% less time` : "As predicted");
      setText(this.verdict, verdict);
      this.curves.mark(speedup, gain);
    });
    this.build();
    this.questions = new Questions(explorer, (answer, { point }) => this.show(answer, point));
    this.questions.ask({ ask: "curves", point: null });
  }

  build() {
    const { explorer } = this;
    const onchange = () => this.questions.ask({ ask: "curves", point: this.answer.points[this.picker.selectedIndex - 1] ?? null });
    this.picker = element("select", { onchange });
    const step = explorer.frame.offline ? 10 : 1;
    this.slider = element("input", {
      type: "range", min: 0, max: 100, step, value: 50, ariaLabel: "speed-up", oninput: explorer.redraw,
    });
    for (const control of [this.picker, this.slider]) control.dataset.lmSuppressShortcuts = true;
    this.choice = element("label", { className: "gpuprof-bar" }, "Gain of", this.picker);
    this.targets = element("div", { className: "gpuprof-sheet" });
    this.question = element("span");
    this.verdict = element("b", { className: "gpuprof-verdict" });
    this.remarks = element("div");
    this.caption = remark("As predicted");
    this.body = element(
      "div",
      { hidden: true },
      element("div", { className: "gpuprof-parts" }, this.curves.root, element("div", {}, this.choice, this.targets)),
      element("div", { className: "gpuprof-bar" }, this.slider, this.question, this.verdict),
      remark("As recorded. Commands off the critical path are faint."),
      this.recorded.timeline.root,
      this.caption,
      this.predicted.timeline.root,
    );
    this.root = element("div", { className: "gpuprof-what-if" }, this.body, this.remarks);
  }

  show(answer, point) {
    this.remarks.replaceChildren(...(answer.reason ? [answer.reason] : answer.caveats.map((text) => `Caveat: ${text}`)).map(remark));
    if (answer.reason) return;
    if (!this.answer) this.picker.append(...["the whole profile", ...answer.points].map((name) => element("option", {}, name)));
    this.choice.hidden = !answer.points.length;
    this.body.hidden = false;
    this.answer = answer;
    this.point = point;
    this.rows = roveRows(answer.curves.map(({ target, colour, cells }) =>
      pickable(topRow([colour, ...cells]), target, "Speed this one up", () => this.pick(target))));
    this.targets.replaceChildren(table(HEADINGS, this.rows));
    this.pick((answer.curves.find(({ target }) => target === this.target) ?? answer.curves[0]).target);
  }

  pick(target) {
    this.target = target;
    for (const row of this.rows) row.ariaSelected = row.code === target;
    this.curves.plotAll(this.answer, target);
    this.explorer.redraw();
  }

  draw(seconds, ink) {
    if (this.root.hidden || !this.answer) return;
    const { elapsed } = this.explorer.frame;
    const [start, end] = seconds.map((time) => Math.min(elapsed, Math.max(0, time * SECOND)));
    const { target, point } = this;
    const [name] = this.answer.curves.find((curve) => curve.target === target).cells;
    setText(this.question, `${name} takes ${this.slider.value}% less time`);
    const asked = { ask: "predict", range: withMargin(start, end, elapsed) };
    this.curves.show(0, 1.02, ink);
    this.recorded.draw({ ...asked, target: 0, speedup: 0 }, seconds, ink);
    this.predicted.draw({ ...asked, target, point, speedup: this.slider.value / 100 }, seconds, ink);
  }

  dispose() {
    for (const panel of [this.curves, this.recorded.timeline, this.predicted.timeline]) panel.dispose();
  }
}
