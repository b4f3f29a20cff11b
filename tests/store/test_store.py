import numpy as np

from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.schema import LAYOUT
from gpuprof_nb._store.batch import Batch, Catalog
from gpuprof_nb._store.store import Store
from tests.helpers import race


def add(store, **rows):
    batch = Batch()
    for name, flat in rows.items():
        getattr(batch, name).extend(*np.reshape(flat, (-1, len(LAYOUT[name]))).T)
    store.add_batch("test", batch, batch.columns())


def lists(store, table):
    return {name: column.tolist() for name, column in store.snapshot().tables[table].items()}


def test_keeps_only_its_own_ids_counted_from_its_own_start():
    catalog = Catalog(next_id=10)
    store = Store(catalog)
    store.open()
    now = store.origin_ns
    add(
        store,
        commands=[[9, 0, now, 1, 7], [10, 0, now + 5, 2, 7], [11, 0, now + 6, 3, 8]],
        dependencies=[10, 9, 11, 10],
    )
    catalog.next_id = 12
    store.close()
    add(store, commands=[12, 0, now, 4, 8], timings=[9, now, now, 10, MISSING, MISSING, 12, now, now])
    assert lists(store, "commands") == {
        "id": [0, 1],
        "site": [0, 0],
        "enqueued_ns": [5, 6],
        "bytes": [2, 3],
        "region": [7, 8],
    }
    assert lists(store, "dependencies") == {"id": [1], "after": [0]}
    assert lists(store, "timings") == {"id": [0], "start_ns": [MISSING], "end_ns": [MISSING]}
    assert store.in_flight == 1


def test_a_snapshot_holds_whole_batches_and_never_changes():
    store, snapshots = Store(Catalog()), []
    store.open()

    def write():
        for i in range(2500):
            add(store, commands=[i, 0, 0, i, 0], timings=[i, 0, 0])

    race(write, lambda: snapshots.extend(store.snapshot() for _ in range(2000)))
    for snapshot in (*snapshots, store.snapshot()):
        count = len(snapshot.tables["timings"]["id"])
        assert np.array_equal(snapshot.tables["commands"]["bytes"], np.arange(count))
    assert count == 2500
