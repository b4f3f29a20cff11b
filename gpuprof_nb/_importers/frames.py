"""Python's stacks, from the spans that torch records for its frames."""

import re
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.nesting import enclosing
from gpuprof_nb._analysis.used_stacks import stacks_table
from gpuprof_nb._capture.callsite import is_users_file
from gpuprof_nb._capture.stacks import Place
from gpuprof_nb._model.records import MISSING, Frame
from gpuprof_nb._model.tables import categories
from gpuprof_nb._store.batch import Codes, Columns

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


def read_frame(name: str) -> Frame | None:
    """
    >>> read_frame("models/net.py(12): forward")[1:5]
    ('forward', 'models/net.py', 12, True)
    >>> read_frame("torch/nn/functional.py(1401): dropout").is_users
    False
    """
    match = _FRAME.match(name)
    if match is None:  # a module or a built-in function
        return None
    file = match[1].replace("\\", "/")
    mine = is_users_file(file) and file.split("/")[0].removesuffix(".py") not in _LIBRARIES
    return Frame(None, name[match.end() :], file, int(match[2]), mine)


def stacks_around(
    spans: Columns, values: Sequence[Any], *calls: tuple[np.ndarray, np.ndarray]
) -> tuple[pd.DataFrame, list[dict[str, Any]]]:
    """The table of stacks; and for each group of calls' threads and times, their file, line and stack."""
    threads, times = map(np.concatenate, zip(*calls, strict=True))
    parents, innermost = enclosing((spans["thread"], spans["start"], spans["end"]), threads, times)
    frames, known = Codes[Frame](), {MISSING: Place()}
    for row in np.unique(innermost).tolist():
        unread = []
        while row not in known:
            unread.append(row)
            row = parents.item(row)
        place = known[row]
        for row in reversed(unread):
            place = known[row] = place.inside(values[spans["frame"][row]], frames)
    stacks, ids = stacks_table(frames.values, (known[row].stack for row in np.unique(innermost).tolist()))

    def columns(own: np.ndarray) -> dict[str, Any]:
        distinct, rows = np.unique(own, return_inverse=True)
        places = [known[row] for row in distinct.tolist()]
        return {
            "file": categories([place.file for place in places], rows),
            "line": pd.array([place.line for place in places], "Int64")[rows],
            "stack": pd.array([None if one.stack is None else ids[one.stack] for one in places], "Int32")[
                rows
            ],
        }

    return stacks, [*map(columns, np.split(innermost, np.cumsum([len(own) for own, _ in calls[:-1]])))]
