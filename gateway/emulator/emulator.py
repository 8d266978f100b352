"""The emulator serves from a thread of its own, so a test may block or be async."""

import secrets
import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Self

from anyio.from_thread import start_blocking_portal

from gateway.emulator.app import ALL_KEYS, Clock
from gateway.emulator.faults import MODES, Fault, LoggedRequest, Mode, UnfiredFault
from gateway.emulator.server import Advance, serving
from gateway.emulator.sites import OWNER, publish_flat
from gateway.emulator.sweep import AsyncSweep, Sweep, SweepFailure
from signer import Signer, SyncStorageClient
from signer.sync_client import run_blocking

__all__ = ["Emulator", "LoggedRequest", "SweepFailure", "UnfiredFault"]

_SWEEP_DELAY_SECONDS = 0.02


class Emulator:
    """This context manager runs the real proxy and public path over a throwaway store.

    With `strict`, the proxy answers as the Worker does wherever the two differ.
    """

    url: str
    storage: SyncStorageClient  # Its requests are logged, and meet the faults.

    def __init__(self, *, strict: bool = False, secret: str | None = None, port: int = 0) -> None:
        self.secret = secret or secrets.token_hex(32)
        self.clock = Clock()
        self.signer = Signer(self.secret, clock=self.clock)
        self._strict = strict
        self._port = port

    def __enter__(self) -> Self:
        with ExitStack() as resources:
            listener = resources.enter_context(socket.create_server(("127.0.0.1", self._port)))
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            self._portal = resources.enter_context(
                start_blocking_portal(backend_options={"use_uvloop": True})
            )
            server = serving(listener, self.secret, self.clock, strict=self._strict)
            self._instances = resources.enter_context(
                self._portal.wrap_async_context_manager(server)
            )
            self.storage = resources.enter_context(SyncStorageClient(self.url, self.signer))
            self._resources = resources.pop_all()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._resources.close()
        if error_type is None:
            self.clear_faults()

    def reset(self, *, strict: bool | None = None) -> None:
        """Start again with an empty store and log, no faults, and the real time."""
        if strict is not None:
            self._instances.strict = strict
        self._portal.call(self._instances.reset)

    @property
    def requests(self) -> list[LoggedRequest]:
        """These are the requests to the proxy so far, in the order of their arrival."""
        return list(self._instances.current.requests)

    def keys(self, prefix: str = "") -> list[str]:
        """Returns the stored keys that start with `prefix`, in order. This is not logged."""
        return list(self._portal.call(self._instances.current.store.keys, prefix, ALL_KEYS))

    def read(self, key: str) -> bytes | None:
        """Returns an object's bytes, or None if there is no such key. This is not logged."""
        stored = self._portal.call(self._instances.current.store.read, key)
        return stored and self._portal.call(stored.body)

    def publish(self, slug: str, files: Mapping[str, bytes | str], *, owner: str = OWNER) -> str:
        """Make these files the site's next revision, and return its URL. This is not logged.

        `owner` is the SHA-256, in hex, of the token whose namespace holds the site.
        """
        storage = self._instances.current.storage
        return self.url + self._portal.call(publish_flat, storage, owner, slug, files, self.clock())

    def advance(self, seconds: float) -> None:
        """Move the clock behind signatures, cached heads, expiring keys and slow requests."""
        self._portal.call(self._instances.advance, Advance(advance=seconds).advance)

    def fail(
        self,
        method: str,
        key_glob: str,
        mode: Mode,
        times: int = 1,
        *,
        skip: int = 0,
        seconds: float = 1,
    ) -> None:
        """Fail the next `times` matching requests, after letting `skip` of them pass.

        A `*` in `key_glob` also matches slashes. `seconds` is how long a slow request is held.
        """
        terms = {"method": method, "key": key_glob, "mode": mode, "times": times, "skip": skip}
        self._instances.current.faults.append(Fault.model_validate(terms | {"seconds": seconds}))

    def clear_faults(self) -> None:
        """Remove every fault, and raise `UnfiredFault` if one of them has never fired."""
        __tracebackhide__ = True
        instance = self._instances.current
        faults, instance.faults = instance.faults, []
        if unfired := [fault for fault in faults if not fault.fired]:
            raise UnfiredFault(unfired, self.requests)

    def sweep(
        self,
        scenario: Callable[[], object],
        check: Callable[[Any], object] | None = None,
        *,
        set_up: Callable[[], object] | None = None,
        modes: Sequence[Mode] = MODES,
        times: int = 1,
        seconds: float = _SWEEP_DELAY_SECONDS,
    ) -> int:
        """Run `scenario` once for each of its storage requests and each mode of failure.

        Each run starts from an empty store and `set_up`. Then `check` gets what the scenario
        returned, or the exception that it raised. The first check to fail raises `SweepFailure`.
        `times` and `seconds` are as in `fail`. Returns the number of runs that had a fault.
        """
        sweep = Sweep(self, self._set_faults, self._settle, scenario, check, set_up)
        return run_blocking(sweep.run(modes, times, seconds))

    async def sweep_async(
        self,
        scenario: Callable[[], object],
        check: Callable[[Any], object] | None = None,
        *,
        set_up: Callable[[], object] | None = None,
        modes: Sequence[Mode] = MODES,
        times: int = 1,
        seconds: float = _SWEEP_DELAY_SECONDS,
    ) -> int:
        """This is like `sweep`, but any of the three functions may be async."""
        sweep = AsyncSweep(self, self._set_faults, self._settle, scenario, check, set_up)
        return await sweep.run(modes, times, seconds)

    def _set_faults(self, *faults: Fault) -> None:
        self._instances.current.faults = list(faults)

    def _settle(self, seconds: float) -> None:
        self._portal.call(self._instances.current.settle, seconds)
