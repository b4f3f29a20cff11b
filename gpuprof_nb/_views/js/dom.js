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
