"""The interactive view as one HTML file, which needs no kernel and no network."""

import gzip
import json
from base64 import b64encode
from html import escape
from typing import Any

from gpuprof_nb._analysis.kernel import Kernels
from gpuprof_nb._model.units import format_count
from gpuprof_nb._views.live.bundle import bundle, script
from gpuprof_nb._views.notes import notes_html
from gpuprof_nb._views.result.explorer import Explorer
from gpuprof_nb._views.result.tables import kernel_details
from gpuprof_nb._views.scene import MOST_BARS, MOST_POINTS, Message
from gpuprof_nb._views.static.html import as_html

# With no kernel to ask, the page carries finer copies of the plots, each this much finer than the overview.
_FINER = (8, 64)
_MOST_POINTS = 500_000
_RUN = "page"
# It carries coarse timelines for two points of each curve, up to this many rows in the profile.
_DRAWN = (0.0, 0.5, 1.0)
_MOST_ROWS_REPLAYED, _PREDICTED_BARS = 30_000, 600


def _packed(data: bytes) -> str:
    return b64encode(gzip.compress(data, compresslevel=3, mtime=0)).decode()


def _encoded(message: Message) -> list[str]:
    content, buffers = message
    return [_packed(part) for part in (json.dumps(content).encode(), *buffers)]


def _what_if(explorer: Explorer) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """The whole profile's curves, with their verdicts, and some timelines for each target."""
    what_if, predictions = explorer.what_if, {}
    if what_if.rows > _MOST_ROWS_REPLAYED:
        return {"reason": "This page is of a profile too large to carry its predictions; use what_if()."}, {}
    curves: dict[str, Any] = what_if.curves(None) | {"points": []}
    for curve in curves.get("curves", ()):
        curve["verdicts"] = what_if.verdicts(curve["gains"])
        for speedup in _DRAWN:
            question = {"target": curve["target"], "speedup": speedup}
            key = f"{curve['target']} {speedup:g}" if speedup else "recorded"
            if key not in predictions:
                message = what_if.predicted(question, 0, explorer.recording.duration_ns, _PREDICTED_BARS)
                predictions[key] = _encoded(message)
    return curves, predictions


def as_page(explorer: Explorer, title: str) -> str:
    final, buffers = explorer.message()
    levels = []
    for factor in () if final["whole"] else _FINER:
        points = min(factor * MOST_POINTS, max(MOST_POINTS, _MOST_POINTS // max(1, len(explorer.tracks))))
        levels.append(explorer.scene(0, explorer.recording.duration_ns, None, factor * MOST_BARS, points))
    if len(explorer.timeline) > _FINER[-1] * MOST_BARS:
        note = f"This page merges its {format_count(len(explorer.timeline), 'bar')} even at the closest zoom."
        final["notes"] += notes_html([note])
    known, names = Kernels(explorer.recording), explorer.timeline.names
    kernels = {code: kernel_details(known, names[code]) for code, _ in final["tables"]["top"]}
    flames = {name: explorer.answer({"ask": "flame", "measure": name})[0] for name in final["measures"]}
    curves, predictions = _what_if(explorer)
    final |= {"offline": True, "kernels": kernels, "flames": flames, "curves": curves}
    key, packed = bundle()
    data = {
        "traits": {"run": _RUN, "bundle_key": key},
        "bundle": b64encode(packed).decode(),
        "loader": b64encode(script("loader.js").encode()).decode(),
        "final": _encoded((final, buffers)),
        "levels": [_encoded(level.message()) for level in levels],
        "predictions": predictions,
        "mostBars": MOST_BARS,
        "mostPoints": MOST_POINTS,
    }
    # Whatever users named is inside base64, so nothing in the data can end its element.
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="connect-src data: blob:">
<title>{escape(title)}</title><link rel="icon" href="data:,">
<style>:root {{ color-scheme: light dark }} body {{ font: 13px system-ui, sans-serif; margin: 16px }}</style>
</head><body>{as_html(explorer, _RUN)}
<script type="application/json" id="gpuprof-data">{json.dumps(data)}</script>
<script type="module">{script("page.js")}</script>
</body></html>
"""
