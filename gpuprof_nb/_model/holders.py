"""The rows of `gp.memory()`."""

from typing import NamedTuple

# Holders that are no variable.
LAST_TRACEBACK = "last traceback"
UNNAMED, INSIDE, CACHE = "(no name)", "(inside PyTorch)", "(PyTorch's cache)"


class Holder(NamedTuple):
    holder: str
    device: str
    bytes: int
    arrays: int | None = None
    also_held_by: str | None = None
