const LONGEST_UNWRAPPED = 20;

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

// Only for the HTML that Python writes for the saved result too, in which it has escaped all names.
export function fromHtml(innerHTML) {
  return element("div", { innerHTML });
}

// In the middle, as _model/names.py does it.
export function cut(name, longest) {
  const head = Math.floor(longest / 2);
  return name.length <= longest ? name : `${name.slice(0, head)}…${name.slice(head + 1 - longest)}`;
}

// The first `words` cells are aligned as words, and the rest as figures.
export function tableRow(tag, cells, words = 2) {
  const aligned = (cell, i) => {
    const node = element(tag, { style: `text-align:${i < words ? "left" : "right"}` }, ...[cell].flat());
    node.classList.toggle("gpuprof-long", i < words && node.textContent.length > LONGEST_UNWRAPPED);
    return node;
  };
  return element("tr", {}, ...cells.map(aligned));
}

export function pickable(row, code, title, onclick) {
  return Object.assign(row, { code, title, onclick });
}

export function table(headings, rows, words = 2) {
  const head = element("thead", {}, tableRow("th", headings, words));
  return element("table", { className: "gpuprof-top" }, head, element("tbody", {}, ...rows));
}

export function remark(text) {
  return element("div", { className: "gpuprof-note" }, text);
}
