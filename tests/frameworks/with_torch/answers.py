"""The tables and findings of real loops."""

import time

import pytest
import torch
from torch import nn
from torch.utils import flop_counter
from torch.utils.data import DataLoader

import gpuprof_nb as gp
from tests.frameworks.with_torch.common import profiled, train, trainable


class Attention(nn.Module):
    def forward(self, x):
        return nn.functional.scaled_dot_product_attention(x, x[:, :, :5], x[:, :, :5]) @ x.mT


# The counter knows attention only under its names on a GPU.
ON_THE_CPU = {
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: lambda *shapes, **_: (
        flop_counter.sdpa_flop_count(*shapes[:3])
    ),
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward: lambda *shapes, **_: (
        flop_counter.sdpa_backward_flop_count(*shapes[:4])
    ),
}


@pytest.mark.parametrize(
    ("model", "shape", "needs_gradient"),
    [
        (nn.Linear(7, 5), (3, 4, 7), True),
        (nn.Conv1d(3, 4, 3, dilation=2), (2, 3, 17), True),
        (nn.Conv2d(3, 6, (3, 5), stride=2, padding=(1, 0)), (2, 3, 11, 14), False),
        (nn.ConvTranspose2d(4, 6, 3, stride=2, output_padding=1), (2, 4, 5, 7), True),
        (Attention(), (2, 3, 9, 8), True),
    ],
)
def test_flops_are_those_of_pytorchs_counter(model, shape, needs_gradient):
    x = torch.ones(shape, requires_grad=needs_gradient)
    with flop_counter.FlopCounterMode(display=False, custom_mapping=ON_THE_CPU) as counter:
        model(x).sum().backward()
    table = profiled(lambda: model(x).sum().backward()).by_operator()
    counted = table[table["operator"].str.contains("mm$|conv|attention")]
    assert counted["flops"].sum() == counter.get_total_flops() > 0


def test_a_module_has_the_flops_of_both_its_passes():
    table = profiled(train, *trainable(), 3).by_module().set_index("module")
    # The last layer multiplies 2×8 by 8×4 three times a step, and the first one twice.
    assert (table["flops"] // table["sampled_steps"])[["0", "3"]].tolist() == pytest.approx(
        [256, 384], abs=60
    )
    assert (table["backward_ns"] > 0).all()


class Slow:
    def __len__(self):
        return 8

    def __getitem__(self, _):
        time.sleep(0.05)
        return torch.ones(4)


def test_a_slow_dataset_is_found():
    model, _ = trainable()
    found = profiled(lambda: [model(x) for x in DataLoader(Slow())]).findings().set_index("kind")
    assert "num_workers=0" in found.loc["waiting for the DataLoader", "advice"]


def test_recompilation_is_found_live_and_in_a_trace():
    def loop():
        torch.compiler.reset()
        model, optimizer = trainable()
        compiled = torch.compile(model, backend="eager", dynamic=False)
        for size in (2, 2, 3, 4, 5, 6):
            compiled(torch.ones(size, 4)).sum().backward()
            optimizer.step()

    loop()  # the first compilation imports a great deal
    with torch.profiler.profile(acc_events=True) as recorded:
        loop()
    for profile in (profiled(loop), gp.load(recorded)):
        assert (
            "in 4 steps after the first two"
            in profile.findings().set_index("kind")["evidence"]["recompilation"]
        )
