// What a finished profile adds: finer plots, tables for a range of time, one kernel's details, and what-if.
import { button, element, fromHtml, pickable, remark, setText } from "./dom.js";
import { Flame } from "./flame.js";
import { rove, roveRows } from "./keys.js";
import { SECOND } from "./panels.js";
import { Questions, withMargin } from "./questions.js";
import { sheet } from "./sheets.js";
import { Source } from "./source.js";
import { kernelDetails, progressTable, section, topRow, topTable, workerTable } from "./tables.js";
import { WhatIf } from "./whatif.js";

export class Explorer {
  constructor(view) {
    this.view = view;
    this.run = view.run;
    this.frame = view.run.frame;
    this.redraw = () => view.requestDraw();
    this.whatIf = null; // until its tab is opened
    this.picked = null; // a name's code
    this.selection = null; // in seconds
    this.detail = null; // a frame for a range of time
    this.tables = this.frame.tables;
    this.hasPoints = this.tables.progress.length > 1;
    this.sheets = Object.keys(this.tables.sheets);
    this.tab = this.sheets[0] ?? (this.tables.top.length ? "Kernels" : this.hasPoints ? "Progress" : "Source");
    if (this.frame.outOfMemory) this.tab = "Memory";
    this.flame = new Flame(this);
    this.source = new Source();
    this.zooms = new Questions(this, (frame, { range }) => {
      this.detail = { ...frame, range };
      this.redraw();
    });
    this.selections = new Questions(this, (tables) => this.showTables(tables));
    this.kernels = new Questions(this, (details) => this.kernel.replaceChildren(...kernelDetails(details, this.colourOf(this.picked))));
    this.build();
    this.showTables(this.tables);
  }

  build() {
    const more = [...(this.hasPoints ? ["Progress"] : []), ...(this.frame.byWorker.length > 1 ? ["Workers"] : [])];
    if (this.frame.memory.length) more.push("Memory");
    this.tabs = [...this.sheets, ...(this.tables.top.length ? ["Kernels"] : []), "Flame graph", "Source", ...more, "What if"].map((name) =>
      Object.assign(button(name, "", () => this.open(name)), { role: "tab" }));
    const beside = (by) => (i) => this.tabs.at((i + by) % this.tabs.length);
    rove(this.tabs, { ArrowLeft: beside(-1), ArrowRight: beside(1) }, this.tabs.find((tab) => tab.textContent === this.tab));
    this.scope = element("span", { className: "gpuprof-scope" });
    this.clear = button("Clear", "Go back to the whole profile", () => this.select(null));
    this.status = element("span", { className: "gpuprof-note gpuprof-status" });
    this.figure = element("div");
    this.tabBody = element("div", { className: "gpuprof-sheet", role: "tabpanel", tabIndex: 0 });
    this.kernel = element("div", { className: "gpuprof-kernel", hidden: true });
    const tabs = element("span", { className: "gpuprof-buttons", role: "tablist" }, ...this.tabs);
    this.root = element(
      "div",
      {},
      element("div", { className: "gpuprof-bar" }, tabs, this.scope, this.clear, this.source.toggle, this.status),
      this.figure,
      this.tabBody,
      this.kernel,
      fromHtml(this.frame.notes),
    );
    this.lead = fromHtml(this.frame.lead);
    const place = this.lead.querySelector(".gpuprof-place");
    place?.replaceChildren(button(place.textContent, "Show this line in Source", () => this.openSource(...this.frame.place)));
  }

  open(tab) {
    this.tab = tab;
    this.showTables(this.tables);
    this.redraw();
  }

  openSource(file, line) {
    this.source.pick(file, line, this.tables.sources);
    this.open("Source");
    this.tabs.find((tab) => tab.textContent === "Source").focus({ preventScroll: true });
  }

  colourOf(code) {
    return this.tables.top.find(([own]) => own === code)?.[1][0] ?? "grey";
  }

  showTables(tables) {
    this.tables = tables;
    for (const tab of this.tabs) tab.ariaSelected = tab.textContent === this.tab;
    const whatIf = this.tab === "What if";
    setText(this.scope, whatIf ? "Predicted by replaying this recording" : ["Workers", "Memory"].includes(this.tab) ? "Whole profile" : tables.scope);
    this.clear.hidden = !this.selection;
    const figure = { "Flame graph": this.flame, Source: this.source }[this.tab];
    this.figure.replaceChildren(figure?.root ?? "");
    this.source.toggle.hidden = figure !== this.source || !tables.sources.hasCalls;
    this.tabBody.classList.toggle("gpuprof-whole", this.tab === "Memory");
    this.tabBody.hidden = whatIf || Boolean(figure);
    if (whatIf && !this.whatIf) this.tabBody.after((this.whatIf = new WhatIf(this)).root);
    if (this.whatIf) this.whatIf.root.hidden = !whatIf;
    this.rows = this.tab !== "Kernels" ? [] : roveRows(tables.top.map(([code, cells]) =>
      pickable(topRow(cells), code, "Highlight its launches and show its details", () => this.pick(code))));
    if (figure === this.source) this.source.show(tables.sources);
    else if (figure === this.flame) this.flame.ask();
    else if (this.sheets.includes(this.tab)) this.fill(tables.sheets[this.tab] ? sheet(tables.sheets[this.tab]) : remark("None were recorded in this time."));
    else if (this.tab === "Progress") this.fill(progressTable(tables.progress), tables.morePoints, "progress()");
    else if (this.tab === "Memory") this.tabBody.replaceChildren(...this.frame.memory.flatMap(section));
    else if (this.tab === "Workers") this.fill(workerTable(this.frame.byWorker), this.frame.moreWorkers, "by_worker()");
    else this.fill(this.rows.length ? topTable(this.rows) : "", tables.more, "summary()");
    this.showPick();
  }

  fill(table, more, method) {
    this.tabBody.replaceChildren(table, more ? remark(`and ${more} more in ${method}`) : "");
  }

  showPick() {
    for (const row of this.rows) row.ariaSelected = row.code === this.picked;
    this.kernel.hidden = this.picked === null || this.tab !== "Kernels";
    this.kernels.ask(this.picked === null ? null : { ask: "kernel", picked: this.picked, range: this.selectedNs() });
  }

  selectedNs() {
    return this.selection?.map((time) => Math.round(time * SECOND)) ?? null;
  }

  pick(code) {
    this.picked = code === this.picked ? null : code;
    this.kernel.replaceChildren();
    this.kernels.ask(null);
    this.showPick();
    this.redraw();
  }

  select(range) {
    this.selection = range;
    this.source.place = null;
    this.selections.ask(range && { ask: "tables", range: this.selectedNs() });
    if (!range) this.showTables(this.frame.tables);
    this.redraw();
  }

  // The finest frame at hand for this range. A finer one is asked for, and drawn when it comes.
  frameFor(seconds) {
    const { frame, detail, picked } = this;
    const [start, end] = seconds.map((time) => Math.min(frame.elapsed, Math.max(0, time * SECOND)));
    if (frame.whole || end <= start || (picked === null && end - start >= 0.999 * frame.elapsed)) {
      this.zooms.ask(null);
      return frame;
    }
    this.zooms.ask({ ask: "zoom", range: withMargin(start, end, frame.elapsed), picked });
    return detail && detail.range[0] <= start && end <= detail.range[1] ? detail : frame;
  }
}
