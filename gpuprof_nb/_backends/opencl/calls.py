"""pyopencl's enqueue functions other than the kernel launch: their parameters, and what each one moves."""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import numpy as np

Arguments = dict[str, Any]


class Call(NamedTuple):
    name: str
    kind: str
    parameters: str
    size: Callable[[Arguments, Any], int] | None = None  # bytes, from the arguments and the result


def _host_bytes(arguments: Arguments, _: object) -> int:
    host = arguments["hostbuf"]
    # Some dtypes, such as datetime64, cannot go through a memoryview.
    return host.nbytes if isinstance(host, np.ndarray) else memoryview(host).nbytes


def _rectangle_bytes(arguments: Arguments, _: object) -> int:
    return int(prod(arguments["region"]))


def _pixel_bytes(image: str) -> Callable[[Arguments, Any], int]:
    return lambda arguments, _: int(prod(arguments["region"]) * arguments[image].element_size)


def _count_or_whole(count: str, *objects: str) -> Callable[[Arguments, Any], int]:
    """An explicit count, or else the size of the smallest object."""

    def size(arguments: Arguments, _: object) -> int:
        given = arguments.get(count)
        if given is not None and given >= 0:
            return int(given)
        return min(int(arguments[name].size) for name in objects)

    return size


def _mapped_bytes(_: Arguments, result: tuple[np.ndarray, ...]) -> int:
    return result[0].nbytes


_TO_HOST, _TO_DEVICE, _ON_DEVICE = "copy to host", "copy to device", "copy on device"
_RECTANGLE = (
    "queue mem hostbuf buffer_origin host_origin region buffer_pitches host_pitches wait_for is_blocking"
)
_IMAGE = "queue mem origin region hostbuf row_pitch slice_pitch wait_for is_blocking"
_ARRAY = "shape dtype order strides wait_for is_blocking"

CALLS = {
    "_enqueue_read_buffer": Call(
        _TO_HOST, "copy", "queue mem hostbuf src_offset wait_for is_blocking", _host_bytes
    ),
    "_enqueue_write_buffer": Call(
        _TO_DEVICE, "copy", "queue mem hostbuf dst_offset wait_for is_blocking", _host_bytes
    ),
    "_enqueue_copy_buffer": Call(
        _ON_DEVICE,
        "copy",
        "queue src dst byte_count src_offset dst_offset wait_for",
        _count_or_whole("byte_count", "src", "dst"),
    ),
    "enqueue_copy_buffer_p2p_amd": Call(
        "copy between devices",
        "copy",
        "platform queue src dst byte_count wait_for",
        _count_or_whole("byte_count", "src", "dst"),
    ),
    "_enqueue_read_buffer_rect": Call(_TO_HOST, "copy", _RECTANGLE, _rectangle_bytes),
    "_enqueue_write_buffer_rect": Call(_TO_DEVICE, "copy", _RECTANGLE, _rectangle_bytes),
    "_enqueue_copy_buffer_rect": Call(
        _ON_DEVICE,
        "copy",
        "queue src dst src_origin dst_origin region src_pitches dst_pitches wait_for",
        _rectangle_bytes,
    ),
    "_enqueue_read_image": Call(_TO_HOST, "copy", _IMAGE, _pixel_bytes("mem")),
    "_enqueue_write_image": Call(_TO_DEVICE, "copy", _IMAGE, _pixel_bytes("mem")),
    "_enqueue_copy_image": Call(
        _ON_DEVICE, "copy", "queue src dest src_origin dest_origin region wait_for", _pixel_bytes("src")
    ),
    "_enqueue_copy_image_to_buffer": Call(
        _ON_DEVICE, "copy", "queue src dest origin region offset wait_for", _pixel_bytes("src")
    ),
    "_enqueue_copy_buffer_to_image": Call(
        _ON_DEVICE, "copy", "queue src dest offset origin region wait_for", _pixel_bytes("dest")
    ),
    "_enqueue_svm_memcpy": Call(
        "copy SVM",
        "copy",
        "queue is_blocking dst src wait_for byte_count",
        _count_or_whole("byte_count", "src", "dst"),
    ),
    "_enqueue_fill_buffer": Call(
        "fill", "fill", "queue mem pattern offset size wait_for", _count_or_whole("size")
    ),
    "enqueue_fill_image": Call("fill", "fill", "queue mem color origin region wait_for", _pixel_bytes("mem")),
    "_enqueue_svm_memfill": Call(
        "fill", "fill", "queue dst pattern byte_count wait_for", _count_or_whole("byte_count", "dst")
    ),
    "enqueue_map_buffer": Call("map", "map", f"queue buf flags offset {_ARRAY}", _mapped_bytes),
    "enqueue_map_image": Call("map", "map", f"queue img flags origin region {_ARRAY}", _mapped_bytes),
    "_enqueue_svm_map": Call(
        "map", "map", "queue is_blocking flags svm wait_for size", _count_or_whole("size", "svm")
    ),
    "_enqueue_svm_unmap": Call("unmap", "map", "queue svm wait_for"),
    "enqueue_migrate_mem_objects": Call("migrate", "other", "queue mem_objects flags wait_for"),
    "_enqueue_svm_migrate_mem": Call("migrate", "other", "queue svms flags wait_for"),
    "_enqueue_marker_with_wait_list": Call("marker", "other", "queue wait_for"),
    "_enqueue_barrier_with_wait_list": Call("barrier", "other", "queue wait_for"),
}

MARKER, BARRIER = CALLS["_enqueue_marker_with_wait_list"], CALLS["_enqueue_barrier_with_wait_list"]
MAPS_TO_ARRAY = (CALLS["enqueue_map_buffer"], CALLS["enqueue_map_image"])
UNMAP = Call("unmap", "map", "self queue wait_for")
