import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import gpuprof_nb as gp

torch.set_num_threads(1)
LETTERS = {"data": "D", "forward": "F", "backward": "B", "optimizer": "O"}


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Dropout(0.1), nn.Linear(8, 4))


def trainable():
    return (model := network()), torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)


def loader(batches, **options):
    return DataLoader(TensorDataset(torch.ones(2 * batches, 4)), batch_size=2, **options)


def train(model, optimizer, steps=5):
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = model(torch.randn(2, 4)).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def session():
    return gp.Session(backends="torch")


def profiled(action, *arguments):
    with session() as running:
        action(*arguments)
    assert not [note for note in running.profile.notes if "PyTorch" in note]
    return running.profile


def of_kind(profile, kind):
    return profile.spans[profile.spans["kind"] == kind]


def outline(profile):
    """Each step's name, and a letter for each of its phases."""
    phases = of_kind(profile, "phase")
    return [
        f"{step.name} "
        + "".join(
            LETTERS[phase.name]
            for phase in phases.itertuples()
            if phase.thread == step.thread and step.start_ns <= phase.start_ns < step.end_ns
        )
        for step in of_kind(profile, "step").itertuples()
    ]


def sampled(profile):
    """The numbers of the steps that have operators."""
    starts = of_kind(profile, "operator")["start_ns"]
    steps = enumerate(of_kind(profile, "step").itertuples())
    return [number for number, step in steps if starts.between(step.start_ns, step.end_ns - 1).any()]
