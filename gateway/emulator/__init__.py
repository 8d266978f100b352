"""The gateway as a test double for API servers, with a movable clock, faults and a request log."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gateway.emulator.emulator import Emulator
    from gateway.emulator.faults import LoggedRequest, UnfiredFault
    from gateway.emulator.sweep import SweepFailure

__all__ = ["Emulator", "LoggedRequest", "SweepFailure", "UnfiredFault"]


def __getattr__(name: str) -> object:
    """Every pytest run imports this package for its plugin, so the rest loads on first use."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("gateway.emulator.emulator"), name)
