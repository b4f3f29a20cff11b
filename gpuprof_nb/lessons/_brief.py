"""Errors whose message says it all."""


class Brief:
    """For an exception: a notebook shows its message, and no traceback."""

    def _render_traceback_(self) -> list[str]:
        return [str(self)]
