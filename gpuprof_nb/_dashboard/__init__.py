"""An ipywidgets app that monitors across cells, and browses, compares and saves profiles."""

import os

from gpuprof_nb._dashboard.app import Dashboard
from gpuprof_nb._opening import as_profile
from gpuprof_nb._profile import Profile

_newest: Dashboard | None = None


def dashboard(profile: Profile | str | os.PathLike[str] | None = None) -> Dashboard:
    """A dashboard that is monitoring, or that shows `profile`. An earlier dashboard stops monitoring."""
    global _newest
    shown = None if profile is None else as_profile(profile)
    if _newest is not None:
        _newest.stop()
    _newest = Dashboard(shown)
    return _newest
