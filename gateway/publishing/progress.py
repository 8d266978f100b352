"""How long work tells a caller where it is."""

from collections.abc import Callable

Advance = Callable[[int], None]  # is given the bytes just done; may be called from any thread
Progress = Callable[[str, int], Advance]  # starts a named stage of so many bytes


def silently(stage: str, total: int) -> Advance:
    return lambda done: None
