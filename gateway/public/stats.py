"""What a cache tells the metrics."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(slots=True)
class CacheStats:
    size: Callable[[], float]  # in bytes
    hits: int = 0
    misses: int = 0
