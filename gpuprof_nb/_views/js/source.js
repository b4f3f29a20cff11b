// The Source tab: figures beside each line, opened at one of them.
import { element, remark, table, tableRow } from "./dom.js";

export class Source {
  constructor() {
    this.listings = null;
    this.place = null; // a file and a line, where the user has picked one
    const onchange = () => {
      const { scrollTop } = this.sheet;
      this.show(this.listings);
      this.sheet.scrollTop = scrollTop;
    };
    this.withCalls = element("input", { type: "checkbox", onchange });
    this.toggle = element("label", { title: "Add to each line the figures of the functions that it calls" }, this.withCalls, "include calls");
    this.remarks = element("div");
    this.sheet = element("div", { className: "gpuprof-sheet", tabIndex: 0 });
    this.root = element("div", {}, this.sheet, this.remarks);
  }

  // A line that mostly calls others would show next to nothing by itself.
  pick(file, line, { files }) {
    const [, , own, whole] = files.find((one) => one.file === file)?.rows.find(([number]) => number === line) ?? [];
    const texts = (cells) => String(cells?.map(([text]) => text));
    this.withCalls.checked ||= texts(own) !== texts(whole);
    this.place = [file, line];
  }

  show(listings) {
    const { headings, files, costliest, remarks } = (this.listings = listings);
    const [openFile, openLine] = this.place ?? costliest ?? [];
    let opened = null;
    const rows = files.flatMap(({ file, label, rows: lines }) => [
      element("tr", { className: "gpuprof-file" }, element("td", { colSpan: headings.length + 2 }, label)),
      ...lines.map(([number, code, own, whole], i) => {
        const cells = this.withCalls.checked ? whole : own;
        const row = tableRow("td", [...headings.map((_, column) => cells[column]?.[0] ?? ""), String(number ?? ""), code], 0);
        cells.forEach(([, heat], column) => {
          if (heat) row.cells[column].style.backgroundImage = `linear-gradient(to left, var(--gpuprof-heat) ${100 * heat}%, transparent 0)`;
        });
        row.lastChild.style.textAlign = "left";
        if (lines[i - 1]?.[0] && number > lines[i - 1][0] + 1) row.classList.add("gpuprof-gap");
        if (file === openFile && number === openLine) (opened = row).ariaSelected = true;
        return row;
      }),
    ]);
    const listing = table([...headings, "line", ""], rows, 0);
    listing.classList.add("gpuprof-source");
    this.sheet.replaceChildren(files.length ? listing : remark("No source line was recorded."));
    this.remarks.replaceChildren(...remarks.map(remark));
    // Not scrollIntoView, which would move the notebook too.
    if (opened) this.sheet.scrollTop = opened.offsetTop - this.sheet.clientHeight / 2;
  }
}
