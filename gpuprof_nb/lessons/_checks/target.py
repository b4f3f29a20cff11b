"""Lesson 5: choosing the kernel to optimise."""

from collections.abc import Callable

import pandas as pd

from gpuprof_nb._api.profile import Profile
from gpuprof_nb.lessons._checks import name_mistake, require
from gpuprof_nb.lessons._checks._made_up import WAIT, launch, made_up, work

_PIPELINES = (
    # The biggest kernel is hidden behind the host's work.
    (launch("filter", 100), work(400), WAIT, launch("resize", 60), launch("sharpen", 5), WAIT),
    # Halving the first gains 40 ms, and no more can be gained there. Halving the second gains 30 of its 60.
    (launch("sharpen", 100), work(60), WAIT, launch("filter", 60), launch("resize", 5), WAIT),
)


def _gains(profile: Profile, speedup: float = 0.5) -> "pd.Series[float]":
    return profile.what_if(speedups=speedup).query("kind == 'kernel'").set_index("target")["gain"]


_MISTAKES: dict[str, Callable[[Profile], object]] = {
    "You chose the kernel that takes the most time. In a test pipeline it runs while the host is busy, and "
    "halving it gains nothing. Rank by `what_if`'s `gain`.": lambda profile: profile.summary()["name"][0],
    "You chose the kernel that would gain most if it took no time at all. Twice as fast is `speedups=0.5`.": (
        lambda profile: _gains(profile, 1).idxmax()
    ),
    "You chose the kernel with the least `gain`. More is better.": lambda profile: _gains(profile).idxmin(),
}


def verify(best_kernel: Callable[[Profile], object]) -> str:
    profiles = [made_up(*lines) for lines in _PIPELINES]
    answers, gains = list(map(best_kernel, profiles)), list(map(_gains, profiles))
    for answer, own in zip(answers, gains, strict=True):
        require(isinstance(answer, str), "Return one kernel's name, which is in the column `target`.")
        require(
            answer in own.index,
            f"`{answer}` is not a kernel's name. Take the `target` of a row whose `kind` is `kernel`.",
        )
    name_mistake(_MISTAKES, lambda choose: answers == list(map(choose, profiles)))
    for answer, own in zip(answers, gains, strict=True):
        require(
            answer == own.idxmax(),
            f"In a test pipeline you chose `{answer}`, which would gain {own[str(answer)]:.0%}, while "
            f"`{own.idxmax()}` would gain {own.max():.0%}.",
        )
    return "In two test pipelines you chose the kernel that gains most, also where a bigger one was hidden."
