// The dashboard's table of cells, which is a widget of its own. Python has written every text.
import { button, element, table, tableRow } from "./dom.js";
import { keepKeys } from "./keys.js";

function render({ model, el }) {
  const leaving = new AbortController();
  const board = () => el.closest(".gpuprof-dashboard");
  const buttons = new Map(); // by the cell's key

  function choose(key) {
    model.set("chosen", key === model.get("chosen") ? "" : key);
    model.save_changes();
  }

  function mark() {
    for (const [key, one] of buttons) one.ariaPressed = key === model.get("chosen");
  }

  function choice(key, text, title) {
    buttons.set(key, button(text, title, () => choose(key)));
    return buttons.get(key);
  }

  function draw() {
    const focused = [...buttons].find(([, one]) => one === document.activeElement)?.[0];
    buttons.clear();
    const all = choice("", "All cells", "Go back to the whole profile");
    const rows = model.get("rows").map(([key, name, code, ...figures]) =>
      tableRow("td", [choice(key, name, "Show what this cell did"), element("code", {}, code), ...figures]));
    const list = element("div", { className: "gpuprof-cell-list tex2jax_ignore" }, table([all, ...model.get("headings")], rows));
    el.replaceChildren(rows.length ? list : "");
    list.scrollTop = list.scrollHeight;
    mark();
    buttons.get(focused)?.focus();
  }

  // The timeline announces a click on a cell's label.
  document.body.addEventListener("gpuprof-cell", (event) => {
    if (!board()?.contains(event.target) || !buttons.has(event.detail)) return;
    event.preventDefault();
    choose(event.detail);
  }, { signal: leaving.signal });
  // For all of the dashboard's controls. This widget is not inside it yet.
  let isKeepingKeys = false;
  document.body.addEventListener("focusin", () => {
    if (isKeepingKeys || !board()) return;
    isKeepingKeys = true;
    keepKeys(board());
  }, { signal: leaving.signal });
  model.on("change:rows", draw);
  model.on("change:chosen", mark);
  draw();
  return () => leaving.abort();
}

export default { render };
