"""Lesson 4: counting the work of a matrix times a vector."""

from collections.abc import Callable
from numbers import Real
from typing import Any

from gpuprof_nb.lessons._checks import require

_FLOAT_BYTES = 4


def verify(work: Callable[[int], Any]) -> str:
    for n in (7, 1000):
        answer = work(n)
        require(
            isinstance(answer, tuple | list)
            and len(answer) == 2
            and all(isinstance(one, Real) for one in answer),
            "Return two numbers. How many multiplications and additions does one element of `y` take?",
        )
        flops, size = answer
        floats = n * n + 2 * n
        require(flops != _FLOAT_BYTES * floats, "Return the flops first, and then the bytes.")
        require(
            flops not in (n * n, n * n - n), "Count the multiplications and the additions: each is a flop."
        )
        require(
            flops in (2 * n * n, 2 * n * n - n),  # the first addition of a sum may be left out
            "The flops are off. `y` has `n` elements, and each takes `n` multiplications and `n` additions.",
        )
        require(size not in (floats, n * n, n * n + n), "That counts floats. Each one is 4 bytes.")
        require(size != 2 * _FLOAT_BYTES * floats, "That counts 8 bytes for a float. These have 4.")
        require(
            size <= _FLOAT_BYTES * floats,
            "Too many bytes. `x` and `y` have only `n` floats each, and the best kernel moves each one once.",
        )
        require(size == _FLOAT_BYTES * floats, "Count all three arrays, once each: `a`, `x` and `y`.")
    return (
        f"At n = {n} that is {flops / size:.3f} flops a byte, and no n takes it to 0.5. "
        "Each element of the matrix is used once, so no tiling can lift it off the memory ceiling."
    )
