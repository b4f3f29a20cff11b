"""Lesson 8: a mean loss that keeps no graphs."""

from collections.abc import Callable
from math import isclose
from numbers import Real
from typing import Any
from weakref import WeakSet

import torch

from gpuprof_nb.lessons._checks import Hint, name_mistake, require

_BATCHES, _SIZE, _FEATURES, _CLASSES = 6, 8, 5, 3


class _Saved:
    """Stands for a tensor that autograd keeps for a backward pass, and lives as long as that graph does."""

    def __init__(self, tensor: Any, batch: int) -> None:
        self.tensor, self.batch = tensor.detach(), batch


def verify(mean_loss: Callable[[Any, list[tuple[Any, Any]]], Any]) -> str:
    with torch.random.fork_rng(devices=[]):  # the student's own random numbers stay as they would be
        torch.default_generator.manual_seed(0)
        model = torch.nn.Linear(_FEATURES, _CLASSES)
        batches = [
            (torch.randn(_SIZE, _FEATURES), torch.randint(_CLASSES, (_SIZE,))) for _ in range(_BATCHES)
        ]
    losses = [torch.nn.functional.cross_entropy(model(x), y).item() for x, y in batches]
    alive: WeakSet[_Saved] = WeakSet()
    graphs: list[int] = []  # how many were alive as each batch began

    def save(tensor: Any) -> _Saved:
        alive.add(saved := _Saved(tensor, len(graphs)))
        return saved

    model.register_forward_pre_hook(lambda *_: graphs.append(len({saved.batch for saved in alive})))
    with torch.autograd.graph.saved_tensors_hooks(save, lambda saved: saved.tensor):
        answer = mean_loss(model, batches)
    is_tensor = isinstance(answer, torch.Tensor)
    require(
        answer.numel() == 1 if is_tensor else isinstance(answer, Real), "Return one number, the mean loss."
    )
    found = answer.item() if is_tensor else answer
    mistakes = {
        "That is the sum of the losses. Divide it by the number of batches.": sum(losses),
        "That is the loss of the last batch only.": losses[-1],
        "That is divided by the number of images. Each loss is a mean already.": sum(losses)
        / _BATCHES
        / _SIZE,
    }
    name_mistake(mistakes, lambda wrong: isclose(found, wrong, rel_tol=1e-4))
    right = sum(losses) / _BATCHES
    require(
        isclose(found, right, rel_tol=1e-4), f"The mean loss of a test model is {right:.3f}, not {found:.3f}."
    )
    require(
        model.weight.grad is None, "`backward()` frees a graph, but it also changes the model's gradients."
    )
    if (most := max(graphs, default=0)) > 1:  # a loop's variable holds the one before
        kept = f"The graphs of {most} batches were alive at once."
        require(
            model.training, f"{kept} `model.eval()` changes layers such as dropout, and leaves autograd on."
        )
        require(
            is_tensor and answer.grad_fn is not None,
            f"{kept} You let go of them only at the end. Let go of each one inside the loop.",
        )
        raise Hint(f"{kept} A loss keeps its graph, and so does a sum or a copy of it, unless you detach it.")
    require(not alive, "What you return still keeps a graph. Return a number, or a tensor with no `grad_fn`.")
    return f"The mean is right, and memory does not grow over {_BATCHES} batches."
