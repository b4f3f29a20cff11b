"""An ipywidgets app that monitors across cells, and browses, compares and saves profiles."""

import os

from gpuprof_nb._api.loading import as_profile
from gpuprof_nb._api.profile import Profile
from gpuprof_nb._frontends.dashboard.app import Dashboard

_newest: Dashboard | None = None


def dashboard(profile: Profile | str | os.PathLike[str] | None = None) -> Dashboard:
    """A dashboard that is monitoring, or that shows `profile`. An earlier dashboard stops monitoring."""
    global _newest
    shown = None if profile is None else as_profile(profile)
    if _newest is not None:
        _newest.stop()
    _newest = Dashboard(shown)
    return _newest
