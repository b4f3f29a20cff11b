import numpy as np

from gpuprof_nb._capture.log_decoder import Renumbering
from gpuprof_nb._capture.native_log import Chunk
from gpuprof_nb._store.batch import Catalog


def test_ids_stay_right_when_another_tracer_takes_some_between_chunks():
    catalog = Catalog()
    renumbered = Renumbering(catalog)

    def ids(**tables):
        chunk = renumbered(Chunk(0, {name: np.array(rows) for name, rows in tables.items()}))
        return {name: rows.tolist() for name, rows in chunk.tables.items()}

    assert ids(timings=[[99]]) == {}  # of an earlier profile
    assert ids(commands=[[100, 102]], waits=[[101]]) == {"commands": [[0, 2]], "waits": [[1]]}
    catalog.take_ids(10)
    later = ids(commands=[[103]], timings=[[100, 103]], dependencies=[[103, 103], [99, 102]])
    assert later == {"commands": [[13]], "timings": [[0, 13]], "dependencies": [[13], [2]]}
