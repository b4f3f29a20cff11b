"""Matrix products in float32, on a device whose tensor cores could do them."""

import re
from collections.abc import Iterator

import numpy as np

from gpuprof_nb._analysis.findings.common import Finding, heaviest_call, share
from gpuprof_nb._analysis.findings.pytorch.gain import gain
from gpuprof_nb._analysis.framework.steps import loop_of
from gpuprof_nb._analysis.intervals import length
from gpuprof_nb._analysis.names import kernel_label
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.tables import Recording
from gpuprof_nb._model.units import format_count, format_duration

_AUTOCAST = 'Run the forward pass under torch.autocast("cuda", dtype=torch.{}).'
_TF32 = (
    'Allow TF32 with torch.set_float32_matmul_precision("high"), or gain more with '
    'torch.autocast("cuda", dtype=torch.bfloat16).'
)
# What the tensor cores of each generation take, by the device's name.
_CURES = {
    r"\b(V100S?|GV100|T4G?|TITAN (V|RTX)|RTX 20[678]0|Quadro RTX)\b": _AUTOCAST.format("float16")
    + " In training, scale the loss with torch.amp.GradScaler.",
    r"\b(A(2|10G?|16|30|40|[18]00)|L(4|20|40S?)|G?H(20|[128]00)|G?B(10|[123]00)|RTX|Orin)\b": _TF32,
    r"\b(MI[1-9]\d\d|gfx9(08|0a|4\d|50))": _AUTOCAST.format("bfloat16"),
}
# Libraries put the types in a kernel's name. `Cijk` is rocBLAS's, where `S` is single precision.
_IN_FLOAT32 = r"(?!.*(tf32|tensorop|[sh]1?6?88|wmma))(.*(sgemm|scudnn|f32f32_f32f32)|Cijk_\w{4}_\w{4}_SB?_).*"


def find(recording: Recording) -> Iterator[Finding]:
    loop = loop_of(recording)
    commands, names = loop.tree.commands, loop.tree.commands.sites["name"].cat.categories
    cures = {
        device: cure
        for pattern, cure in reversed(_CURES.items())
        for device, name in recording.device_names.items()
        if re.search(pattern, name)
    }
    sites = commands.sites["name"].isin(names[names.str.fullmatch(_IN_FLOAT32)])
    starts, ends = commands["start_ns"], commands["end_ns"]
    chosen = commands.where(sites & commands.sites["device"].isin(cures)) & (ends != MISSING)
    if not chosen.any():
        return
    total, own_ns = length(starts[chosen], ends[chosen]), loop.tree.device_ns * chosen
    steady = chosen & ~np.append(loop.is_warm_up, True)[loop.of_commands]
    name, device = commands.sites[["name", "device"]].iloc[np.bincount(commands.site, own_ns).argmax()]
    yield Finding(
        "float32 matrix products",
        total,
        *heaviest_call(commands, own_ns),
        f"{format_count(chosen.sum(), 'kernel')} multiplied matrices in float32, most of all "
        f"{kernel_label(recording, name)}, though the {recording.device_names[device][:80]} has tensor cores "
        "that are faster at lower precision. "
        f"They took {format_duration(total)}, {share(total, recording)} of the time."
        + gain(recording, length(starts[steady], ends[steady]) / 2, "With them twice as fast"),
        f"{cures[device]} Check that the loss stays as good.",
    )
