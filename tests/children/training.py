"""A training script that knows nothing of the profiler. Under torchrun, rank 1 is slow."""

import os
import time

import torch
from torch.utils.data import DataLoader, Dataset

STEPS = 8


class Pictures(Dataset):
    def __len__(self):
        return STEPS

    def __getitem__(self, index):
        return self.transform(torch.ones(8))

    def transform(self, picture):
        time.sleep(0.05)  # the slow line
        return picture


def train(model, batches, pause_s=0.0):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for batch in batches:
        loss = model(batch).sum()
        time.sleep(pause_s)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def as_a_rank():
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
    train(model, DataLoader(torch.ones(STEPS, 8)), 0.1 * int(os.environ["RANK"]))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    as_a_rank()
