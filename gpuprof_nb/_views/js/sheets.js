// The tables of steps, modules and operators, and the chart of how each step was split.
import { element, remark, table, tableRow } from "./dom.js";

// A texture for each part, so that colour is not all that tells them apart.
const stripes = (angle) => `repeating-linear-gradient(${angle}deg, rgb(0 0 0 / 22%) 0 1px, transparent 1px 5px),`;
const TEXTURES = ["", stripes(45), stripes(0), stripes(135), stripes(45) + stripes(135)];

function stepChart({ key, top, ends, columns }) {
  const fill = (part) => `background:${TEXTURES[part]}${key[part][1]}`;
  const column = ([title, heights]) => element(
    "div",
    { title },
    ...heights.map((height, part) => element("div", { style: `height:${height}%;${fill(part)}` })),
  );
  const legend = key.map(([name], part) => element("span", {}, element("i", { style: fill(part) }), name));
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
