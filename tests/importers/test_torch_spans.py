import pytest

from tests.importers.written_traces import HOST, cells, launch, load, noted, span, torch_trace

AUTOGRAD = 200
DATA = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"


def operator(name, ts, dur, sequence=None, tid=HOST, category="cpu_op", **args):
    numbered = {} if sequence is None else {"Sequence number": sequence, "Fwd thread id": 0}
    return span(category, name, ts, dur, tid, **numbered | args)


def node(name, ts, dur, sequence, tid=AUTOGRAD):
    own = {"Fwd thread id": 1}
    return [
        operator(f"autograd::engine::evaluate_function: {name}", ts, dur, sequence, tid, **own),
        operator(name, ts + 1, dur - 2, sequence, tid, **own),
    ]


def marked(name, ts, dur, tid=HOST):
    return span("user_annotation", name, ts, dur, tid)


def iteration(number, at, backward_on=AUTOGRAD):
    return [
        marked(DATA, at + 1, 9),
        operator("aten::stack", at + 2, 5),
        operator("aten::to", at + 12, 3, 2 * number),
        operator("aten::linear", at + 20, 10, 2 * number),
        operator("aten::addmm", at + 22, 6, 2 * number),
        operator("aten::sum", at + 35, 5, 2 * number + 1),
        operator("aten::ones_like", at + 42, 2),
        *node("SumBackward0", at + 50, 5, 2 * number + 1, backward_on),
        *node("AddmmBackward0", at + 60, 10, 2 * number, backward_on),
        marked("Optimizer.step#SGD.step", at + 80, 10),
        operator("aten::add_", at + 82, 5),
    ]


