"""The scripts that a browser needs, packed for a widget or a page to carry."""

import gzip
import hashlib
import json
from functools import cache
from importlib.util import find_spec
from pathlib import Path

# Each after those that it imports.
_MODULES = (
    "bokeh.js",
    "format.js",
    "dom.js",
    "keys.js",
    "notebook.js",
    "pacing.js",
    "run.js",
    "figures.js",
    "panels.js",
    "counters.js",
    "heat.js",
    "hostkey.js",
    "overlay.js",
    "steering.js",
    "tables.js",
    "sheets.js",
    "questions.js",
    "flame.js",
    "source.js",
    "curves.js",
    "whatif.js",
    "explore.js",
    "moving.js",
    "view.js",
)


def script(name: str) -> str:
    return (Path(__file__).parents[1] / "js" / name).read_text("utf-8")


@cache
def bundle() -> tuple[str, bytes]:
    """BokehJS from the installed package, and our own view; with a key under which a page can keep them."""
    spec = find_spec("bokeh")  # importing it takes half a second
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("No module named 'bokeh'")
    content = {
        "bokeh": (Path(spec.origin).parent / "server/static/js/bokeh.min.js").read_text("utf-8"),
        "modules": [(name, script(name)) for name in _MODULES],
        "css": script("view.css"),
    }
    text = json.dumps(content).encode()
    return hashlib.sha256(text).hexdigest()[:16], gzip.compress(text, compresslevel=1)
