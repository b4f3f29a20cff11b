// What a finished profile adds: finer plots, tables for a range of time, and one kernel's details.
import { button, element, remark, setText } from "./dom.js";
import { SECOND } from "./panels.js";
import { findingList, kernelSheet, sourceTables, topRow, topTable } from "./sheets.js";

const SLOW_ANSWER_MS = 700;

// One question of a kind at a time: a drag would otherwise queue hundreds. Only the newest counts.
class Questions {
  constructor(explorer, take) {
    this.explorer = explorer;
    this.take = take;
    this.wanted = null;
    this.waiting = false;
  }

  ask(question) {
    if (JSON.stringify(question) === JSON.stringify(this.wanted)) return;
    this.wanted = question;
    if (!this.waiting) this.send();
  }

  async send() {
    const { explorer } = this;
    this.waiting = true;
    for (let sent = null; this.wanted && sent !== this.wanted;) {
      sent = this.wanted;
      const slow = setTimeout(() => setText(explorer.status, "waiting for the kernel…"), SLOW_ANSWER_MS);
      const answer = await explorer.run.ask(sent);
      clearTimeout(slow);
      setText(explorer.status, answer.error ?? "");
      if (!answer.error && sent === this.wanted) this.take(answer, sent);
    }
    this.waiting = false;
  }
}

export class Explorer {
  constructor(run, redraw) {
    this.run = run;
    this.frame = run.frame;
    this.redraw = redraw;
    this.picked = null; // a name's code
    this.selection = null; // in seconds
    this.detail = null; // a frame for a range of time
    this.tab = "Kernels";
    this.sheets = this.frame.sheets;
    this.zooms = new Questions(this, (frame, { range }) => {
      this.detail = { ...frame, range };
      redraw();
    });
    this.tables = new Questions(this, (sheets) => this.showSheets(sheets));
    this.kernels = new Questions(this, (sheet) => this.kernel.replaceChildren(...kernelSheet(sheet, this.colourOf(this.picked))));
    this.build();
    this.showSheets(this.sheets);
  }

  build() {
    this.tabs = ["Kernels", "Source"].map((name) => Object.assign(
      button(name, "", () => {
        this.tab = name;
        this.showSheets(this.sheets);
      }),
      { role: "tab" },
    ));
    this.scope = element("span", { className: "gpuprof-scope" });
    this.clear = button("Clear", "Go back to the whole profile", () => this.select(null));
    this.status = element("span", { className: "gpuprof-note gpuprof-status" });
    this.sheet = element("div", { className: "gpuprof-sheet" });
    this.kernel = element("div", { className: "gpuprof-kernel", hidden: true });
    const tabs = element("span", { className: "gpuprof-buttons", role: "tablist" }, ...this.tabs);
    this.root = element(
      "div",
      {},
      ...findingList(this.frame.findings),
      element("div", { className: "gpuprof-bar" }, tabs, this.scope, this.clear, this.status),
      this.sheet,
      this.kernel,
      ...this.frame.notes.map(remark),
    );
  }

  colourOf(code) {
    return this.sheets.top.find(([own]) => own === code)?.[1][0] ?? "grey";
  }

  showSheets(sheets) {
    this.sheets = sheets;
    for (const tab of this.tabs) tab.ariaSelected = tab.textContent === this.tab;
    setText(this.scope, sheets.scope);
    this.clear.hidden = !this.selection;
    this.rows = this.tab === "Source" ? [] : sheets.top.map(([code, cells]) => Object.assign(topRow(cells), {
      code,
      tabIndex: 0,
      title: "Highlight its launches and show its details",
      onclick: () => this.pick(code),
      onkeydown: (event) => {
        if (event.key !== "Enter") return;
        event.stopPropagation();
        this.pick(code);
      },
    }));
    const kernels = this.rows.length ? [topTable(this.rows)] : [];
    if (sheets.more) kernels.push(remark(`and ${sheets.more} more in summary()`));
    this.sheet.replaceChildren(...(this.tab === "Source" ? sourceTables(sheets.sources) : kernels));
    this.showPick();
  }

  showPick() {
    for (const row of this.rows) row.ariaSelected = row.code === this.picked;
    this.kernel.hidden = this.picked === null || this.tab === "Source";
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
    this.tables.ask(range && { ask: "tables", range: this.selectedNs() });
    if (!range) this.showSheets(this.frame.sheets);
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
    const margin = (end - start) / 8; // so that a short pan stays sharp
    const range = [Math.floor(Math.max(0, start - margin)), Math.ceil(Math.min(frame.elapsed, end + margin))];
    this.zooms.ask({ ask: "zoom", range, picked });
    return detail && detail.range[0] <= start && end <= detail.range[1] ? detail : frame;
  }
}
