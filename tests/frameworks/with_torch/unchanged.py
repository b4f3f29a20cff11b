"""A profile changes nothing that PyTorch does."""

import copy
import gc
import linecache
import os
import pickle
import sys
import traceback
import warnings
import weakref
from collections import Counter
from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

from tests.frameworks.with_torch.common import (
    loader,
    network,
    of_kind,
    outline,
    profiled,
    sampled,
    session,
    train,
    trainable,
)


def both_ways(action):
    results = []
    for block in (nullcontext, session):
        with block():
            results.append(action())
    return results


def test_losses_and_random_numbers_are_equal_bit_for_bit():
    without, inside = both_ways(lambda: (train(*trainable(), 20), torch.get_rng_state().tolist()))
    assert without == inside


def test_nothing_is_left_on_a_model_or_in_pytorch():
    model, optimizer = trainable()
    model.eval()
    owners = (
        nn.Module,
        nn.modules.module,
        torch.autograd,
        torch.autograd.profiler.record_function,
        DataLoader,
    )
    before = pickle.dumps(model), sorted(vars(optimizer)), [dict(vars(owner)) for owner in owners]
    with session():
        model(torch.ones(4))
        assert pickle.dumps(model) == before[0]
        assert [sorted(vars(one)) for one in copy.deepcopy(model)] == [sorted(vars(one)) for one in model]
    assert (pickle.dumps(model), sorted(vars(optimizer)), [dict(vars(owner)) for owner in owners]) == before


def test_no_tensor_model_or_optimizer_lives_longer():
    gc.disable()
    try:
        with session():
            model, optimizer = trainable()
            for (batch,) in loader(3):
                result = model(batch)
                result.sum().backward()
                optimizer.step()
                references = [weakref.ref(batch), weakref.ref(result)]
                assert (batch._use_count(), sys.getrefcount(result)) == (1, 2)
                del batch, result
                assert [reference() for reference in references] == [None, None]
            references = [weakref.ref(one) for one in (model, model[0], model[0].weight, optimizer)]
            del model, optimizer
            assert [reference() for reference in references] == [None] * 4
    finally:
        gc.enable()


def test_a_transformer_layer_keeps_its_fast_path():
    layer = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True).eval()
    profile = profiled(torch.no_grad()(layer), torch.ones(1, 2, 8))
    assert "aten::_transformer_encoder_layer_fwd" in set(profile.spans["name"])


def test_warnings_and_tracebacks_are_as_before():
    def frames(*_):
        warnings.warn("from a caller", stacklevel=4)
        raise ValueError([frame.name for frame in traceback.extract_stack()])

    class Failing(nn.Linear):
        forward = frames

    (_, optimizer), weight = trainable(), torch.ones(1, requires_grad=True)
    weight.register_hook(frames)
    actions = (
        lambda: nn.Sequential(Failing(1, 1))(weight),
        lambda: list(DataLoader([1], collate_fn=frames)),
        lambda: (weight * 2).backward(),
        lambda: optimizer.step(frames),
    )

    def failures():
        found = []
        for action in actions:
            with (
                warnings.catch_warnings(record=True, action="always") as heard,
                pytest.raises(ValueError) as error,
            ):
                action()
            found.append(
                (error.value.args, traceback.format_tb(error.tb), heard[0].filename, heard[0].lineno)
            )
        return found

    without, inside = both_ways(failures)
    assert without == inside


def test_torchscript_and_fx_still_trace_and_script():
    model, given = network().eval(), torch.ones(2, 4)

    def convert():
        with warnings.catch_warnings(action="ignore"):
            made = [torch.jit.script(model), torch.jit.trace(model, given), torch.fx.symbolic_trace(model)]
        return [one(given).tolist() for one in made], made[2].code

    without, inside = both_ways(convert)
    assert without == inside


def counted(theirs):
    return Counter(event.name() for event in theirs.profiler.kineto_results.events())


