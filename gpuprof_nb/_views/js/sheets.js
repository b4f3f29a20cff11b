// The tables of steps, modules and operators, and the chart of how each step was split.
import { element, remark, swatch, table, tableRow } from "./dom.js";

function stepChart({ key, top, ends, columns }) {
  const column = ([title, heights]) => element(
    "div",
    { title },
    ...heights.map((height, part) => element("div", { style: `height:${height}%;background:${key[part][1]}` })),
  );
  const legend = key.map(([name, colour]) => element("span", {}, swatch(colour), name));
  return element(
    "figure",
    { className: "gpuprof-steps" },
    element("figcaption", {}, element("span", {}, `time for a step, up to ${top}`), element("span", {}, ...legend)),
    element("div", {}, ...columns.map(column)),
    element("figcaption", {}, ...[...new Set(ends)].map((end) => element("span", {}, end))),
  );
}

export function sheet({ rows: [headings, ...rows], words, chart, note, count, method }) {
  return element(
    "div",
    {},
    note && !chart ? remark(note) : "",
    table(headings, rows.map((cells) => tableRow("td", cells, words)), words),
    chart ? stepChart(chart) : "",
    note && chart ? remark(note) : "",
    count > rows.length ? remark(`and ${count - rows.length} more in ${method}`) : "",
  );
}
