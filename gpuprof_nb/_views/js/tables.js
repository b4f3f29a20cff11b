// The tables under the plots. Python has written every cell's text.
import { element, remark, swatch, table, tableRow } from "./dom.js";

const TOP = ["name", "kind", "calls", "total", "mean", "share"];

export function topRow([colour, name, ...cells]) {
  return tableRow("td", [[swatch(colour), name], ...cells]);
}

export function topTable(rows) {
  return table(TOP, rows);
}

export function progressTable([headings, ...rows]) {
  return table(headings, rows.map((cells) => tableRow("td", cells, 1)), 1);
}

export function workerTable([headings, ...rows]) {
  return table(headings, rows.map((cells) => tableRow("td", cells)));
}

export function section([title, headings, rows, words, remarks]) {
  const body = rows.length ? table(headings, rows.map((cells) => tableRow("td", cells, words)), words) : "";
  return [element("p", {}, element("b", {}, title)), body, ...remarks.map(remark)];
}

function histogram(bins, colour) {
  const tallest = Math.max(...bins.map(([count]) => count));
  const bars = bins.map(([count, low, high]) => element(
    "div",
    { title: `${count.toLocaleString("en")} from ${low} to ${high}` },
    element("div", { style: `height:${count && Math.max(2, (100 * count) / tallest)}%;background:${colour}` }),
  ));
  const marks = new Set([bins[0][1], bins[Math.floor(bins.length / 2)][1], bins.at(-1)[2]]);
  return element(
    "figure",
    { className: "gpuprof-histogram" },
    element("div", { className: "gpuprof-note" }, "durations"),
    element("div", { className: "gpuprof-bins" }, ...bars),
    element("figcaption", {}, ...[...marks].map((mark) => element("span", {}, mark))),
  );
}

export function kernelDetails({ name, figures, bins, sizes, moreSizes, counters }, colour) {
  const rows = (cells, words) => cells.map((row) => tableRow("td", row, words));
  const parts = [
    bins.length && histogram(bins, colour),
    sizes.length && element("div", {}, table(["size", "calls", "mean"], rows(sizes, 1), 1), moreSizes ? remark(`and ${moreSizes} more`) : ""),
    counters.length && element("div", { className: "gpuprof-counters", tabIndex: 0 }, table(["while it ran", "mean", "from"], rows(counters, 3), 3)),
  ];
  return [
    element("div", { className: "gpuprof-full-name", tabIndex: 0 }, swatch(colour), name),
    remark(figures),
    element("div", { className: "gpuprof-parts" }, ...parts.filter(Boolean)),
  ];
}
