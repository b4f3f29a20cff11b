"""Profiles from files."""

import os
from pathlib import PurePath

from gpuprof_nb._api import history
from gpuprof_nb._api.profile import Profile
from gpuprof_nb._api.readers import load_any


def load(path: str | os.PathLike[str]) -> Profile:
    """Open a `.gpuprof` file, another profiler's file, or the folder of one run."""
    profile = Profile(load_any(path))
    history.remember(profile, PurePath(path).name)
    return profile


def as_profile(given: Profile | str | os.PathLike[str]) -> Profile:
    if isinstance(given, Profile):
        return given
    if not isinstance(given, str | os.PathLike):
        hint = "; for a session, pass its .profile" if hasattr(type(given), "profile") else ""
        raise TypeError(f"expected a Profile or a file's path, not {type(given).__name__}{hint}")
    return load(given)
