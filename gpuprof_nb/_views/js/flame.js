// The Flame graph tab: callers above callees, and commands at the bottom.
import { button, element, setText } from "./dom.js";
import { formatValue } from "./format.js";
import { rove } from "./keys.js";
import { Questions } from "./questions.js";

const ROW_HEIGHT = 22;
const TAIL = 10; // characters at the end of a command's name, which stay where there is no room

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
    // Each box comes straight after its caller, or after its elder sibling's boxes.
    const nodes = boxes.map((box) => this.box(box));
    const before = (i, depth) => nodes[boxes.findLastIndex((one, at) => at < i && one.depth === depth)];
    this.graph.replaceChildren(...rove(nodes, {
      ArrowLeft: (i) => before(i, boxes[i].depth),
      ArrowRight: (i) => nodes[boxes.findIndex((one, at) => at > i && one.depth === boxes[i].depth)],
      ArrowUp: (i) => before(i, boxes[i].depth - 1),
      ArrowDown: (i) => (boxes[i + 1]?.depth > boxes[i].depth ? nodes[i + 1] : null),
    }));
  }

  box({ kind, name, where, colour, depth, left, width, time, opens }) {
    const share = width < 0.005 ? "<1%" : formatValue(100 * width, "%");
    const title = [share, time, name, where].filter(Boolean).join(" · ");
    const read = () => setText(this.reading, title);
    const open = () => opens && this.explorer.openSource(...opens);
    const at = kind === "command" && name.length > 2 * TAIL ? name.length - TAIL : name.length;
    const node = element(
      "div",
      { role: "button", title, onpointerenter: read, onfocus: read, onclick: open },
      element("span", {}, element("b", {}, share), " ", name.slice(0, at), at < name.length ? "" : element("i", {}, ` ${where}`)),
      at < name.length ? element("span", {}, name.slice(at)) : "",
    );
    node.dataset.kind = kind;
    Object.assign(node.style, { left: `${100 * left}%`, width: `${100 * width}%`, top: `${ROW_HEIGHT * depth}px`, backgroundColor: colour ?? "" });
    return node;
  }
}
