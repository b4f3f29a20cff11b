"""torch.compile does the same inside a profile, and compiled code has its steps."""

from contextlib import nullcontext

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch._dynamo.utils import counters

from tests.frameworks.with_torch.common import network, of_kind, outline, profiled, session, train, trainable

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:The .grad attribute")


@pytest.fixture(autouse=True)
def forget():
    torch.compiler.reset()


def model_only(model, optimizer, **options):
    compiled = torch.compile(model, fullgraph=True, **options)
    return lambda given: (compiled(given).sum().backward(), optimizer.step())


def in_place(model, optimizer, **options):
    model.forward = lambda given: model[3](torch._dynamo.disable(model[1])(model[0](given)))
    model.compile(**options)
    return lambda given: (model(given).sum().backward(), optimizer.step())


def loss_function(model, optimizer, **options):
    compiled = torch.compile(lambda given: model(given).sum(), fullgraph=True, **options)
    return lambda given: (compiled(given).backward(), optimizer.step())


def whole_step(model, optimizer, **options):
    def step(given):
        model(given).sum().backward()
        optimizer.step()

    return torch.compile(step, **options)


@pytest.mark.parametrize("make", [model_only, in_place, loss_function, whole_step])
def test_the_same_graphs_are_made_before_inside_and_after_a_profile(make):
    def history(inside):
        torch.compiler.reset()
        counters.clear()
        model, counter, found = network(), CompileCounterWithBackend("eager"), []
        step = make(model, torch.optim.SGD(model.parameters(), 0.1), backend=counter)
        for part, sizes in enumerate(([2, 2], [2, 3], [2, 3, 4])):
            with session() if part in inside else nullcontext() as running:
                for size in sizes:
                    step(torch.ones(size, 4))
            if running is not None:
                assert [one.split()[0] for one in outline(running.profile)] == ["train"] * len(sizes)
            found.append((counter.frame_count, counter.op_count, dict(counters["frames"])))
        return found, dict(counters["graph_break"]), model[0].weight.tolist()

    expected = history(inside=())
    assert expected[0][1][0] > expected[0][0][0] > 0
    assert history(inside=[1]) == expected == history(inside=[0, 2])


def test_compilations_are_recorded_with_their_reason_and_none_of_their_unreal_work():
    model, optimizer = trainable()
    step = loss_function(model, optimizer, backend="aot_eager", dynamic=False)
    profile = profiled(lambda: [step(torch.ones(size, 4)) for size in (2, 2, 3, 3)])
    steps, builds = of_kind(profile, "step"), profile._recording.compilations
    assert outline(profile) == ["train FBO"] * 4
    assert set(steps["start_ns"].searchsorted(builds["start_ns"]) - 1) == {0, 2}
    assert set(builds["file"]) == {__file__}
    ((reason, count),) = profile.stats["framework"]["recompilations"].items()
    assert ("size mismatch at index 0. expected 2, actual 3" in reason, count) == (True, 1)
    starts = profile.spans.query("kind in ('operator', 'module')")["start_ns"]
    assert len(starts) > 0
    assert not any(starts.between(one.start_ns, one.end_ns).any() for one in builds.itertuples())


def test_a_reason_keeps_none_of_the_users_strings():
    compiled = torch.compile(lambda given, word: given + len(word), backend="eager")
    profile = profiled(lambda: [compiled(torch.ones(1), word) for word in ("secret", "other")])
    (reason,) = profile.stats["framework"]["recompilations"]
    assert "word" in reason and "secret" not in reason


def test_a_compiled_optimizer_is_the_optimizers_phase():
    model, optimizer = trainable()
    train(model, optimizer, 1)
    update = torch.compile(lambda: optimizer.step(), backend="eager")
    profile = profiled(lambda: [(model(torch.ones(2, 4)).sum().backward(), update()) for _ in range(3)])
    assert outline(profile) == ["train FBO"] * 3
