"""The lead as HTML, which the saved result and the interactive one share, and as text."""

from collections.abc import Sequence
from html import escape
from textwrap import wrap
from typing import NamedTuple

from gpuprof_nb._model.names import printable
from gpuprof_nb._model.units import format_count, format_duration
from gpuprof_nb._views.labels import TOP_FINDINGS, share_text
from gpuprof_nb._views.lead.change import Change
from gpuprof_nb._views.lead.split import Part, Split
from gpuprof_nb._views.markup import MUTED, folded, styled
from gpuprof_nb._views.result.tables import FindingText
from gpuprof_nb._views.result.what_if import Best

_LEAST_SHARE = 0.005
_BAR_LENGTH, _WIDTH = 60, 100
_FILLS = "█▒#=░+:·"


class Lead(NamedTuple):
    split: Split
    change: Change | None
    findings: list[FindingText]
    best: Best | None


def _shares(parts: Sequence[Part]) -> list[tuple[Part, float]]:
    whole_ns = sum(part.ns for part in parts)
    return [(part, part.ns / whole_ns) for part in parts if part.ns > _LEAST_SHARE * whole_ns]


def _piece_html(part: Part, share: float) -> str:
    """What has no room wraps to a second line, which is out of sight."""
    words = (
        styled(escape(one), "display:inline-block;margin-left:5px;white-space:nowrap")
        for one in (share_text(share), part.name)
    )
    return styled(
        styled(
            "&#8203;" + "".join(words),
            "display:block;height:24px;border-left:1px solid #fff;white-space:normal",
        ),
        f"display:inline-block;width:{99.9 * share:.2f}%;vertical-align:top;overflow:hidden;"
        f"line-height:24px;color:#111;background-color:{part.colour}",
    )


def _key_html(part: Part) -> str:
    name = escape(part.name) + ":" * part.name[-1:].isdigit()  # or a line's number would run into its time
    words = styled("■", f"color:{part.colour}"), name, styled(format_duration(part.ns), MUTED)
    return styled(" ".join(words), "display:inline-block;margin-right:14px")


def _bar_html(parts: Sequence[Part]) -> str:
    """A part that has room is named on the bar. The key names all, in the same order."""
    if not (shares := _shares(parts)):
        return ""
    bar = "".join(_piece_html(*one) for one in shares)
    key = " ".join(_key_html(part) for part, _ in shares)
    return (
        f'<div class="gpuprof-split" style="white-space:nowrap">{bar}</div>'
        f'<div class="gpuprof-key" style="margin:3px 0 8px">{key}</div>'
    )


def _finding_html(finding: FindingText, name: str) -> str:
    title, detail, evidence, advice = map(escape, finding)
    return folded(f"{title} {styled(detail, MUTED)}", f"{evidence} <i>{advice}</i>", name)


def _change_html(change: Change, name: str) -> str:
    title, gain, where, code, advice = map(
        escape, (change.title, change.gain, change.where, change.code, change.advice)
    )
    reason = escape(change.basis.evidence if advice else f"{change.basis.evidence} {change.basis.advice}")
    why = f"Why: {change.basis.title}" if advice else "The prediction"
    rows = (
        styled(f"{styled('Best change:', MUTED)} <b>{title}</b> · {gain}", "font-size:14px"),
        # Without a line, only the evidence says where.
        f'<span class="gpuprof-place">{where}</span> ' + (code and f"<code>{code}</code>")
        if where
        else f'<span class="{name}">{reason}</span>',
        advice,
        where and folded(styled(escape(why), MUTED), reason, name),
    )
    return (
        '<div class="gpuprof-change" style="border-left:3px solid #3f8fdd;padding-left:10px;margin:0 0 4px">'
        f"{''.join(f'<div>{row}</div>' for row in rows if row)}</div>"
    )


def as_html(lead: Lead, most_findings: int | None = None) -> str:
    change, findings = lead.change, lead.findings[:most_findings]
    named = [(one, "gpuprof-finding") for one in findings]
    if (best := lead.best) is not None:
        is_basis = change is not None and change.basis is best.text
        brief = best.text._replace(detail=" · ".join(filter(None, (best.text.detail, best.gain))))
        named.insert(TOP_FINDINGS, (best.text if is_basis else brief, "gpuprof-best"))
    first = [_change_html(change, name) for one, name in named if change and one is change.basis]
    rest = [_finding_html(one, name) for one, name in named if not change or one is not change.basis]
    if len(more := rest[TOP_FINDINGS:]) > 1:
        rest[TOP_FINDINGS:] = [folded(format_count(len(more), "more finding"), "".join(more), "gpuprof-more")]
    sentence = escape(lead.split.sentence)
    return (
        '<div class="gpuprof-lead" style="overflow-wrap:break-word;margin-bottom:8px">'
        f'<div class="gpuprof-sentence" style="font-size:16px;margin:2px 0 8px"><b>{sentence}</b></div>'
        f"{_bar_html(lead.split.parts)}{''.join(first)}"
        f'<div style="padding-left:13px">{"".join(rest)}</div></div>'
    )


def as_lines(lead: Lead) -> list[str]:
    """Without the evidence, which a text has further down."""
    lines = wrap(printable(lead.split.sentence), _WIDTH)
    if shares := list(zip(_FILLS, _shares(lead.split.parts), strict=False)):
        bar = "".join(fill * max(1, round(share * _BAR_LENGTH)) for fill, (_, share) in shares)
        key = (f"{fill} {printable(part.name)} {share_text(share)}" for fill, (part, share) in shares)
        lines += [bar, "  ".join(key)]
    if (change := lead.change) is not None:
        lines += ["", printable(f"Best change: {change.title} · {change.gain}")]
        for text in (": ".join(filter(None, (change.where, change.code))), change.advice):
            lines += wrap(printable(text), _WIDTH, initial_indent="  ", subsequent_indent="  ")
    return lines
