"""python -m benchmarks [GROUP ...]"""

import argparse
import os
import platform
from importlib import import_module

import gpuprof_nb as gp
from gpuprof_nb._backends.opencl.runtime import cpu_runtime

GROUPS = (
    "sampling",
    "stacks",
    "launches",
    "first_cell",
    "notebook",
    "overhead",
    "long_runs",
    "results",
    "leaks",
    "exploring",
    "files",
    "importing",
    "nsight",
    "points",
    "memory",
    "replay",
    "growth",
    "accuracy",
    "host_lines",
    "verdicts",
    "cluster",
    "children",
    "pytorch",
    "nvidia",
    "amd",
    "intel",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks")
    parser.add_argument(
        "groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(GROUPS)}; all by default"
    )
    groups = parser.parse_args().groups or GROUPS
    if unknown := set(groups) - set(GROUPS):
        parser.error(f"unknown group {unknown.pop()!r}; groups: {', '.join(GROUPS)}")
    if (library := cpu_runtime()) is not None:  # beside the machine's own platforms
        os.environ.setdefault("OCL_ICD_FILENAMES", str(library))
    devices = "; ".join(gp.devices()["name"].dropna())
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores; {devices}")
    print("\n| Figure | Target | Measured | |\n|---|---|---|---|")
    for group in groups:
        for result in import_module(f"benchmarks.{group}").run():
            print(result, flush=True)


if __name__ == "__main__":
    main()
