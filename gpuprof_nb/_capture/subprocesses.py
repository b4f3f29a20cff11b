"""Starting the package's own code in another process."""

import sys
from pathlib import Path


def python_running(statements: str) -> list[str]:
    """A command whose interpreter finds the same packages as this one."""
    # Not the notebook's folder: a `random.py` there would shadow the standard library's.
    path = [entry for entry in sys.path if Path(entry).absolute() != Path.cwd()]
    package_root = str(Path(__file__).parents[2])
    return [
        sys.executable,
        "-P",
        "-c",
        f"import sys; sys.path[:] = sys.argv[1:]; {statements}",
        *path,
        package_root,
    ]
