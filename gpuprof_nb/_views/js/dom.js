// Strings become text nodes, so that a kernel's name is never read as HTML.
export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export function swatch(colour) {
  return element("span", { style: `color:${colour}` }, "■ ");
}

export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export function button(text, title, onclick) {
  return element("button", { type: "button", title, onclick }, text);
}

// The first `words` cells are aligned as words, and the rest as figures.
export function tableRow(tag, cells, words = 2) {
  const aligned = (cell, i) => element(tag, { style: `text-align:${i < words ? "left" : "right"}` }, ...[cell].flat());
  return element("tr", {}, ...cells.map(aligned));
}

export function pickable(row, code, title, pick) {
  const onkeydown = (event) => {
    if (event.key !== "Enter") return;
    event.stopPropagation();
    pick();
  };
  return Object.assign(row, { code, title, tabIndex: 0, onclick: pick, onkeydown });
}

export function table(headings, rows, words = 2) {
  const head = element("thead", {}, tableRow("th", headings, words));
  return element("table", { className: "gpuprof-top" }, head, element("tbody", {}, ...rows));
}

export function remark(text) {
  return element("div", { className: "gpuprof-note" }, text);
}
