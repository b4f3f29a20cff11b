"""Run the tour without a browser, print its summaries, and write it as an HTML page."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from nbclient import NotebookClient
from nbconvert import HTMLExporter
from traitlets.config import Config


def main(page: Path) -> None:
    tour = Path(__file__).with_name("00-tour.ipynb")
    notebook = nbformat.read(tour, as_version=4)
    with TemporaryDirectory() as sockets:
        config = Config({"KernelManager": {"transport": "ipc", "ip": f"{sockets}/kernel"}})
        NotebookClient(notebook, config=config, store_widget_state=False).execute(cwd=str(tour.parent))
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            if (text := output.get("data", {}).get("text/plain", "")).startswith("gpuprof:"):
                print(text, end="\n\n")
    # With no script URLs, the page makes no request when it is opened.
    exporter = HTMLExporter(mathjax_url="", require_js_url="", mermaid_js_url="", jquery_url="")
    html, _ = exporter.from_notebook_node(notebook, {"metadata": {"name": "A tour of gpuprof"}})
    page.parent.mkdir(parents=True, exist_ok=True)
    page.write_text(html, encoding="utf-8")
    print(f"Wrote {page}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
