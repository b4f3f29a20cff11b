"""Python's stacks, from the spans that torch records for its frames."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.nesting import enclosing
from gpuprof_nb._analysis.used_stacks import stacks_table
from gpuprof_nb._capture.callsite import is_users_file
from gpuprof_nb._capture.stacks import Place
from gpuprof_nb._importers.joining import pick
from gpuprof_nb._model.records import MISSING, Frame
from gpuprof_nb._model.tables import categories, narrow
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


@dataclass(frozen=True)
class Stack:
    """All of a call's frames, the outermost first, where a recorder gives them at once."""

    frames: tuple[Frame, ...]


def _paths(parents: np.ndarray, frames: np.ndarray) -> tuple[np.ndarray, list[tuple[int, int]]]:
    """A number for each span, equal where the frames down to it are; and each number's caller and frame."""
    above, depths = np.append(np.maximum(parents, -1), -1), np.append(parents != MISSING, 0)
    while (above >= 0).any():
        above, depths = above[above], depths + depths[above]
    numbers, paths, count = np.zeros(len(parents), np.int64), [(0, 0)], int(frames.max(initial=0)) + 1
    order = np.argsort(narrow(depths[:-1]), kind="stable")
    for rows in np.split(order, np.cumsum(np.bincount(depths[:-1]))[:-1]):
        own, keys = pd.factorize(pick(numbers, parents[rows], 0) * count + frames[rows])
        numbers[rows] = len(paths) + own
        paths += (divmod(key, count) for key in keys.tolist())
    return numbers, paths


def stacks_around(
    spans: Columns, values: Sequence[Any], *calls: tuple[np.ndarray, np.ndarray]
) -> tuple[pd.DataFrame, list[dict[str, Any]]]:
    """The table of stacks; and for each group of calls' threads and times, their file, line and stack."""
    threads, times = map(np.concatenate, zip(*calls, strict=True))
    parents, innermost = enclosing((spans["thread"], spans["start"], spans["end"]), threads, times)
    numbers, paths = _paths(parents, spans["frame"])
    of_calls, used = pd.factorize(pick(numbers, innermost, 0))
    frames, known = Codes[Frame](), {0: Place()}
    for path in used.tolist():
        unread = []
        while path not in known:
            unread.append(path)
            path = paths[path][0]
        place = known[path]
        for path in reversed(unread):
            value = values[paths[path][1]]
            place, inner = (Place(), value.frames) if isinstance(value, Stack) else (place, (value,))
            for frame in inner:
                place = place.inside(frame, frames)
            known[path] = place
    places = [known[path] for path in used.tolist()]
    stacks, ids = stacks_table(frames.values, (place.stack for place in places))
    files = categories([place.file for place in places], np.arange(len(places)))
    lines = pd.array([place.line for place in places], "Int64")
    codes = pd.array([None if place.stack is None else ids[place.stack] for place in places], "Int32")
    return stacks, [
        {"file": files[rows].remove_unused_categories(), "line": lines[rows], "stack": codes[rows]}
        for rows in np.split(of_calls, np.cumsum([len(own) for own, _ in calls[:-1]]))
    ]
