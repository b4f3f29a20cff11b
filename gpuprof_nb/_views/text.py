"""The result as a text table."""

from gpuprof_nb._model.tables import Recording
from gpuprof_nb._model.units import format_count, format_value
from gpuprof_nb._views.labels import headline
from gpuprof_nb._views.scene import top_rows

HEADINGS = ("name", "kind", "calls", "total", "mean", "share")
_MOST_NOTES, _LONGEST_NOTE, _MOST_COUNTERS = 8, 400, 16


def shown_notes(recording: Recording) -> list[str]:
    notes = [note[:_LONGEST_NOTE] for note in recording.notes[:_MOST_NOTES]]
    more = len(recording.notes) - len(notes)
    return [*notes, f"and {format_count(more, 'more note')} in .notes"] if more else notes


def _printable(text: str) -> str:
    """A name must not move the terminal's cursor."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def _columns(rows: list[tuple[str, ...]]) -> list[str]:
    rows = [tuple(map(_printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(cell.ljust(widths[i]) if i < 2 else cell.rjust(widths[i]) for i, cell in enumerate(row))
        for row in rows
    ]


def _counters(recording: Recording) -> list[tuple[str, ...]]:
    samples, metrics = recording.samples, recording.metrics[recording.metrics["available"]]
    rows: list[tuple[str, ...]] = []
    for metric, device, unit in metrics[["metric", "device", "unit"]].to_numpy()[:_MOST_COUNTERS]:
        values = samples["value"].to_numpy()[(samples["metric"] == metric) & (samples["device"] == device)]
        rows.append((metric, device, format_value(values.mean(), unit), format_value(values.max(), unit)))
    return rows


def as_text(recording: Recording) -> str:
    lines = [f"gpuprof: {headline(recording.duration_ns, len(recording.commands), recording.dropped)}"]
    lines += [_printable(f"{device}: {name}") for device, name in recording.device_names.items()]
    rows, more = top_rows(recording)
    if rows:
        lines += ["", *_columns([HEADINGS, *(row[1:] for row in rows)])]
    if more:
        lines.append(f"and {format_count(more, 'more row')} in summary()")
    if counters := _counters(recording):
        lines += ["", *_columns([("metric", "device", "mean", "peak"), *counters])]
    if notes := shown_notes(recording):
        lines += ["", *(f"Note: {_printable(note)}" for note in notes)]
    return "\n".join(lines)
