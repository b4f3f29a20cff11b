"""Triton reads a kernel's source from its file."""

import torch
import triton
import triton.language as tl


@triton.jit
def set_ones(pointer):
    tl.store(pointer + tl.program_id(0) * 1024 + tl.arange(0, 1024), 1.0)


def run():
    set_ones[(2**16,)](torch.empty(2**26, device="cuda"))  # long enough to time within 2%
