"""The result as text."""

from collections.abc import Iterator, Sequence
from itertools import islice
from textwrap import wrap

import numpy as np

from gpuprof_nb._analysis.kernel import read_means
from gpuprof_nb._analysis.names import kernel_label
from gpuprof_nb._model.metrics import PROGRESS
from gpuprof_nb._model.names import cut, printable, shorten
from gpuprof_nb._model.tables import Recording
from gpuprof_nb._model.units import format_count, format_value
from gpuprof_nb._views.labels import TOP_FINDINGS, TOP_ROWS, devices_text
from gpuprof_nb._views.lead import pages
from gpuprof_nb._views.result.explorer import Explorer
from gpuprof_nb._views.result.memory import Section, notable
from gpuprof_nb._views.result.tables import PROGRESS_HEADINGS, WORKER_HEADINGS, FindingText

HEADINGS = ("name", "kind", "calls", "total", "mean", "share")
LINE_HEADINGS = ("line", "code", "host time", "share")
_MOST_KERNELS, _KERNEL_WIDTH = 3, 24
_MOST_COUNTERS, _WIDTH = 16, 100


def kernel_counter_rows(recording: Recording) -> list[tuple[str, ...]]:
    """Headings and rows, for counters that were read for each launch of the heaviest kernels."""
    if not recording.tables.size("command_counters"):
        return []
    commands = recording.commands
    counted = commands[commands["id"].isin(recording.command_counters["id"])]
    names = counted.groupby("name", observed=True)["duration_ns"].sum().nlargest(_MOST_KERNELS).index
    means = [{one.metric: one for one in read_means(recording, counted[counted["name"] == n])} for n in names]
    units = {metric: one.unit for own in means for metric, one in own.items()}
    # Shares of a peak say the most at a glance.
    shown = sorted(units, key=lambda metric: units[metric] != "%")[:_MOST_COUNTERS]
    texts = [{metric: format_value(one.mean or 0, one.unit) for metric, one in own.items()} for own in means]
    headings = (
        f"counter ({len(shown)} of {len(units):,})",
        *(cut(kernel_label(recording, name), _KERNEL_WIDTH) for name in names),
    )
    return [headings, *((metric, *(own.get(metric, "NA") for own in texts)) for metric in shown)]


def sheet_tables(explorer: Explorer) -> Iterator[tuple[list[Sequence[str]], int, list[str]]]:
    """Of steps, modules and operators: the headings and first rows, the columns of words, and remarks."""
    for sheet in explorer.sheets.values():
        more = sheet.get("count", 0) - TOP_ROWS
        said = sheet["note"], more > 0 and f"The other {more:,} are in {sheet['method']}."
        yield sheet["rows"][: 1 + TOP_ROWS], sheet["words"], [*filter(None, [" ".join(filter(None, said))])]


def more_remarks(explorer: Explorer) -> list[str]:
    left_out = (
        (len(explorer.top) - TOP_ROWS, "more row", "summary()"),
        (len(explorer.progress) - TOP_ROWS, "more point", "progress()"),
        (len(explorer.workers) - TOP_ROWS, "more worker", "by_worker()"),
        (len(explorer.lead.findings) - TOP_FINDINGS, "more finding", "findings()"),
    )
    return [f"and {format_count(count, noun)} in {method}" for count, noun, method in left_out if count > 0]


def columns(rows: Sequence[Sequence[str]], words: int = 2) -> list[str]:
    """The first `words` are aligned as words, and the rest as figures."""
    rows = [tuple(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(widths[i]) if i < words else cell.rjust(widths[i]) for i, cell in enumerate(row)
        ).rstrip()
        for row in rows
    ]


def findings_text(findings: list[FindingText]) -> list[str]:
    lines = []
    for title, detail, evidence, advice in findings:
        lines.append(printable(f"{title}: {detail}" if detail else title))
        lines += wrap(printable(f"{evidence} {advice}"), _WIDTH, initial_indent="  ", subsequent_indent="  ")
    return lines


def section_text(section: Section) -> list[str]:
    rows = columns([section.headings, *section.rows], section.words) if section.rows else []
    return [printable(section.title), *rows, *(line for one in section.remarks for line in wrap(one, _WIDTH))]


def as_text(explorer: Explorer) -> str:
    recording = explorer.recording
    title = [f"gpuprof: {explorer.headline}"]
    devices = [f"{device}: {name}" for device, name in recording.device_names.items()]
    is_crowd = explorer.workers and len(devices) > TOP_ROWS
    title += map(printable, [devices_text(recording.device_names)] if is_crowd else devices)
    top = [row[1:] for _, row in explorer.top[:TOP_ROWS]]
    counters = [
        (
            shorten(metric.name),
            device,
            *(format_value(f(points[:, 1]), metric.unit) for f in (np.mean, np.max)),
        )
        for device, metric, points in islice(
            (t for t in explorer.tracks if t.device != PROGRESS), _MOST_COUNTERS
        )
    ]
    lead = explorer.lead
    told = lead.change and lead.change.advice and lead.change.basis
    explained = lead.findings[:TOP_FINDINGS] + ([lead.best.text] if lead.best else [])
    reasons = [one._replace(advice="") if one is told else one for one in explained]
    lines, read = explorer.host_lines, kernel_counter_rows(recording)
    paragraphs = (
        title,
        pages.as_lines(lead),
        findings_text(reasons),
        *([*columns(rows, words), *said] for rows, words, said in sheet_tables(explorer)),
        columns([HEADINGS, *top]) if top else [],
        columns([LINE_HEADINGS, *lines]) if lines else [],
        columns([PROGRESS_HEADINGS, *explorer.progress[:TOP_ROWS]], 1) if explorer.progress else [],
        columns([WORKER_HEADINGS, *explorer.workers[:TOP_ROWS]]) if explorer.workers else [],
        columns([("metric", "device", "mean", "peak"), *counters]) if counters else [],
        columns(read, 1) if read else [],
        *map(section_text, notable(explorer.memory)),
        [*more_remarks(explorer), *(f"Note: {printable(note)}" for note in explorer.notes)],
    )
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)