@pytest.mark.filterwarnings("ignore:.*Profiler clears events")
def test_the_users_own_profiler_works_inside_around_and_across():
    model, optimizer = trainable()
    train(model, optimizer)

    def scheduled():
        schedule = torch.profiler.schedule(wait=1, warmup=1, active=2)
        with torch.profiler.profile(schedule=schedule, record_shapes=True) as theirs:
            for _ in range(4):
                train(model, optimizer, 1)
                theirs.step()
        return counted(theirs)

    without, inside = both_ways(scheduled)
    assert without == inside and inside["aten::addmm"] == 4
    with torch.profiler.profile(with_stack=True) as around:
        ours = profiled(train, model, optimizer, 3)
    assert (counted(around)["aten::addmm"], sampled(ours)) == (6, [0, 1])
    with session() as ours:
        (across := torch.profiler.profile()).start()
        train(model, optimizer, 1)
    train(model, optimizer, 1)
    across.stop()
    assert (counted(across)["aten::addmm"], sampled(ours.profile)) == (4, [0])


@pytest.mark.parametrize("kind", [ValueError, KeyboardInterrupt])
def test_an_error_in_the_middle_of_a_step_ends_it(kind):
    def fail(*_):
        raise kind

    model, optimizer = trainable()
    with pytest.raises(kind), session() as running:
        train(model, optimizer, 2)
        model[1].forward = fail
        train(model, optimizer, 1)
    assert outline(running.profile) == ["train OFBO", "train OFBO", "train OF"]


@pytest.mark.parametrize("kind", [KeyboardInterrupt, TimeoutError])
def test_a_signal_at_any_line_reaches_the_user_and_later_steps_are_right(kind, request):
    """The error comes from a trace function, before each line in turn of those that a step runs."""
    gc.disable()  # Python drops an error in the callbacks that a collection runs, with or without us
    request.addfinalizer(gc.enable)
    model, optimizer = trainable()
    train(model, optimizer, 1)  # PyTorch drops an error in an import of its first step
    kept, raised_at = [], []  # as IPython keeps the last traceback

    def interrupt(frame, event, _):
        nonlocal left
        # Leaving a `with` block counts as a line, at a point where Python handles no signal.
        is_with = (
            linecache.getline(frame.f_code.co_filename, frame.f_lineno or 0).lstrip().startswith("with ")
        )
        if event == "line" and not is_with and not (left := left - 1):
            raised_at.append(f"{frame.f_code.co_filename}:{frame.f_lineno}")
            raise kind
        return interrupt

    with session() as running:
        for number in range(1, 10_000):
            left, before = number, sys.gettrace()
            try:
                sys.settrace(interrupt)
                train(model, optimizer, 1)
            except kind as error:
                kept.append(error)
            else:
                assert left > 0, raised_at[-1]
                break
            finally:
                sys.settrace(before)
                torch.set_grad_enabled(True)
        train(model, optimizer, 5)
    assert len(kept) > 300
    # An interrupt can hide where the loop begins, so `zero_grad` may count for the step before.
    assert outline(running.profile)[-4:-1] in (["train OFBO"] * 3, ["train FBOO"] * 3)
    assert running.profile.notes == []


@pytest.mark.filterwarnings("ignore:This process", "ignore:This DataLoader")
def test_forked_workers_load_as_before_and_record_nothing():
    (model, optimizer), transform = trainable(), nn.Linear(4, 4).requires_grad_(False)

    def collate(items):
        return transform(items[0][0]), os.getpid()

    with session() as running:
        for batch, process in loader(3, num_workers=1, collate_fn=collate, multiprocessing_context="fork"):
            assert process != os.getpid()
            model(batch).sum().backward()
            optimizer.step()
    assert outline(running.profile) == ["train DDFBO", "train DFBO", "train DFBO"]
    assert of_kind(running.profile, "module")["name"].nunique() == 5
