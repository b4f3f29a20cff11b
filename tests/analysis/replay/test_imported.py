"""What-if on torch.profiler traces."""

import pytest
from pytest import approx

from tests.importers.test_torch_waits import sync
from tests.importers.written_traces import call, launch, load, span, torch_trace


def gain(profile, target, speedup, point=None):
    return profile.what_if(target, speedup, point)["gain"].item()


def test_a_stream_that_waits_for_an_event_gains_until_the_other_stream_sets_the_pace(tmp_path):
    """In µs: a takes 10 to 70 and b 12 to 52; c follows both, to 90; the host resumes at 90."""
    events = [
        span("user_annotation", "step", 0, 100),
        *launch("a", 1, 10, 10, 60),
        call("cudaEventRecord", 2, 11),
        *launch("b", 3, 12, 12, 40, stream=9),
        *sync("cudaStreamWaitEvent", 4, 14, 1, stream=9, on=7, record=2),
        *launch("c", 5, 16, 70, 20, stream=9),
        *sync("cudaStreamSynchronize", 6, 20, 70, stream=9),
    ]
    profile = load(torch_trace(tmp_path, events))
    assert [gain(profile, "a", speedup) for speedup in (0.1, 0.3, 1)] == approx([0.06, 0.18, 0.18])
    assert (gain(profile, "b", 1), gain(profile, "c", 0.5)) == approx((0, 0.1))
    assert gain(profile, "c", 0.5, "step") == approx(0.1)


def test_an_annotation_gains_its_host_time_unless_a_kernel_hides_it(tmp_path):
    events = [
        span("user_annotation", "load", 0, 20),
        *launch("a", 1, 21, 21, 79),
        span("user_annotation", "log", 30, 40),
        call("cudaDeviceSynchronize", 2, 75, 25),
    ]
    profile = load(torch_trace(tmp_path, events))
    assert (gain(profile, "load", 0.5), gain(profile, "log", 1)) == approx((0.1, 0))


@pytest.mark.traces
@pytest.mark.parametrize(
    "file",
    ["tracelens/h100", *(f"hta/{name}" for name in ("alexnet", "mi250", "multi_stream", "sampled_rank-0"))],
)
def test_on_real_traces_no_kernel_gains_more_than_its_own_time(traces, file):
    profile = load(traces / f"{file}.json.gz")
    answers = profile.what_if(speedups=[0, 0.5, 1])
    curves = answers.pivot(index=["kind", "target"], columns="speedup", values="gain")
    assert (curves[0] == 0).all()
    assert ((curves[0.5] <= curves[1]) & (curves[0.5] <= 0.5)).all()
    own_ns = profile.summary().query("kind == 'kernel'").set_index("name")["total_ns"]
    saved_ns = curves.loc["kernel", 1] * profile.stats["duration_ns"]
    assert (saved_ns <= own_ns[saved_ns.index] + 1).all()
    assert curves[1].max() > 0
