"""The C sources, and the name of the library that is built from them. The build reads this file too."""

from hashlib import sha256
from pathlib import Path

FOLDER = Path(__file__).parent
FLAGS = ("-std=gnu11", "-O2", "-fPIC", "-fvisibility=hidden")
WARNINGS = ("-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Werror")


def c_files() -> list[Path]:
    return sorted(FOLDER.glob("*/*.c"))


def library_path() -> Path:
    """Named after its sources, so that a library from before a `git pull` is never loaded."""
    text = "".join(file.read_text("utf-8") for file in sorted(FOLDER.glob("*/*.[ch]")))
    return FOLDER / f"core-{sha256(text.encode()).hexdigest()[:12]}.so"
