"""Triton reads a kernel's source from its file."""

import torch
import triton
import triton.language as tl


@triton.jit
def set_one(pointer):
    tl.store(pointer, 1.0)


def run():
    set_one[(1,)](torch.empty(1, device="cuda"))
