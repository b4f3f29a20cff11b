"""Operators' FLOPs, against sums by hand."""

import pytest

from gpuprof_nb._model.operator_work import operator_work
from gpuprof_nb._model.records import MISSING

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
