"""Finding the steps of loops as people write them."""

import threading
import time
from itertools import pairwise

import torch
from IPython.core.interactiveshell import InteractiveShell
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from gpuprof_nb._frameworks.torch import loop
from gpuprof_nb._frontends.dashboard.monitor import Monitor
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

X = torch.ones(2, 4)


def test_a_plain_loop_has_steps_that_follow_each_other_and_are_progress_points():
    profile = profiled(train, *trainable())
    steps = of_kind(profile, "step")
    assert outline(profile) == ["train OFBO"] * 5
    assert all(one.end_ns == following.start_ns for one, following in pairwise(steps.itertuples()))
    assert profile.marks.query("name == 'model step'")["time_ns"].tolist() == steps["end_ns"].tolist()
    assert profile.notes == []


def test_epochs_with_evaluation_passes():
    (model, optimizer), criterion = trainable(), nn.MSELoss()
    with session() as running:
        for _ in range(2):
            model.train()
            for (batch,) in loader(3, num_workers=0):
                criterion(model(batch), batch).backward()
                optimizer.step()
                optimizer.zero_grad()
                criterion(batch, batch)  # a metric
            model.eval()
            with torch.no_grad():
                for (batch,) in loader(2):
                    criterion(model(batch), model(batch))
    assert outline(running.profile) == ["train DDFBOO", *["train DFBOO"] * 2, "eval DDFFF", "eval DFFF"] * 2
    facts = running.profile.stats["framework"]
    assert [one["num_workers"] for one in facts["data_loaders"]] == [0, 0]
    assert facts["float32_matmul_precision"] == "highest"


def test_time_goes_to_the_phase_that_took_it():
    class Slow(nn.Module):
        def forward(self, given):
            time.sleep(0.02)
            return given

    model, optimizer = trainable()
    with session() as running:
        for batch in DataLoader([X] * 3, collate_fn=lambda items: Slow()(items[0])):
            result = model(batch)
            time.sleep(0.02)  # a loss that is no module
            result.register_hook(lambda _: time.sleep(0.02))
            result.sum().backward()
            optimizer.step(lambda: time.sleep(0.02))
            time.sleep(0.02)
    steps = running.profile.steps()
    assert len(steps) == 3
    assert (steps[[f"{name}_ns" for name in (*loop.PHASES, "other")]] >= 20e6).all(axis=None)


def test_accumulation_is_one_step_for_each_step_of_the_optimizer():
    model, optimizer = trainable()
    with session() as running:
        for number, (batch,) in enumerate(loader(11), 1):
            model(batch).sum().backward()
            if number % 3 == 0:
                optimizer.step()
    assert outline(running.profile) == ["train DDFBDFBDFBO", *["train DFBDFBDFBO"] * 2, "train DFBDFB"]


def test_two_optimizers_that_take_turns_share_a_step():
    (generator, first), (critic, second) = trainable(), trainable()

    def update(optimizer, loss):
        loss.sum().backward()
        optimizer.step()

    with session() as running:
        for (batch,) in loader(4):
            fake = generator(batch)
            update(second, critic(batch) - critic(fake.detach()))
            update(first, critic(fake))
    assert outline(running.profile) == ["train DDFBOFBO", *["train DFBOFBO"] * 3]
    assert {"", "0", "critic", "critic.0"} < set(of_kind(running.profile, "module")["name"])


def test_one_loop_after_another_and_steps_that_are_written_out():
    first, second = trainable(), trainable()
    with session() as running:
        train(*first, steps=2)
        train(*second, steps=2)
        train(*second, steps=1)
        train(*second, steps=1)
    assert outline(running.profile) == ["train OFBO"] * 6


def test_a_full_batch_that_is_evaluated_after_each_step():
    model, optimizer = trainable()
    with session() as running:
        for _ in range(3):
            model.train()
            train(model, optimizer, steps=1)
            model.eval()
            with torch.no_grad():
                model(X)
    assert outline(running.profile) == ["train OFBO", "eval F"] * 3


