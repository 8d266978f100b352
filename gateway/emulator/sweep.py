"""A sweep runs one scenario many times, and fails each of its storage requests in turn."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import anyio.to_thread

from gateway.emulator.app import SETTLE_SECONDS
from gateway.emulator.faults import MODES, Fault, LoggedRequest, Mode

if TYPE_CHECKING:
    from gateway.emulator.emulator import Emulator


class SweepFailure(AssertionError):
    """It describes the first run that went wrong, and has the check's own error as its cause."""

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
    """The methods are async so that `AsyncSweep` can share them. Here they never suspend."""

    emulator: "Emulator"
    set_faults: Callable[..., None]
    settle: Callable[[float], None]  # This waits for the requests under way, up to a time limit.
    scenario: Callable[[], object]
    check: Callable[[Any], object] | None
    set_up: Callable[[], object] | None

    async def run(self, modes: Sequence[Mode], times: int, seconds: float) -> int:
        """Returns the number of runs that had a fault."""
        if isinstance(modes, str) or not modes:
            raise ValueError(f"modes is a list of one or more of {', '.join(MODES)}")
        faults = [
            Fault(method="*", key="*", mode=mode, times=times, seconds=seconds) for mode in modes
        ]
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
            await self._result_of(self.set_up())
        earlier, error = len(emulator.requests), None
        if fault:
            self.set_faults(fault)
        try:
            outcome = await self._result_of(self.scenario())
        except Exception as raised:
            outcome = error = raised
        finally:
            self.set_faults()
        # A write that the scenario gave up on may still land, and the check must see it.
        await self._wait_for_requests(SETTLE_SECONDS + (fault.seconds if fault else 0))
        requests = emulator.requests[earlier:]
        try:
            if error and (not fault or not self.check or isinstance(error, AssertionError)):
                raise error
            if fault and not fault.fired:
                raise AssertionError(
                    "the scenario made fewer requests than in its first run, so a fault never "
                    "fired. If it keeps state, such as a cache, make that anew in `set_up`"
                )
            verdict = await self._result_of(self.check(outcome)) if self.check else None
            if verdict is not None and not verdict:
                raise AssertionError(f"the check returned {verdict!r}")
        except Exception as failure:
            raise SweepFailure(requests, failure) from failure
        except BaseException as failure:  # pytest's own failures are not `Exception`s.
            failure.add_note(_account_of(requests))
            raise
        return requests

    async def _result_of(self, returned: object) -> object:
        if inspect.iscoroutine(returned):
            returned.close()
            raise TypeError("An async function needs `await sweep_async(...)` in place of `sweep`")
        return returned

    async def _wait_for_requests(self, seconds: float) -> None:
        self.settle(seconds)


class AsyncSweep(Sweep):
    async def _result_of(self, returned: object) -> object:
        return await returned if inspect.isawaitable(returned) else returned

    async def _wait_for_requests(self, seconds: float) -> None:
        # The test's loop must keep running, since a task of the scenario may still be sending.
        await anyio.to_thread.run_sync(self.settle, seconds)
