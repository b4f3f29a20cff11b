"""The one change to try first."""

from typing import NamedTuple

from gpuprof_nb._analysis.call_tree import Place
from gpuprof_nb._analysis.findings.common import Finding
from gpuprof_nb._analysis.findings.pytorch.gain import gain_in
from gpuprof_nb._analysis.idle import profiled_ns
from gpuprof_nb._formats.eliding import excerpt
from gpuprof_nb._model.tables import Recording
from gpuprof_nb._model.units import format_duration
from gpuprof_nb._views.host_lines import Code
from gpuprof_nb._views.labels import share_text
from gpuprof_nb._views.result.tables import FindingText
from gpuprof_nb._views.result.what_if import Best

_LONGEST_CODE = 90
# A finding's kind names the fault. This is its cure in a few words.
CURES = {
    "compilation": "Compile ahead of time",
    "slow launch": "Avoid the slow launch",
    "wait in a loop": "Move the wait out of the loop",
    "launch-bound": "Launch fewer, larger kernels",
    "idle device": "Keep the device busy",
    "transfer-bound": "Copy less",
    "copies could overlap": "Overlap copies with kernels",
    "waiting for the DataLoader": "Have each batch ready in time",
    "hidden synchronisation": "Stop waiting for the device in each step",
    "pageable copies": "Copy from pinned memory",
    "launch-bound steps": "Launch fewer kernels in a step",
    "recompilation": "Stop recompiling",
    "float32 matrix products": "Use the tensor cores",
    "unfilled device": "Launch enough threads to fill the device",
    "throttling": "Stop the throttling",
    "exposed communication": "Communicate less, or behind kernels",
    "late rank": "Speed up the late rank",
    "straggler": "Speed up the slowest worker",
    "imbalance": "Share the work out evenly",
}


class Change(NamedTuple):
    title: str
    gain: str
    place: Place
    where: str
    code: str
    advice: str
    basis: FindingText  # the finding or the prediction that it comes from


def _line(recording: Recording, file: str | None, line: int | None) -> tuple[Place, str, str]:
    if file is None or line is None:
        return (None, None), "", ""
    # A notebook saves this, so like any file for others it has no strings or comments.
    code = Code(lambda own: excerpt(recording.source_of(own), {line})).text(file, line, _LONGEST_CODE)
    return (file, line), recording.place_text(file, line), code


def best_change(
    recording: Recording, findings: list[Finding], texts: list[FindingText], best: Best | None
) -> Change | None:
    """A finding has a known cure, so it wins unless halving the best target's time would save more."""
    stake_ns = (findings[0].at_stake_ns or 0) if findings else 0
    if best is not None and best.saved_ns > stake_ns:
        return Change(f"Speed up {best.subject}", best.gain, *_line(recording, *best.place), "", best.text)
    if not stake_ns:
        return None
    gain = f"{share_text(stake_ns / profiled_ns(recording))} of the time at stake"
    gain += f", {rates}" if (rates := gain_in(findings[0].evidence)) else f" ({format_duration(stake_ns)})"
    line = _line(recording, findings[0].file, findings[0].line)
    return Change(CURES.get(findings[0].kind, texts[0].title), gain, *line, texts[0].advice, texts[0])
