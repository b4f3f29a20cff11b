// The plot of gain against speed-up.
import { swatch } from "./dom.js";
import { ceiling } from "./format.js";
import { Panel, tooltip } from "./panels.js";

const percents = (ticks) => ticks.map((tick) => `${Number((100 * tick).toPrecision(3))}%`);

export class Curves extends Panel {
  constructor(bundle) {
    super(bundle, "curves", () => {});
    this.curves = [];
    for (const axis of [this.yAxis, ...this.plot.below]) axis.formatter.doFormat = percents;
  }

  plotAll({ speedups, curves }, target) {
    // The chosen one last, since curves often lie on each other.
    this.curves = [...curves].reverse().sort((a, b) => (a.target === target) - (b.target === target));
    const column = (of) => this.curves.map(of);
    this.model("curves").data = {
      xs: column(() => speedups),
      ys: column(({ gains }) => gains),
      colour: column(({ colour }) => colour),
      width: column((curve) => (curve.target === target ? 3 : 1.5)),
      alpha: column((curve) => (curve.target === target ? 1 : 0.7)),
    };
    const gains = curves.flatMap((curve) => curve.gains);
    const [low, top] = [Math.min(...gains), ceiling(Math.max(0.01, ...gains))];
    this.plot.y_range.setv({ start: low - 0.04 * (top - low), end: top + 0.04 * (top - low) });
  }

  mark(speedup, gain) {
    this.model("marker").data = { x: [speedup], y: [gain], colour: [this.curves.at(-1).colour] };
  }

  describe(_, index) {
    const curve = this.curves[index];
    return curve ? tooltip([swatch(curve.colour), curve.cells[0]], `gains at most ${curve.cells.at(-1)}`) : null;
  }
}
