"""Profiling a Dask cluster's workers from the notebook. Only `plugins`, `agent` and `tasks` import Dask."""
