// The document in JupyterLab and Notebook 7. A reloaded page gets no output of a cell that was running, and
// Jupyter drops some in a flood, so the page puts such a result in the notebook itself.

const adopted = new WeakMap(); // execution counts, by cell

function outputsOf({ outputs }) {
  return Array.from({ length: outputs?.length ?? 0 }, (_, i) => outputs.get(i));
}

// `origin` is the execution that made the result. `sawStart` says whether this page has heard the run from its start.
export function keepResult(notebook, run, { data, cell: origin, wasCleared }, sawStart) {
  const cells = [...(notebook?.cells ?? [])];
  const has = (text) => (output) => String(output.data["text/html"]).includes(text);
  const own = cells.flatMap(outputsOf).filter(has(`data-run="${run}"`));
  for (const output of own.filter(has(`data-run="${run}" data-waiting`))) output.setData({ data });
  const cell = cells.find(({ id }) => id === origin?.id);
  if (own.length || !cell?.outputs) return;
  const isRunning = cell.executionState === "running";
  const ranHere = sawStart && (isRunning || cell.executionCount === origin.count) && adopted.get(cell) !== origin.count;
  if (ranHere ? !wasCleared : isRunning || cell.sharedModel.getSource() !== origin.source) return;
  if (!ranHere && adopted.get(cell) !== origin.count) adopt(cell, origin.count);
  cell.outputs.add({ output_type: "display_data", data, metadata: {} });
}

// Do what running the cell did in the lost page.
function adopt(cell, count) {
  if (cell.executionCount !== null) cell.outputs.clear(); // they are an earlier execution's
  cell.executionCount = count;
  cell.trusted ||= !cell.outputs.length;
  adopted.set(cell, count);
}
