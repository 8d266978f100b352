"""The gateway as a test double for API servers, with a movable clock, faults and a request log."""

from gateway.emulator.emulator import Emulator
from gateway.emulator.faults import LoggedRequest, UnfiredFault
from gateway.emulator.sweep import SweepFailure

__all__ = ["Emulator", "LoggedRequest", "SweepFailure", "UnfiredFault"]
