"""The scripts that a browser needs, packed for a widget or a page to carry."""

import gzip
import hashlib
import json
from functools import cache
from pathlib import Path

from bokeh.util.paths import static_path

from gpuprof_nb._views.live.figures import templates

# Each after those that it imports.
_MODULES = (
    "format.js",
    "dom.js",
    "run.js",
    "panels.js",
    "heat.js",
    "overlay.js",
    "tables.js",
    "questions.js",
    "curves.js",
    "whatif.js",
    "explore.js",
    "view.js",
)


def script(name: str) -> str:
    return (Path(__file__).parents[1] / "js" / name).read_text("utf-8")


@cache
def bundle() -> tuple[str, bytes]:
    """BokehJS from the installed package, and our own view; with a key under which a page can keep them."""
    content = {
        "bokeh": (static_path() / "js" / "bokeh.min.js").read_text("utf-8"),
        "modules": [(name, script(name)) for name in _MODULES],
        "css": script("view.css"),
    }
    key = hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]
    return key, gzip.compress(json.dumps({**content, "templates": templates()}).encode(), compresslevel=4)