def test_a_teacher_and_a_recurrent_cell_are_part_of_the_forward_pass():
    teacher, cell = network().eval(), nn.RNNCell(4, 4)
    optimizer = torch.optim.SGD(cell.parameters(), 0.1)
    with session() as running:
        for (batch,) in loader(3):
            with torch.no_grad():
                target = teacher(batch)
            state = None
            for _ in range(4):
                state = cell(batch, state)
            (state - target).sum().backward()
            optimizer.step()
    assert outline(running.profile) == ["train DDFBO", "train DFBO", "train DFBO"]


def test_a_closure_runs_inside_one_step():
    model = network()
    optimizer, calls = torch.optim.LBFGS(model.parameters(), max_iter=3), []

    def closure():
        calls[-1] += "OFB"
        optimizer.zero_grad()
        (loss := model(X).square().sum()).backward()
        return loss

    with session() as running:
        for _ in range(3):
            calls.append("train O")
            optimizer.step(closure)
    assert outline(running.profile) == [one.replace("OFB", "FB") for one in calls]


def test_a_recomputation_belongs_to_the_backward_pass():
    model, optimizer = trainable()
    for is_reentrant in (True, False):
        with session() as running:
            for _ in range(2):
                checkpoint(model, X.clone().requires_grad_(), use_reentrant=is_reentrant).sum().backward()
                optimizer.step()
        assert outline(running.profile) == ["train FBO"] * 2


def test_without_an_optimizer_each_backward_pass_is_a_step(monkeypatch):
    monkeypatch.setattr(loop, "MOST_ACCUMULATED", 4)
    model, weight = trainable()[0], torch.ones(4, requires_grad=True)
    assert outline(profiled(lambda: [model(X).sum().backward() for _ in range(7)])) == ["train FB"] * 7
    assert outline(profiled(lambda: [(weight * 2).sum().backward() for _ in range(3)])) == ["train B"] * 3


def test_inference_with_and_without_care():
    model = network()

    def generate():
        model(X)
        for _ in range(3):
            model(X)

    assert outline(profiled(lambda: [model(X) for _ in range(3)])) == ["eval F"] * 3
    assert outline(profiled(lambda: [model(x) for (x,) in loader(2)])) == ["eval DDF", "eval DF"]
    assert outline(profiled(torch.inference_mode()(generate))) == ["generate F"] * 4
    assert outline(profiled(lambda: list(loader(3)))) == []


def test_each_thread_has_its_own_steps():
    threads = [threading.Thread(target=train, args=(*trainable(), steps)) for steps in (20, 30)]
    together = threading.Barrier(2)  # or the second could get the number of the first
    for thread in threads:
        thread.run = lambda run=thread.run: (together.wait(), run())
    profile = profiled(lambda: ([one.start() for one in threads], [one.join() for one in threads]))
    assert outline(profile) == ["train OFBO"] * 50
    assert sorted(of_kind(profile, "step")["thread"].value_counts()) == [20, 30]
    calls = of_kind(profile, "operator").query("name == 'aten::addmm'").groupby("thread").size()
    assert (calls % 2 == 0).all() and (calls >= 8).all()


def test_steps_arrive_while_the_loop_runs():
    with session() as running:
        train(*trainable(), steps=4)
        assert running._running._snapshot().tables["marks"].size == 3


def test_a_profile_inside_another_has_only_its_own_steps_and_a_sample_of_its_own():
    model, optimizer = trainable()
    with session() as outer:
        for _ in range(2):
            inner = profiled(train, model, optimizer, 4)
    assert (len(outline(outer.profile)), len(outline(inner)), len(inner.marks)) == (8, 4, 4)
    assert sampled(inner) == [0, 1, 3]


def test_under_the_dashboard_no_step_spans_two_cells():
    shell = InteractiveShell.instance()
    try:
        shell.user_ns.update(zip(("model", "optimizer", "train"), (*trainable(), train), strict=True))
        monitor = Monitor("10ms", "device.busy")
        for cell in ("model(model[0].weight)", *["train(model, optimizer, 2)"] * 2):
            shell.run_cell(cell, store_history=True).raise_error()
        profile = monitor.stop()
    finally:
        InteractiveShell.clear_instance()
    steps = of_kind(profile, "step")
    assert outline(profile) == ["eval F", *["train OFBO"] * 4]
    assert steps["end_ns"].iloc[2] < steps["start_ns"].iloc[3]
