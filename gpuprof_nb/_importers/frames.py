"""Telling the user's Python frames from libraries', by the names that torch gives them."""

import re
import sys

from gpuprof_nb._capture.callsite import is_users_file

_FRAME = re.compile(r"(.+?)\((\d{1,9})\): ")
# torch cuts the `sys.path` entry off each file, and with it the sign that a package is installed.
_PACKAGES = """
    torch torchvision torchaudio torchtext torchao torchrec torchmetrics torch_geometric functorch triton
    transformers diffusers accelerate peft trl timm datasets safetensors tokenizers sentence_transformers
    lightning pytorch_lightning lightning_fabric lightning_utilities fastai deepspeed fairscale apex megatron
    transformer_engine flash_attn xformers bitsandbytes fbgemm_gpu einops opt_einsum vllm sglang ray
    numpy scipy pandas sklearn cupy numba tqdm typing_extensions wrapt decorator click hydra absl fire
    pytest _pytest pluggy IPython ipykernel ipykernel_launcher traitlets tornado zmq debugpy gpuprof_nb
"""
_LIBRARIES = frozenset(_PACKAGES.split()) | sys.stdlib_module_names


def users_place(frame: str) -> tuple[str, int] | None:
    """
    >>> users_place("models/net.py(12): forward"), users_place("torch/nn/functional.py(1401): dropout")
    (('models/net.py', 12), None)
    """
    match = _FRAME.match(frame)
    if match is None:  # a module or a built-in function
        return None
    file = match[1].replace("\\", "/")
    mine = is_users_file(file) and file.split("/")[0].removesuffix(".py") not in _LIBRARIES
    return (file, int(match[2])) if mine else None
