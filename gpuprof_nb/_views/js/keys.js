// The keyboard. Jupyter has its own uses for most keys, so those that the view takes stop here.
const NATIVE = [" ", "Enter", "ArrowLeft", "ArrowRight", "ArrowUp", "ArrowDown", "Home", "End", "PageUp", "PageDown"];

// With Shift or Ctrl, Enter still runs the cell.
const isPlain = (event) => !(event.ctrlKey || event.metaKey || event.altKey || (event.shiftKey && event.key === "Enter"));

// Leave to the controls inside `root` the keys that they use by themselves.
export function keepKeys(root) {
  root.addEventListener("keydown", (event) => isPlain(event) && NATIVE.includes(event.key) && event.stopPropagation());
}

export function onKeys(node, actions) {
  node.addEventListener("keydown", (event) => {
    if (!isPlain(event) || !actions[event.key]) return;
    event.preventDefault();
    event.stopPropagation();
    actions[event.key](event);
  });
}

// Of these items only one is a stop for Tab. `moves` gives, for each key, the item that it goes to.
export function rove(items, moves, first = items[0]) {
  for (const [i, item] of items.entries()) {
    item.tabIndex = item === first ? 0 : -1;
    item.addEventListener("focus", () => items.forEach((one) => (one.tabIndex = one === item ? 0 : -1)));
    const all = { Home: () => items[0], End: () => items.at(-1), ...moves };
    const goes = Object.entries(all).map(([key, move]) => [key, () => move(i)?.focus()]);
    onKeys(item, { ...Object.fromEntries(goes), Enter: () => item.click(), " ": () => item.click() });
  }
  return items;
}

export function roveRows(rows) {
  return rove(rows, { ArrowUp: (i) => rows[i - 1], ArrowDown: (i) => rows[i + 1] });
}
