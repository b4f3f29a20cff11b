"""Operators' FLOPs, against PyTorch's own counter and against sums by hand."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

from gpuprof_nb._model.operator_work import operator_work
from gpuprof_nb._model.records import MISSING

# In a process of its own, since other tests need torch to be absent from theirs.
AGAINST_TORCH = """
import torch
from torch import nn
from torch.utils import flop_counter
from gpuprof_nb._model.operator_work import operator_work

class Attention(nn.Module):
    def forward(self, x):
        return nn.functional.scaled_dot_product_attention(x, x[:, :, :5], x[:, :, :5]) @ x.mT

aten = torch.ops.aten
formulas = {  # it knows these only under their names on a GPU
    aten._scaled_dot_product_flash_attention_for_cpu:
        lambda q, k, v, *_, **__: flop_counter.sdpa_flop_count(q, k, v),
    aten._scaled_dot_product_flash_attention_for_cpu_backward:
        lambda g, q, k, v, *_, **__: flop_counter.sdpa_backward_flop_count(g, q, k, v),
}
for model, shape, needs_gradient in [
    (nn.Linear(7, 5), (3, 4, 7), True),
    (nn.Conv1d(3, 4, 3, dilation=2), (2, 3, 17), True),
    (nn.Conv2d(3, 6, (3, 5), stride=2, padding=(1, 0)), (2, 3, 11, 14), False),
    (nn.ConvTranspose2d(4, 6, 3, stride=2, output_padding=1), (2, 4, 5, 7), True),
    (Attention(), (2, 3, 9, 8), True),
]:
    x = torch.ones(shape, requires_grad=needs_gradient)
    with flop_counter.FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        model(x).sum().backward()
    with torch.profiler.profile(record_shapes=True, acc_events=True) as recorded:
        model(x).sum().backward()
    expected = {str(op).replace(".", "::"): n for op, n in counter.get_flop_counts()["Global"].items()}
    found = dict.fromkeys(expected, 0)
    for one in recorded.profiler.kineto_results.events():
        if one.name() in found:
            inputs = one.shapes(), one.dtypes(), one.concrete_inputs()
            found[one.name()] += operator_work(one.name(), *inputs).flops
    assert found == expected and len(found) > 1, (model, found, expected)
"""


@pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")
def test_products_convolutions_and_attention_equal_pytorchs_counter():
    done = subprocess.run([sys.executable, "-c", AGAINST_TORCH], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


DEPTHWISE = [[1, 4, 8, 8], [4, 1, 3, 3], *[[]] * 7], ["float", "float"]
AS_TEXT = ["", "", "", "[2, 2]", "[1, 1]", "[1, 1]", "False", "[0, 0]", "4"]


@pytest.mark.parametrize(
    ("call", "flops", "moved"),
    [
        (("aten::addmm", [[4], [2, 3], [3, 4], [], []], ["c10::Half"] * 3 + ["Scalar"] * 2), 48, 2 * 30),
        (("aten::add_", [[2, 5], [5], []], ["float", "float", "Scalar"]), 10, 4 * 25),
        (("aten::mul", [[0, 5], []], ["float", "double"]), 0, 8),
        (("aten::mul", [[2, 5], []], ["float", "double"]), 10, 88),
        (("aten::copy_", [[10], [10], []], ["c10::BFloat16", "float", "Scalar"]), MISSING, 60),
        (("aten::convolution", *DEPTHWISE, AS_TEXT), 2 * 36 * 16, 4 * (256 + 36 + 64)),
        (("aten::convolution", *DEPTHWISE), MISSING, MISSING),
        (("aten::mm", [[2, 3], [3, 4]], None), 48, MISSING),
        (("aten::mm", [[], []], ["float"] * 2), MISSING, MISSING),
        (("aten::mm", None, None), MISSING, MISSING),
        (("aten::linear", [[2, 3], [4, 3]], ["float"] * 2), MISSING, MISSING),
    ],
)
def test_work_by_hand(call, flops, moved):
    assert operator_work(*call)[2:] == (flops, moved)


def test_inputs_become_text_in_pytorchs_words():
    found = operator_work("aten::embedding", [[9, 4], [2], []], ["c10::BFloat16", "long int", "Scalar"])
    assert found[:2] == ("[[9, 4], [2], []]", "bfloat16, int64, Scalar")
