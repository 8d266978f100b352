"""A sweep runs one scenario many times, and fails each of its storage requests in turn."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import anyio.to_thread
from anyio.from_thread import BlockingPortal

from gateway.emulator.app import SETTLE_SECONDS, App
from gateway.emulator.faults import MODES, Fault, LoggedRequest, Mode

Step = Callable[[], object]
Check = Callable[[Any], object]


class SweepFailure(AssertionError):
    """The first run that went wrong. The check's own error is its cause."""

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
    """One sweep. Unless it `is_async`, its methods never suspend, and so need no event loop."""

    app: App
    portal: BlockingPortal  # to the app's event loop
    scenario: Step
    check: Check | None
    set_up: Step | None = None
    modes: Sequence[Mode] = MODES
    times: int = 1
    seconds: float = 0.02
    is_async: bool = False

    async def run(self) -> int:
        """Returns the number of runs that had a fault."""
        if isinstance(self.modes, str) or not self.modes:
            raise ValueError(f"modes is a list of one or more of {', '.join(MODES)}")
        faults = [
            Fault(method="*", key="*", mode=mode, times=self.times, seconds=self.seconds)
            for mode in self.modes
        ]
        if not (requests := await self._run_with(None)):
            raise ValueError("The scenario made no storage request: check its objects URL")
        runs = 0
        for fault in faults:
            # Only a reply with an ETag can be weakened, and only those count for `skip`.
            count = sum(bool(request.etag) or fault.mode != "weak_etag" for request in requests)
            for skip in range(count):
                await self._run_with(fault.model_copy(update={"skip": skip}))
            runs += count
        return runs

    async def _run_with(self, fault: Fault | None) -> list[LoggedRequest]:
        self.portal.call(self.app.reset)
        if self.set_up:
            await self._result_of(self.set_up())
        earlier, error = len(self.app.requests), None
        if fault:
            self.app.faults = [fault]
        try:
            outcome = await self._result_of(self.scenario())
        except Exception as raised:
            outcome = error = raised
        finally:
            self.app.faults = []
        # A write that the scenario gave up on may still land, and the check must see it.
        # An async test's loop must keep running, since a task of the scenario may be sending.
        seconds = SETTLE_SECONDS + (fault.seconds if fault else 0)
        wait = self.portal.start_task_soon(self.app.settle, seconds).result
        await self._result_of(anyio.to_thread.run_sync(wait) if self.is_async else wait())
        requests = self.app.requests[earlier:]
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
        if self.is_async and inspect.isawaitable(returned):
            return await returned
        if inspect.iscoroutine(returned):
            returned.close()
            raise TypeError("An async function needs `await sweep_async(...)` in place of `sweep`")
        return returned
