"""Request bodies, which are held whole until their request is answered."""

from contextlib import ExitStack

from starlette.requests import Request

from gateway.publishing.errors import Problem, PublishError
from gateway.web import SMALL_BODY_BYTES, declared_length

MAX_HELD_BYTES = 64 * 2**20


class Bodies:
    def __init__(self) -> None:
        self._held = 0

    async def read(self, request: Request, max_bytes: int, until: ExitStack) -> bytes:
        """A large body counts against the allowance for as long as `until` is open."""
        too_large = PublishError(Problem.TOO_LARGE, f"The body is over {max_bytes:,} bytes")
        declared = declared_length(request.scope)
        size = max_bytes if declared is None else declared
        if size > max_bytes:
            raise too_large
        if size > SMALL_BODY_BYTES:
            if self._held + size > MAX_HELD_BYTES:
                raise PublishError(Problem.BUSY, "Too many large requests are under way")
            self._hold(size)
            until.callback(self._hold, -size)
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > max_bytes:
                raise too_large
        return bytes(body)

    def _hold(self, size: int) -> None:
        self._held += size
