"""Profiling a Dask cluster's workers from the notebook. Only `plugins` and `tasks` import Dask."""
