"""Profiles from files."""

import os
from pathlib import PurePath
from typing import Any

from gpuprof_nb._api import history
from gpuprof_nb._api.profile import Profile
from gpuprof_nb._api.readers import load_any

_TORCH_PROFILES = ("torch.profiler.profiler", "torch.autograd.profiler")


def _is_torch_profile(given: object) -> bool:
    return any(one.__module__ in _TORCH_PROFILES for one in type(given).__mro__)


def load(path: str | os.PathLike[str] | Any) -> Profile:
    """Open a `.gpuprof` file, another profiler's file or folder, or a finished `torch.profiler.profile`."""
    if _is_torch_profile(path):
        from gpuprof_nb._importers import read_torch_profile  # only traces need its libraries

        history.remember(profile := Profile(read_torch_profile(path)), "torch.profiler")
        return profile
    profile = Profile(load_any(path))
    history.remember(profile, PurePath(path).name)
    return profile


def as_profile(given: Profile | str | os.PathLike[str]) -> Profile:
    if isinstance(given, Profile):
        return given
    if not isinstance(given, str | os.PathLike) and not _is_torch_profile(given):
        hint = "; for a session, pass its .profile" if hasattr(type(given), "profile") else ""
        raise TypeError(f"expected a Profile or a file's path, not {type(given).__name__}{hint}")
    return load(given)
