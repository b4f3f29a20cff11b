"""`gpuprof compare`: whether a change helped, and a gate for CI."""

import argparse
import re
import sys
import traceback
from typing import TYPE_CHECKING

from gpuprof_nb._frontends.cli.messages import errors_on_one_line, say, show

if TYPE_CHECKING:
    from gpuprof_nb._analysis.comparison.pair import Pair

FORMATS = ("text", "markdown", "json")
_SLOWER, _ERROR = 1, 2


def read_limit(text: str) -> float:
    """A bare number could be a share or a percentage, so it is refused."""
    if not (match := re.fullmatch(r"\s*([0-9]{1,9}(?:\.[0-9]*)?|\.[0-9]+)\s*%\s*", text)):
        raise argparse.ArgumentTypeError(f"write the limit as a percentage such as 5%, not {text!r}")
    return float(match[1]) / 100


def _gated(pair: "Pair", chosen: str | None) -> list[str]:
    if chosen is not None and chosen not in pair.figures:
        raise ValueError(f"unknown measure {chosen!r}; these runs have: {', '.join(pair.figures)}")
    measures = pair.gated() if chosen is None else [chosen]
    if not (first := pair.figures[measures[0]]).is_whole or first.ratio is None:
        why = (
            " ".join(pair.notes())
            if not first.is_whole
            else "The run from before has none, or a run lacks times."
        )
        raise ValueError(f"the gate cannot judge {measures[0]}. {why}")
    return measures


def _gate_text(pair: "Pair", measures: list[str], limit: float) -> str:
    from gpuprof_nb._views.static.verdicts import change_text

    def listed(names: list[str]) -> str:
        return "; ".join(f"{name}, {change_text(pair.figures[name].ratio or 0)}" for name in names)

    beyond = f"the limit of {100 * limit:g}%"
    if failed := [name for name in measures if pair.is_slower(name, limit)]:
        return f"Failed: beyond both the noise and {beyond}: {listed(failed)}."
    if doubtful := [name for name in measures if (pair.figures[name].ratio or 0) > 1 + limit]:
        return f"Passed: beyond {beyond}, but not beyond the noise: {listed(doubtful)}."
    return f"Passed: no slowdown is beyond {beyond}."


def _compare(arguments: argparse.Namespace) -> bool:
    from gpuprof_nb._api.comparison import Comparison
    from gpuprof_nb._api.readers import load_any
    from gpuprof_nb._views.compared import pages

    if (limit := arguments.fail_above) is None and arguments.measure is not None:
        raise ValueError("--measure needs --fail-above")
    pair = Comparison(load_any(arguments.before), load_any(arguments.after))._pair
    measures = [] if limit is None else _gated(pair, arguments.measure)
    failed = [name for name in measures if pair.is_slower(name, limit)]
    for name in [] if failed else filter(pair.is_obscured, measures):
        if (ratio := pair.figures[name].ratio or 0) > 1 + limit:
            raise ValueError(
                f"the gate cannot judge {name}: it rose {ratio:.2g}-fold, but other processes had the cores "
                "for enough of the time to explain that. Record both runs again on a quieter machine."
            )
    if arguments.format == "json":
        gate = {"limit": limit, "passed": not failed, "measures": measures, "failed": failed}
        show(pages.as_json(pair, gate if measures else None))
    else:
        page = pages.as_text if arguments.format == "text" else pages.as_markdown
        show(page(pair, [_gate_text(pair, measures, limit)] if measures else []))
    return bool(failed)


def compare(arguments: argparse.Namespace) -> None:
    try:
        with errors_on_one_line(_ERROR):
            has_failed = _compare(arguments)
    except Exception:  # Python's own status would read as a slowdown
        say(traceback.format_exc())
        sys.exit(_ERROR)
    if has_failed:
        sys.exit(_SLOWER)
