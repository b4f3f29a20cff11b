import pytest

torch = pytest.importorskip("torch")


def losses(model, batches):
    return (torch.nn.functional.cross_entropy(model(x), y) for x, y in batches)


def mean_of(keep, end=lambda mean: mean):
    return lambda model, batches: end(sum(map(keep, losses(model, batches))) / len(batches))


def as_it_is(loss):
    return loss


RIGHT = [
    torch.no_grad()(mean_of(as_it_is)),
    torch.inference_mode()(mean_of(as_it_is, float)),
    mean_of(torch.Tensor.item),
    lambda model, batches: torch.stack([loss.detach() for loss in losses(model, batches)]).mean(),
]
WRONG = [
    ("unless you detach it", mean_of(as_it_is)),
    ("unless you detach it", mean_of(lambda loss: loss.cpu().clone())),
    ("only at the end", mean_of(as_it_is, torch.Tensor.item)),
    ("leaves autograd on", lambda model, batches: mean_of(as_it_is)(model.eval(), batches)),
    ("changes the model's gradients", mean_of(lambda loss: loss.backward() or loss)),
    ("the sum of the losses", lambda model, batches: sum(loss.item() for loss in losses(model, batches))),
    ("last batch only", lambda model, batches: next(losses(model, batches[-1:])).item()),
    ("one number", lambda model, batches: [loss.item() for loss in losses(model, batches)]),
]
