"""PyTorch's tensors, and what they keep alive in C++: gradients, and the graphs of autograd."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import GetSetDescriptorType
from typing import Any

from gpuprof_nb._frameworks.torch.memory import device_label
from gpuprof_nb._holders.arrays import Block
from gpuprof_nb._holders.objects import descriptors, dict_of, field, is_kind, loaded, module_name, named

_COMPRESSED = {
    "torch.sparse_csr": ("crow_indices", "col_indices", "values"),
    "torch.sparse_csc": ("ccol_indices", "row_indices", "values"),
}
_PARTS = _COMPRESSED | {
    "torch.sparse_coo": ("_indices", "_values"),
    "torch.sparse_bsr": _COMPRESSED["torch.sparse_csr"],
    "torch.sparse_bsc": _COMPRESSED["torch.sparse_csc"],
}


@contextmanager
def without_overrides() -> Iterator[None]:
    """Subclasses and modes see none of our calls."""
    with ExitStack() as stack:
        for guard in ("DisableTorchFunction", "_DisableTorchDispatch"):
            if (make := loaded("torch._C", guard)) is not None:
                stack.enter_context(make())
        yield


def of_storage(storage: Any, shown: int | None = None) -> Iterator[Block]:
    base = loaded("torch._C", "StorageBase")
    if (device := field(base, "device", storage)).type != "meta":
        size = base.nbytes(storage)
        label = device_label(device.type, device.index)
        yield Block(label, base.data_ptr(storage), size, shown is not None and shown < size)


def of_tensor(tensor: Any) -> Iterator[Block]:
    base = loaded("torch._C", "TensorBase")
    # Even the shape of a subclass may come from its own code.
    if loaded("torch._C", "_dispatch_keys")(tensor).has(loaded("torch._C", "DispatchKey").Python):
        yield from of_storage(base.untyped_storage(tensor))
    elif parts := _PARTS.get(str(field(base, "layout", tensor))):
        for part in parts:
            yield from of_storage(getattr(base, part)(base.detach(tensor)).untyped_storage())
    else:
        yield from of_storage(base.untyped_storage(tensor), base.numel(tensor) * base.element_size(tensor))


def is_torchs(array: object) -> bool:
    return any(is_kind(type(array), loaded("torch._C", name)) for name in ("TensorBase", "StorageBase"))


def kept_by_tensor(tensor: Any) -> Iterator[tuple[str, object]]:
    base = loaded("torch._C", "TensorBase")
    if field(base, "is_leaf", tensor) or field(base, "retains_grad", tensor):
        yield ".grad", field(base, "grad", tensor)
    yield "", field(base, "_base", tensor)
    yield ".grad_fn", field(base, "grad_fn", tensor)


def is_node(kind: type) -> bool:
    """PyTorch's own nodes have no base class in common."""
    return is_kind(kind, loaded("torch._C", "_FunctionBase")) or (
        module_name(kind) in ("", "builtins", "torch.autograd", "torch::autograd") and bool(node_fields(kind))
    )


def node_fields(kind: type) -> list[tuple[str, Any]]:
    """Not `_saved_x`, which would run the hook that unpacks it."""
    found = descriptors(kind, GetSetDescriptorType)
    return [
        one for one in found if one[0] in ("next_functions", "variable") or one[0].startswith("_raw_saved_")
    ]


def kept_by_node(node: Any, fields: list[tuple[str, Any]]) -> Iterator[tuple[str, object]]:
    for name, descriptor in fields:
        try:
            value = descriptor.__get__(node)
        except RuntimeError:  # a backward pass has freed it
            continue
        if name == "next_functions":
            yield from (("", earlier) for earlier, _ in value)
        elif name == "variable":
            yield "", value
        else:
            yield from (
                ("", getattr(one, "data", None)) for one in (value if type(value) is tuple else [value])
            )


def kept_by_script(module: Any) -> Iterator[tuple[str, object]]:
    """A scripted module has its tensors in C++."""
    for entries, call in (("ParameterDict", ".parameters()"), ("BufferDict", ".buffers()")):
        yield from ((call, tensor) for _, tensor in loaded("torch._C", entries)(module).items())


def allocators() -> Iterator[tuple[str, int, int]]:
    """Each GPU that is in use, with the bytes that are allocated and reserved on it."""
    for kind in ("cuda", "xpu"):
        module = named(dict_of(loaded("torch", kind)))
        if module.get("_initialized") is True:
            for index in range(module["device_count"]()):
                sizes = module["memory_allocated"](index), module["memory_reserved"](index)
                yield device_label(kind, index), *sizes
