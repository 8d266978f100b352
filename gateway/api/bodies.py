"""Request bodies, which are held until their request is answered.

A body is bounded in bytes as it arrives, and in values before it is decoded. One that is large in
either needs a token, and counts against that token's share.
"""

from typing import Any, NamedTuple

from starlette.requests import Request

from gateway.api.call import Caller
from gateway.api.requests import RequestModel
from gateway.api.validation import parse, refusal_of
from gateway.concurrency import in_thread
from gateway.errors import Problem, PublishError
from gateway.json_shape import Shape, count_values
from gateway.publishing.access.actor import Shares
from gateway.publishing.commit.operations import REQUEST_SHAPE
from gateway.render.content import MAX_VALUES
from gateway.site.contract import MAX_SITE_FILES
from gateway.web import SMALL_BODY_BYTES, declared_length


class Limits(NamedTuple):
    size: int
    shape: Shape


def _manifest_of(files: int) -> Shape:
    return Shape(depth=3, values=1 + 4 * files, members=files)


SMALL = Limits(16 * 1024, REQUEST_SHAPE._replace(values=512))
PUBLICATION = Limits(4608 * 1024, REQUEST_SHAPE)
# A little over the limits of content, which gives a better message.
DRAFT = Limits(PUBLICATION.size, Shape(64, MAX_VALUES + 10_000, MAX_VALUES + 10_000))
ARTIFACT = Limits(32 * 2**20, _manifest_of(MAX_SITE_FILES))
VAULT = Limits(PUBLICATION.size, _manifest_of(50_000))  # no more entries fit in that size


class Bodies:
    def __init__(self) -> None:
        self._bytes = Shares("large requests", trusted=64 * 2**20, untrusted=16 * 2**20)
        self._values = Shares("large requests", trusted=2**19, untrusted=2**18)

    async def read(
        self,
        request: Request,
        caller: Caller,
        limits: Limits,
        model: type[RequestModel] = RequestModel,
    ) -> Any:
        """The decoded body. `model` has the route's names for what may be wrong with it."""
        body = await self._receive(request, caller, limits.size)
        values = await in_thread(count_values, body, limits.shape.values + 1)
        if values > limits.shape.values:
            raise refusal_of(model, "", f"The request has over {limits.shape.values:,} values")
        if values > SMALL.shape.values:
            await caller.hold(self._values, values)
        return await in_thread(parse, body, model)

    async def _receive(self, request: Request, caller: Caller, max_bytes: int) -> bytearray:
        declared, allowed, body = declared_length(request.scope), SMALL_BODY_BYTES, bytearray()

        async def make_room(size: int) -> None:
            nonlocal allowed
            if size > max_bytes:
                raise PublishError(Problem.TOO_LARGE, f"The body is over {max_bytes:,} bytes")
            if size > allowed:
                allowed = declared or max_bytes
                await caller.hold(self._bytes, allowed)

        await make_room(declared or 0)
        async for chunk in request.stream():
            await make_room(len(body) + len(chunk))
            body += chunk
        return body
