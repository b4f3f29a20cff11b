"""Whether two variants return the same, judged on copies so that neither result is changed."""

import math
from collections.abc import Iterator, Mapping
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from gpuprof_nb._model.chunks import chunks

_MOST_ELEMENTS = 2**27
_HALF_EPSILON = 2.0**-7  # bfloat16's, which also stands for the other types that NumPy lacks


class Values(NamedTuple):
    array: np.ndarray
    epsilon: float  # of the type that they were computed in; 0 for one that is exact


Copy = dict[str, Values]  # by their place in the result, such as `[0]['loss']`


class _UnreadableError(Exception):
    pass


def _on_host(value: Any) -> Values:
    if math.prod(getattr(value, "shape", ())) > _MOST_ELEMENTS:
        raise _UnreadableError
    if hasattr(value, "detach"):  # PyTorch
        value = value.detach().cpu()
        if value.is_floating_point() and value.element_size() < 4:
            return Values(value.float().numpy(), _HALF_EPSILON)
        value = value.numpy()
    elif hasattr(value, "copy_to_host"):  # Numba
        value = value.copy_to_host()
    elif hasattr(value, "get") and not hasattr(value, "to_numpy"):  # pyopencl, CuPy, PyCUDA and OpenCV
        value = value.get()
    elif hasattr(value, "numpy"):  # TensorFlow, tinygrad and Warp
        value = value.numpy()
    array = np.array(np.asarray(value))  # the next variant may write into the same memory
    if "float" in array.dtype.name and not np.issubdtype(array.dtype, np.floating):
        return Values(array.astype(np.float32), _HALF_EPSILON)
    if array.dtype.kind == "O":
        raise _UnreadableError
    return Values(array, float(np.finfo(array.dtype).eps) if array.dtype.kind in "fc" else 0.0)


def _leaves(value: Any, place: str) -> Iterator[tuple[str, Values]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _leaves(item, f"{place}[{key!r}]")
    elif isinstance(value, list | tuple) and not all(isinstance(item, Number) for item in value):
        for position, item in enumerate(value):
            yield from _leaves(item, f"{place}[{position}]")
    elif (
        isinstance(value, Number | str | bytes | list | tuple)
        or hasattr(value, "shape")
        or type(value).__name__ == "UMat"
    ):
        yield place, _on_host(value)


def copy_of(result: object) -> Copy:
    """Empty for None, an event, or anything else that holds no values or cannot be read."""
    try:
        return dict(_leaves(result, ""))
    except Exception:  # each library has its own, and none may end the benchmark
        return {}


def _largest_error(first: Values, second: Values) -> float:
    """0 if they agree in half of the digits of the coarser type, as sums in another order do."""
    tolerance, largest = math.sqrt(max(first.epsilon, second.epsilon)), 0.0
    for rows in chunks(first.array.size):
        a, b = first.array.flat[rows], second.array.flat[rows]
        differs = (a != b) & ((a == a) | (b == b))
        a, b = (one.astype(np.result_type(one, float)) for one in (a, b))
        sizes = np.abs(a[np.isfinite(a)])
        # Beside the typical size, since a sum that nearly cancels has no correct digits.
        allowed = tolerance * (np.abs(a) + (np.median(sizes) if len(sizes) else 0))
        errors = np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf)
        if (wrong := differs & (np.isinf(errors) | (errors >= allowed))).any():
            largest = max(largest, float(errors[wrong].max()) or 1.0)  # large integers round to one float
    return largest


def difference(first: Copy, second: Copy) -> str | None:
    """The first thing that differs, in words."""
    if first.keys() != second.keys():
        return "it has other parts"
    for place, one in first.items():
        other, what = second[place], place or "it"
        if one.array.shape != other.array.shape:
            return f"{what} has shape {other.array.shape}, not {one.array.shape}"
        if {one.array.dtype.kind, other.array.dtype.kind} <= set("biufc"):
            with np.errstate(all="ignore"):
                error = _largest_error(one, other)
            if error:
                return f"{what} is off by " + ("NaN or infinity" if error == np.inf else f"up to {error:.3g}")
        elif one.array.tobytes() != other.array.tobytes():
            return f"{what} has other values"
    return None
