"""Real traces, against TraceLens's results and against what is known of them."""

import pandas as pd
import pytest

from gpuprof_nb._model.tables import rows_of
from tests.importers.written_traces import load

pytestmark = pytest.mark.traces

# In µs, from the raw file. These fills have their operator's `External id`, but their flow arrows have no
# start, and TraceLens's results lack them.
FILLS = {
    "aten::miopen_batch_norm": 10.655,
    "aten::miopen_batch_norm_backward": 9.133,
    "aten::mean": 3.284 + 1.842 + 1.722,
}


@pytest.mark.parametrize(("name", "fills"), [("h100", {}), ("normalization_layer_test", FILLS)])
def test_operators_device_times_are_tracelens(traces, name, fills):
    table = load(traces / f"tracelens/{name}.json.gz").by_operator()
    expected = pd.read_csv(traces / f"tracelens/{name}.expected_ops_summary.csv", index_col="name")
    expected = expected["total_direct_kernel_time_sum"].add(pd.Series(fills, dtype=float), fill_value=0)
    found = {name: ns / 1000 for name, ns in rows_of(table[["operator", "device_ns"]]) if ns}
    assert found == pytest.approx(expected.to_dict(), abs=0.005)


def test_resnet_is_held_up_by_its_input(traces):
    profile = load(traces / "kineto/resnet50_num_workers_0.json.gz")
    assert profile.steps()["data_ns"].tolist()[:3] == [68_694_000, 68_777_000, 73_418_000]
    first = profile.findings().iloc[0]
    assert first["kind"] == "waiting for the DataLoader" and 300e6 < first["at_stake_ns"] < 416e6
    assert first["file"].endswith("resnet50_profiler_api.py")
    kernels = profile.commands.query("kind == 'kernel'")
    assert kernels["line"][kernels["name"].str.contains("dgrad|wgrad")].notna().all()
