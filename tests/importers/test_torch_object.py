"""What the real torch.profiler records, as an object and as a file."""

from types import SimpleNamespace

import pandas as pd
import pytest

import gpuprof_nb as gp
from gpuprof_nb import _importers
from tests.importers.written_traces import cells

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:.*Profiler clears events:UserWarning")
COMPARED = ["kind", "name", "parent", "thread", "forward", "shapes", "dtypes", "flops", "file", "line"]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """The object, its profile before it was exported, and the file."""
    model = torch.nn.Sequential(torch.nn.Linear(8, 3), torch.nn.ReLU())
    optimizer = torch.optim.SGD(model.parameters())
    # The first pass makes the imports: torch reads the names of their frames after they have been freed.
    for with_stack in (False, True):
        with torch.profiler.profile(with_stack=with_stack, record_shapes=True, profile_memory=True) as result:
            for batch in torch.utils.data.DataLoader(torch.ones(12, 8), 4):
                with torch.profiler.record_function('read "train" split'):
                    loss = model(batch).sum()
                loss.backward()
                optimizer.step()
    profile, path = gp.load(result), tmp_path_factory.mktemp("torch") / "trace.json"
    result.export_chrome_trace(str(path))
    return result, profile, path


def test_the_object_gives_what_its_file_does_before_and_after_the_export(recorded):
    result, profile, path = recorded
    for other in (gp.load(path), gp.load(result)):
        pd.testing.assert_frame_equal(profile.spans[COMPARED], other.spans[COMPARED])
        assert list(other.regions["name"]).count('read "train" split') == 3
        sizes = [list(one._recording.allocations["bytes"]) for one in (other, profile)]
        assert sizes[0] == sizes[1] != []


def test_a_real_loop_has_its_steps_and_links(recorded):
    spans = recorded[1].spans
    outline = list(spans.query("kind in ['step', 'phase']")["name"])
    assert outline == ["train", "data", "forward", "backward", "optimizer"] * 3
    products = spans.query("name == 'aten::addmm'")
    assert list(spans.query("name == 'AddmmBackward0'")["forward"]) == list(products["id"])
    assert set(cells(products, "shapes", "flops")) == {("[[3], [4, 8], [8, 3], [], []]", 2 * 4 * 8 * 3)}
    assert list(spans.query("kind == 'module'")["name"]) == ["Sequential_0", "Linear_0", "ReLU_0"] * 3


def test_older_releases_are_read_through_their_events(recorded):
    result, profile, _ = recorded
    older = SimpleNamespace(kineto_results=SimpleNamespace(events=result.profiler.kineto_results.events))
    # They give no shapes for a list of tensors.
    both = _importers.read_torch_profile(older).spans, profile.spans
    ours, exact = (cells(one.query("name not in ['aten::stack', 'aten::cat']"), *COMPARED) for one in both)
    assert ours == exact


def test_stray_bytes_in_a_name_do_not_spoil_the_load(recorded):
    class Spoilt:
        def __getattr__(self, name):
            return getattr(product, name)

        def name(self):
            return b"aten::\x8f".decode()

    activities = recorded[0].profiler.kineto_results.trace_activities()
    product = next(one for one in activities if one.type() == "cpu_op")
    results = SimpleNamespace(trace_activities=lambda: [Spoilt()])
    spans = _importers.read_torch_profile(SimpleNamespace(kineto_results=results)).spans
    assert list(spans["name"]) == ["aten::\ufffd"]


def test_a_profile_that_has_not_run_is_refused():
    with pytest.raises(ValueError, match="after its `with` block has ended"):
        gp.load(torch.profiler.profile())
