"""The FLOPs and bytes of one call of a PyTorch operator, from its inputs.

Bytes are the least that it must move: each input read once, and each result written once.
Operators that only call others, such as `aten::linear`, are left out, so that no work is counted twice.
"""

import json
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

from gpuprof_nb._model.records import MISSING

# By the names that torch.profiler gives: PyTorch's own name, and the bytes of an element.
_DTYPES = {
    "double": ("float64", 8),
    "float": ("float32", 4),
    "c10::Half": ("float16", 2),
    "c10::BFloat16": ("bfloat16", 2),
    "c10::Float8_e4m3fn": ("float8_e4m3fn", 1),
    "c10::Float8_e4m3fnuz": ("float8_e4m3fnuz", 1),
    "c10::Float8_e5m2": ("float8_e5m2", 1),
    **dict.fromkeys(("long int", "long", "long long", "__int64"), ("int64", 8)),
    "int": ("int32", 4),
    **dict.fromkeys(("short int", "short"), ("int16", 2)),
    "signed char": ("int8", 1),
    "unsigned char": ("uint8", 1),
    "bool": ("bool", 1),
}
_WIDTHS = dict(_DTYPES.values())

_Shapes = Sequence[Any]
_Count = tuple[int | None, int]  # FLOPs, and elements written


class OperatorWork(NamedTuple):
    """The columns of `spans`. A number that is not known is MISSING."""

    shapes: str | None  # JSON, with a list for each argument
    dtypes: str | None  # one for each argument, with ", " between them
    flops: int
    bytes: int


def operator_work(
    name: str, shapes: _Shapes | None, dtypes: Sequence[str] | None, values: Sequence[Any] | None = None
) -> OperatorWork:
    """The arguments are torch.profiler's `Input Dims`, `Input type` and `Concrete Inputs`.

    `values` may be Python's own or a trace's text. Only convolutions need them.
    """
    types = [_DTYPES.get(one, (one,))[0] for one in dtypes or ()]
    texts = json.dumps(shapes) if shapes else None, ", ".join(types) or None
    rule = _RULES.get(name.removeprefix("aten::").removesuffix("_")) if name.startswith("aten::") else None
    if rule is None or not shapes:
        return OperatorWork(*texts, MISSING, MISSING)
    try:
        flops, written = rule(shapes, values or ())
        sizes = [(prod(own), _WIDTHS[one]) for own, one in zip(shapes, types, strict=False) if one in _WIDTHS]
        read = sizes[1:] if rule is _copy else sizes
        moved = sum(map(prod, read)) + written * _result_width(rule, sizes) if sizes else None
    except (ArithmeticError, LookupError, TypeError, ValueError):  # another overload, or values are absent
        return OperatorWork(*texts, MISSING, MISSING)
    flops, moved = (n if isinstance(n, int) and 0 <= n < 2**63 else MISSING for n in (flops, moved))
    return OperatorWork(*texts, flops, moved)


def _result_width(rule: object, sizes: list[tuple[int, int]]) -> int:
    """That of the first input, or else of the largest: a single number does not widen a result."""
    return sizes[0][1] if rule is _copy else max(sizes)[1]


def _value(given: Any) -> Any:
    return json.loads(given.lower()) if isinstance(given, str) else given


def _product(shapes: _Shapes, _: object) -> _Count:
    (*batch, rows, inner), (*_, columns) = shapes[:2]
    written = prod(batch) * rows * columns
    return 2 * written * inner, written


def _added_product(shapes: _Shapes, values: object) -> _Count:
    return _product(shapes[1:], values)


def _convolution(shapes: _Shapes, values: Sequence[Any]) -> _Count:
    (batch, _, *sides), weight = shapes[:2]
    *each, is_transposed, extra, groups = map(_value, values[3:9])
    # One number may stand for every side.
    spread = (list(one) * len(sides) if len(one) == 1 else one for one in (*each, extra))
    result = 1
    for side, kernel, stride, padding, dilation, more in zip(sides, weight[2:], *spread, strict=True):
        reach = dilation * (kernel - 1) + 1 - 2 * padding
        result *= (side - 1) * stride + reach + more if is_transposed else (side - reach) // stride + 1
    channels = weight[1] * groups if is_transposed else weight[0]
    return 2 * batch * prod(weight) * (prod(sides) if is_transposed else result), batch * channels * result


def _convolution_backward(shapes: _Shapes, values: Sequence[Any]) -> _Count:
    gradient, given, weight = shapes[:3]
    is_transposed, (for_input, for_weight, _) = _value(values[7]), _value(values[10])
    each = 2 * given[0] * prod(weight) * prod((given if is_transposed else gradient)[2:])
    return each * (for_input + for_weight), prod(given) * for_input + prod(weight) * for_weight


def _attention(shapes: _Shapes, _: object) -> _Count:
    """A causal mask is not taken off, as is usual."""
    (*queries, depth), (*_, keys, _), (*_, width) = shapes[:3]
    return 2 * prod(queries) * keys * (depth + width), prod(queries) * width


def _attention_backward(shapes: _Shapes, _: object) -> _Count:
    (*queries, depth), (*_, keys, _), (*_, width) = shapes[1:4]
    return 2 * prod(queries) * keys * (3 * depth + 2 * width), sum(map(prod, shapes[1:4]))


def _elementwise(shapes: _Shapes, _: object) -> _Count:
    """One FLOP for each element of the result, whatever the function."""
    axes = range(1, 1 + max(map(len, shapes)))
    sides = ({shape[-axis] for shape in shapes if len(shape) >= axis} - {1} for axis in axes)
    written = prod(min(own, default=1) for own in sides)
    return written, written


def _same_size(shapes: _Shapes, _: object) -> _Count:
    """Its FLOPs depend on how it is done."""
    return None, prod(shapes[0])


def _copy(shapes: _Shapes, _: object) -> _Count:
    return None, prod(shapes[0])


_ATTENTIONS = [
    f"_scaled_dot_product_{one}"
    for one in ("flash_attention", "flash_attention_for_cpu", "efficient_attention", "cudnn_attention")
]
_ELEMENTWISE = (
    "add sub mul div neg abs pow exp log sqrt rsqrt reciprocal sin cos tanh sigmoid gelu silu clamp "
    "clamp_min threshold leaky_relu hardtanh lerp addcmul addcdiv tanh_backward sigmoid_backward "
    "gelu_backward silu_backward threshold_backward leaky_relu_backward hardtanh_backward"
)
_SAME_SIZE = (
    "_softmax _log_softmax _softmax_backward_data _log_softmax_backward_data native_layer_norm "
    "native_layer_norm_backward native_batch_norm native_batch_norm_backward cudnn_batch_norm "
    "cudnn_batch_norm_backward miopen_batch_norm miopen_batch_norm_backward"
)
_RULES: dict[str, Callable[[_Shapes, Sequence[Any]], _Count]] = {
    **dict.fromkeys(("mm", "bmm"), _product),
    **dict.fromkeys(("addmm", "baddbmm", "_addmm_activation"), _added_product),
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
    **dict.fromkeys(_ATTENTIONS, _attention),
    **{f"{one}_backward": _attention_backward for one in _ATTENTIONS},
    **dict.fromkeys(_ELEMENTWISE.split(), _elementwise),
    **dict.fromkeys(_SAME_SIZE.split(), _same_size),
    "copy": _copy,
}
