"""The fault sweep: one scenario, run again with each of its storage requests failed in turn."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gateway.emulator.faults import Fault, LoggedRequest, Mode

if TYPE_CHECKING:
    from gateway.emulator.emulator import Emulator


class SweepFailure(AssertionError):
    """The first run of a sweep that went wrong. The check's own error is its cause."""

    def __init__(self, requests: Sequence[LoggedRequest], error: Exception) -> None:
        self.requests = requests
        self.request = next((each for each in requests if each.fault), None)
        super().__init__(f"{type(error).__name__}: {error}\n{_account_of(requests)}")


def _account_of(requests: Sequence[LoggedRequest]) -> str:
    faults = (f"{each.fault} on {each.method} {each.key!r}" for each in requests if each.fault)
    lines = [f"The sweep failed with {next(faults, 'no fault at all')}. The requests were:"]
    return "\n".join(lines + [f"  {number}. {each}" for number, each in enumerate(requests, 1)])


@dataclass(frozen=True)
class Sweep:
    emulator: "Emulator"
    injecting: Callable[[Fault | None], AbstractContextManager[None]]
    scenario: Callable[[], object]
    check: Callable[[Any], object] | None
    set_up: Callable[[], object] | None
    # This turns what those three return into their result, by awaiting it if need be.
    result_of: Callable[[object], Awaitable[object]]

    async def run(self, modes: Sequence[Mode], seconds: float) -> int:
        """Returns the number of runs that had a fault."""
        faults = [Fault(method="*", key="*", mode=mode, seconds=seconds) for mode in modes]
        self.emulator.clear_faults()
        requests = await self._run_with(None)
        if not requests:
            raise ValueError(
                "The scenario made no storage request: does it use the emulator's URL?"
            )
        runs = 0
        for fault in faults:
            # Only a reply with an ETag can be weakened, and only those count for `skip`.
            is_weak = fault.mode == "weak_etag"
            count = sum(bool(request.etag) or not is_weak for request in requests)
            for skip in range(count):
                await self._run_with(fault.model_copy(update={"skip": skip}))
                runs += 1
        return runs

    async def _run_with(self, fault: Fault | None) -> list[LoggedRequest]:
        emulator = self.emulator
        emulator.reset()
        if self.set_up:
            await self.result_of(self.set_up())
        earlier, error = len(emulator.requests), None
        with self.injecting(fault):
            try:
                outcome = await self.result_of(self.scenario())
            except Exception as raised:
                outcome = error = raised
        requests = emulator.requests[earlier:]
        try:
            if error and (not fault or not self.check or isinstance(error, AssertionError)):
                raise error
            if self.check and await self.result_of(self.check(outcome)) is False:
                raise AssertionError("the check returned False")
        except Exception as failure:
            raise SweepFailure(requests, failure) from failure
        except BaseException as failure:  # pytest's own failures are not `Exception`s.
            failure.add_note(_account_of(requests))
            raise
        return requests
