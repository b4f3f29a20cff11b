"""`opencl:N` for each device, by its handle. A device keeps its label for as long as the process lives."""

import sys

_labels: dict[int, str] = {}


def label_of(handle: int) -> str:
    """In pyopencl's order where the process uses that, and otherwise as devices appear."""
    if handle not in _labels:
        listed = []
        if hasattr(sys.modules.get("pyopencl"), "get_platforms"):
            from gpuprof_nb._backends.opencl.devices import all_devices

            listed = [device.int_ptr for device in all_devices()]
        for known in (*listed, handle):
            _labels.setdefault(known, f"opencl:{len(_labels)}")
    return _labels[handle]
