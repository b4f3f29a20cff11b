"""The one label that a kernel has in all of a profile's views and sentences."""

from gpuprof_nb._analysis.grouping import compact
from gpuprof_nb._model.names import ShortNames
from gpuprof_nb._model.tables import Recording


def kernel_label(recording: Recording, name: str) -> str:
    # A part of a profile keeps the categories of the whole.
    names = recording.tables.derived(
        ShortNames, lambda: ShortNames(compact(recording).sites["name"].cat.categories)
    )
    return names[name]
