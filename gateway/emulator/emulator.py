"""The emulator serves from a thread of its own, so a test may block or be async."""

import secrets
import socket
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, Self

from anyio.from_thread import start_blocking_portal

from gateway.emulator.app import ALL_KEYS, Clock
from gateway.emulator.faults import Fault, LoggedRequest, Mode, UnfiredFault
from gateway.emulator.server import Advance, serving
from gateway.emulator.sites import OWNER, publish_flat
from gateway.emulator.sweep import Check, Step, Sweep
from signer import Signer, SyncStorageClient
from signer.sync_client import run_blocking


class Emulator:
    """A context manager that runs the real proxy and public path over a throwaway store.

    With `strict`, the proxy answers as the Worker does wherever the two differ.
    """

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
            thread = start_blocking_portal(backend_options={"use_uvloop": True})
            self._portal = resources.enter_context(thread)
            server = serving(listener, self.secret, self.clock, strict=self._strict)
            self._app = resources.enter_context(self._portal.wrap_async_context_manager(server))
            self.storage = resources.enter_context(SyncStorageClient(self.url, self.signer))
            self._resources = resources.pop_all()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._resources.close()
        if error_type is None:
            self.clear_faults()

    def reset(self, *, strict: bool | None = None) -> None:
        """Starts again with an empty store and log, no faults, and the real time."""
        self._portal.call(self._app.reset, strict)

    @property
    def requests(self) -> list[LoggedRequest]:
        """The requests to the proxy so far, in the order of their arrival."""
        return list(self._app.requests)

    def keys(self, prefix: str = "") -> list[str]:
        """Returns the stored keys that start with `prefix`, in order. This is not logged."""
        return list(self._portal.call(self._app.store.keys, prefix, ALL_KEYS))

    def read(self, key: str) -> bytes | None:
        """Returns an object's bytes, or None if there is no such key. This is not logged."""
        stored = self._portal.call(self._app.store.read, key)
        return stored and self._portal.call(stored.body)

    def publish(self, slug: str, files: Mapping[str, bytes | str], *, owner: str = OWNER) -> str:
        """Makes these files the site's next revision, and returns its URL. This is not logged.

        `owner` is the SHA-256, in hex, of the token whose namespace holds the site.
        """
        storage = self._app.gateway.storage
        return self.url + self._portal.call(publish_flat, storage, owner, slug, files, self.clock())

    def advance(self, seconds: float) -> None:
        """Moves the clock behind signatures, cached heads, expiring keys and slow requests."""
        self._portal.call(self._app.advance, Advance(advance=seconds).advance)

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
        """Fails the next `times` matching requests, after letting `skip` of them pass.

        A `*` in `key_glob` also matches slashes. `seconds` is how long a slow request is held.
        """
        terms = {"method": method, "key": key_glob, "mode": mode, "times": times, "skip": skip}
        self._app.faults.append(Fault.model_validate(terms | {"seconds": seconds}))

    def clear_faults(self) -> None:
        """Removes every fault, and raises `UnfiredFault` if one of them has never fired."""
        __tracebackhide__ = True
        faults, self._app.faults = self._app.faults, []
        if unfired := [fault for fault in faults if not fault.fired]:
            raise UnfiredFault(unfired, self.requests)

    def sweep(self, scenario: Step, check: Check | None = None, **options: Any) -> int:
        """Runs `scenario` once for each of its storage requests and each of the `modes`.

        Each run starts from an empty store and `set_up`. Then `check` gets what the scenario
        returned, or the exception that it raised. The first check to fail raises `SweepFailure`.
        `times` and `seconds` are as in `fail`. Returns the number of runs that had a fault.
        """
        self.clear_faults()
        return run_blocking(Sweep(self._app, self._portal, scenario, check, **options).run())

    async def sweep_async(self, scenario: Step, check: Check | None = None, **options: Any) -> int:
        """Does what `sweep` does, but any of the three functions may be async."""
        self.clear_faults()
        return await Sweep(self._app, self._portal, scenario, check, **options, is_async=True).run()
