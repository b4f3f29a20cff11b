"""GPUPROF_FUZZ=100 runs a hundred times as many cases, and GPUPROF_FUZZ_SEED=7 other ones."""

import os

SCALE = int(os.environ.get("GPUPROF_FUZZ", "1"))
SEED = int(os.environ.get("GPUPROF_FUZZ_SEED", "0"))
