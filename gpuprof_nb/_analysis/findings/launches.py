"""What to say of launch calls that left the device idle."""

import numpy as np

from gpuprof_nb._analysis.findings.common import Finding, heaviest_call, share
from gpuprof_nb._analysis.findings.vendors import is_amd
from gpuprof_nb._analysis.grouping import codes_of, compact
from gpuprof_nb._analysis.launches import SlowLaunches
from gpuprof_nb._analysis.names import kernel_label
from gpuprof_nb._model.names import shorten
from gpuprof_nb._model.tables import Recording
from gpuprof_nb._model.units import format_count, format_duration


def slow_launch(recording: Recording, slow: SlowLaunches, idle: np.ndarray) -> Finding:
    """`idle` has the time for which each left the device idle."""
    commands, total, worst = compact(recording), int(idle.sum()), int(idle.argmax())
    names, firsts = codes_of(commands.sites["name"])[0][commands.site], np.zeros(len(commands), bool)
    firsts[np.unique(names, return_index=True)[1]] = True
    command = commands.sites["name"].iloc[commands.site[slow.command[worst]]]
    count, first_ns = int(np.count_nonzero(idle)), idle[firsts[slow.command]].sum()
    evidence = (
        f"The device idled {format_duration(total)}, {share(total, recording)} of the time, inside "
        f"{format_count(count, 'slow launch call')}. {'The worst' if count > 1 else 'It'} was "
        f"{shorten(slow.names[slow.call[worst]])} for {kernel_label(recording, str(command))}, which took "
        f"{format_duration(slow.end[worst] - slow.start[worst])}."
    )
    if first_ns > total / 2:
        evidence += (
            " That was its first launch in the profile."
            if count == 1
            else f" Of the idle time, {first_ns / total:.0%} came at a kernel's first launch in the profile."
        )
        setting = "HIP_ENABLE_DEFERRED_LOADING=0" if is_amd(recording) else "CUDA_MODULE_LOADING=EAGER"
        advice = (
            "A kernel's code is loaded when it is first launched. Run the work once before you profile or "
            f"time it, or set {setting} to load all kernels at start-up."
        )
    else:
        advice = (
            "These were not first launches. See whether the thread lost its core to other work, or another "
            "thread held the driver's lock, as while it allocates or frees memory."
        )
    return Finding("slow launch", total, *heaviest_call(commands, idle, slow.command), evidence, advice)
