// The Flame graph tab: callers above callees, and commands at the bottom.
import { button, element, setText } from "./dom.js";
import { formatValue } from "./format.js";
import { Questions } from "./questions.js";

const ROW_HEIGHT = 22;
const LEAST_FOCUSABLE = 0.01; // of the width, so that Tab gets through the graph

export class Flame {
  constructor(explorer) {
    this.explorer = explorer;
    [this.measure] = explorer.frame.measures;
    this.meaning = "";
    this.choices = explorer.frame.measures.map((name) => button(name, "", () => {
      this.measure = name;
      this.ask();
    }));
    this.reading = element("span", { className: "gpuprof-reading" });
    this.graph = element("div", { onpointerleave: () => setText(this.reading, this.meaning) });
    this.root = element(
      "div",
      { className: "gpuprof-flame" },
      element("div", { className: "gpuprof-bar" }, element("span", { className: "gpuprof-buttons" }, ...this.choices), this.reading),
      this.graph,
    );
    this.questions = new Questions(explorer, (answer) => this.show(answer));
  }

  ask() {
    for (const choice of this.choices) choice.ariaPressed = choice.textContent === this.measure;
    this.questions.ask({ ask: "flame", measure: this.measure, range: this.explorer.selectedNs() });
  }

  show({ boxes, meaning }) {
    setText(this.reading, (this.meaning = meaning));
    this.graph.style.height = `${ROW_HEIGHT * Math.max(0, ...boxes.map(({ depth }) => depth + 1))}px`;
    this.graph.replaceChildren(...boxes.map((box) => this.box(box)));
  }

  box({ kind, name, where, colour, depth, left, width, time, opens }) {
    const share = width < 0.005 ? "<1%" : formatValue(100 * width, "%");
    const title = [share, time, name, where].filter(Boolean).join(" · ");
    const read = () => setText(this.reading, title);
    const open = () => opens && this.explorer.openSource(...opens);
    const onkeydown = (event) => {
      if (event.key !== "Enter") return;
      event.stopPropagation();
      open();
    };
    const node = element(
      "div",
      { role: "button", title, tabIndex: width < LEAST_FOCUSABLE ? -1 : 0, onpointerenter: read, onfocus: read, onclick: open, onkeydown },
      element("span", {}, element("b", {}, share), " ", name, " ", element("i", {}, where)),
    );
    node.dataset.kind = kind;
    Object.assign(node.style, { left: `${100 * left}%`, width: `${100 * width}%`, top: `${ROW_HEIGHT * depth}px`, backgroundColor: colour ?? "" });
    return node;
  }
}
