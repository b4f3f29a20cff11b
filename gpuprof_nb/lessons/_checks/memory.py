"""Lesson 4: giving neighbouring work items neighbouring addresses."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array as cla

from gpuprof_nb.lessons import _device
from gpuprof_nb.lessons._checks import require
from gpuprof_nb.lessons._compiling import without_comments

_HEIGHT, _WIDTH = 24, 40
_PIXELS = _HEIGHT * _WIDTH
# Room for a wrong index to land in. On a CPU device, one outside the buffer could end Python.
_ROOM = 2 * _PIXELS**2
_NEIGHBOURS = 4


def _kernel(source: Any) -> cl.Kernel:
    require(isinstance(source, str), "Pass the kernel's source, as text.")
    require(
        "..." not in without_comments(source),
        "Fill both gaps in the kernel, with `get_global_id(0)` and `get_global_id(1)`.",
    )
    kernels = vars(_device.build(source))
    require("brighten" in kernels, "Keep the kernel's name, `brighten`.")
    kernel: cl.Kernel = kernels["brighten"]
    return kernel


def verify(source: str, work_items: Callable[[int, int], Any]) -> str:
    queue, kernel, shape = _device.queue(), _kernel(source), work_items(_HEIGHT, _WIDTH)
    require(
        isinstance(shape, tuple | list)
        and all(isinstance(size, int | np.integer) and size > 0 for size in shape),
        "`work_items` should return two numbers: how many work items lie along dimension 0, and along 1.",
    )
    require(
        len(shape) <= 3 and prod(shape) == _PIXELS,
        f"Launch one work item for each pixel: {_HEIGHT} × {_WIDTH} here, not {tuple(shape)}.",
    )
    single = (1,) * len(shape)

    def after(items: tuple[int, ...]) -> np.ndarray:
        image: Any = cla.to_device(queue, np.zeros(_ROOM, np.float32))
        kernel(queue, items, single, image.data, np.int32(_HEIGHT))
        return np.asarray(image.get())

    image = after(tuple(shape))
    require(
        np.count_nonzero(image) not in shape or image.max() <= 1,
        "Many work items brighten the same pixel. `row` and `column` must come from different dimensions.",
    )
    require(
        (image[:_PIXELS] == 1).all() and not image[_PIXELS:].any(),
        "Some pixels are missed, or brightened twice. The dimension that gives `row` must have `height` work "
        "items, and the one that gives `column` must have `width`.",
    )
    # Which pixels the first few work items touch shows the stride, with no clock.
    stride = int(np.diff(np.flatnonzero(after((min(_NEIGHBOURS, shape[0]), *single[1:])))).max(initial=0))
    require(stride, "Dimension 0 has a single work item, so there are no neighbours. Give it many.")
    require(
        stride == 1,
        f"The picture is right, but neighbouring work items are {stride} floats apart. In "
        "`column * height + row`, which of the two moves the address by 1? Give that one `get_global_id(0)`.",
    )
    return "Every pixel is brightened once, and neighbouring work items touch neighbouring floats."