def outline(profile):
    rows = profile.spans.query("kind in ['step', 'phase']")
    origin = profile._recording.about["origin_ns"]
    times = cells(rows, "name", "start_ns", "end_ns")
    return [(name, (start + origin) // 1000, (end + origin) // 1000) for name, start, end in times]


def phases(at):
    times = ("data", 1, 10), ("forward", 20, 40), ("backward", 50, 70), ("optimizer", 80, 90)
    return [(name, at + start, at + end) for name, start, end in times]


@pytest.mark.parametrize("backward_on", [AUTOGRAD, HOST])
@pytest.mark.parametrize("is_old", [False, True])
def test_profiler_steps_are_one_series_with_their_phases(tmp_path, backward_on, is_old):
    events = [marked(f"ProfilerStep#{n}", 100 * n, 100) for n in (1, 2, 3)]  # the last holds no work
    events += [*iteration(1, 100, backward_on), *iteration(2, 200, backward_on)]
    if is_old:
        events = [one | {"cat": "Operator", "tid": str(one["tid"])} for one in events]
    profile = load(torch_trace(tmp_path, events))
    assert outline(profile) == [("train", 100, 200), *phases(100), ("train", 200, 300), *phases(200)]
    assert list(profile.regions["name"]).count("ProfilerStep") == 3
    assert cells(profile.marks, "name", "time_ns") == [("model step", 100_000), ("model step", 200_000)]


@pytest.mark.parametrize("around", [[], [marked("ProfilerStep#0", 1, 400)]])
def test_without_them_a_step_ends_with_the_last_optimiser_after_a_backward_pass(tmp_path, around):
    accumulating = [one for one in iteration(2, 200) if not one["name"].startswith(("Opt", "aten::add_"))]
    events = [operator("aten::randn", 5, 5), *iteration(1, 100), marked("Optimizer.step#EMA.step", 192, 3)]
    found = outline(load(torch_trace(tmp_path, [*around, *events, *accumulating, *iteration(3, 300)])))
    assert [one for one in found if one[0] == "train"] == [("train", 101, 195), ("train", 195, 390)]
    assert found[-7:] == [*phases(200)[:3], *phases(300)]


def test_passes_within_an_optimiser_s_closure_are_phases_too(tmp_path):
    events = [*iteration(1, 100)[:-2], marked("Optimizer.step#Adam.step", 118, 70)]
    found = outline(load(torch_trace(tmp_path, events)))
    assert found == [("train", 101, 188), phases(100)[0], ("optimizer", 118, 188), *phases(100)[1:3]]


def test_a_loop_with_no_optimiser_has_a_step_for_each_batch(tmp_path):
    events = [marked(DATA, at, 9) for at in (100, 200, 300)]
    for at in (100, 200):
        events += [
            operator("aten::to", at + 10, 5),
            operator("aten::mm", at + 20, 5),
            operator("aten::relu", at + 30, 5),
        ]
    assert outline(load(torch_trace(tmp_path, events))) == [
        one
        for at in (100, 200)
        for one in (("step", at, at + 100), ("data", at, at + 9), ("forward", at + 20, at + 35))
    ]


def links(profile):
    spans = profile.spans
    starts = dict(cells(spans, "id", "start_ns"))
    linked = cells(spans.dropna(subset="forward"), "name", "forward")
    return [(name.split()[-1], spans["name"][forward], starts[forward] // 1000) for name, forward in linked]


def test_backward_work_is_linked_to_the_operator_that_made_its_node(tmp_path):
    found = links(load(torch_trace(tmp_path, iteration(1, 99))))
    assert found == [("SumBackward0", "aten::sum", 34)] * 2 + [("AddmmBackward0", "aten::addmm", 21)] * 2


@pytest.mark.parametrize("has_flows", [False, True])
def test_only_a_flow_tells_apart_a_number_that_two_threads_used(tmp_path, has_flows):
    events = [
        operator("aten::mm", 1, 5, 7),
        operator("aten::relu", 11, 5, 7, tid=3),
        *node("MmBackward0", 20, 9, 7),
    ]
    flow = {"cat": "fwdbwd", "name": "fwdbwd", "id": 1, "pid": 0}
    flows = [flow | {"ph": "s", "tid": HOST, "ts": 1}, flow | {"ph": "f", "tid": AUTOGRAD, "ts": 21}]
    found = links(load(torch_trace(tmp_path, events + flows * has_flows)))
    assert found == [("MmBackward0", "aten::mm", 0)] * 2 * has_flows


def test_modules_operators_and_collectives(tmp_path):
    inputs = {"Input Dims": [[4, 8], [8, 2]], "Input type": ["c10::Half", "c10::Half"]}
    events = [
        operator("aten::mm", 12, 8, **inputs),
        span("python_function", "nn.Module: My_Net_0", 12, 8),
        span("python_function", "train.py(3): main", 1, 100),
        marked("gloo:all_reduce", 30, 10, tid=5),
    ]
    spans = load(torch_trace(tmp_path, events)).spans
    assert cells(spans, "parent", "kind", "name", "type", "line", "shapes", "dtypes", "flops", "bytes") == [
        (None, "module", "My_Net_0", "My_Net", 3, None, None, None, None),
        (0, "operator", "aten::mm", None, 3, "[[4, 8], [8, 2]]", "float16, float16", 128, 2 * (32 + 16 + 8)),
        (None, "collective", "gloo:all_reduce", None, None, None, None, None, None),
    ]


def test_old_releases_give_the_line_that_called_each_operator(tmp_path):
    stack = {"Call stack": "/env/site-packages/torch/nn/conv.py(440): forward;train.py(46): <module>"}
    events = [operator("aten::conv2d", 1, 20, category="Operator", **stack), *launch("k", 1, 5, 30, 5)]
    profile = load(torch_trace(tmp_path, events))
    assert cells(profile.commands, "file", "line", "stack") == [("train.py", 46, 1)]
    assert not noted(profile, "not the line that launches")


@pytest.mark.parametrize(("first_us", "is_start_up"), [(900_000, True), (2000, False)])
def test_idle_time_is_put_down_to_the_operators_that_the_host_was_in(tmp_path, first_us, is_start_up):
    events, now = [], 10
    for number, lasts in enumerate((first_us, 2000, 2000), 1):
        events += [operator("aten::conv2d", now, lasts), operator("aten::empty", now, lasts - 10)]
        events += launch("k", number, now + lasts - 5, now + lasts, 10)
        now += lasts + 10
    (found,) = load(torch_trace(tmp_path, events)).findings().itertuples()
    assert f"the host spent {'904' if is_start_up else '5.98'} ms in aten::conv2d" in found.evidence
    assert ("Run the work once" in found.advice) == is_start_up
