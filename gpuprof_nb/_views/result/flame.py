"""The flame graph's boxes, with their words and colours."""

from collections.abc import Callable
from typing import Any

from gpuprof_nb._analysis import flame
from gpuprof_nb._model.missing import missing_from
from gpuprof_nb._model.names import shorten
from gpuprof_nb._model.tables import Recording
from gpuprof_nb._model.units import format_duration
from gpuprof_nb._views.host_lines import Code
from gpuprof_nb._views.scene import Look

MOST_BOXES, _LONGEST_CODE = 600, 64
_MEANINGS = {
    flame.wall_time: "Commands while a device was busy, and the host's lines while none was.",
    flame.device_time: "Each command's time, under the lines that launched it.",
    flame.host_time: "Where the threads were, waits included, from samples.",
}


def measures(recording: Recording) -> list[str]:
    """Those that would show something. Where commands are missing, so is most of the wall time."""
    lacks = {flame.device_time: "commands", flame.host_time: "host_samples"}
    names = [n for n, one in flame.MEASURES.items() if one not in lacks or recording.tables.size(lacks[one])]
    return [*names[1:], names[0]] if missing_from(recording) else names


def graph(
    recording: Recording, paths: flame.Paths, measure: str, look_of: Callable[[str], Look]
) -> dict[str, Any]:
    times, code = flame.MEASURES[measure](recording, paths), Code(recording.source_of)
    total_ns, rows = times.total(), []
    above: list[flame.Step] = []
    for step, depth, offset_ns, time_ns in flame.boxes(times, MOST_BOXES):
        above[depth:] = [step]
        box: dict[str, Any] = {"kind": step.kind, "name": shorten(step.name), "where": ""}
        if step.kind == flame.LINE and step.file is not None:
            function = step.name and step.name != "<module>" and shorten(step.name)
            place = code.place(step.file, step.line) + (f", in {function}" if function else "")
            text = code.text(step.file, step.line, _LONGEST_CODE)
            box |= {"name": text or place, "where": place if text else ""}
        elif step.kind not in (flame.LIBRARY, flame.REMARK):
            name, colour = look_of(step.name)
            box |= {"kind": "command", "name": name, "where": step.kind, "colour": colour}
        line = next((one for one in reversed(above) if one.kind == flame.LINE), None)
        box |= {"depth": depth, "left": offset_ns / total_ns, "width": time_ns / total_ns}
        box |= {"time": format_duration(time_ns)}
        rows.append(box | {"opens": line and (line.file, line.line)})
    meaning = f"{format_duration(total_ns)} in all. {_MEANINGS[flame.MEASURES[measure]]}"
    return {"boxes": rows, "meaning": meaning if rows else "Nothing was measured in this time."}
