"""The publication API, as the commands use it."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import httpx

from gateway.cli.credentials import ClientSettings
from gateway.cli.mistakes import CommandError
from gateway.cli.output import printable
from gateway.concurrency import with_retries
from gateway.site.contract import DETAIL_HEADER
from gateway.site.keys import check_slug

T = TypeVar("T")
Json = dict[str, Any]

_TIMEOUT = httpx.Timeout(60, connect=10, read=900)  # a large vault renders within one request


class Unanswered(CommandError):
    """No reply of the API's own came, so the request may or may not have applied."""


class Refused(CommandError):
    def __init__(self, status: int, code: str, message: str, body: Json) -> None:
        super().__init__(printable(f"{message} [{code}]"))
        self.status = status
        self.code = code
        self.body = body


class Remote:
    def __init__(self, http: httpx.AsyncClient) -> None:
        self._http = http

    async def site(self, slug: str, **query: str) -> Json:
        """The reply to a GET, also for a site that is not live."""
        check_slug(slug)
        try:
            return await self.call("GET", f"/sites/{slug}", params=query)
        except Refused as refusal:
            if refusal.status == 404 and "revision" in refusal.body:
                return refusal.body
            raise

    async def revision(self, slug: str) -> int:
        reply = await self.site(slug)
        return int(reply.get("site", reply)["revision"])

    async def versions(self, slug: str, **query: int) -> Json:
        check_slug(slug)
        return await self.call("GET", f"/sites/{slug}/versions", params=query)

    async def version(self, slug: str, name: str) -> Json:
        check_slug(slug)
        if not re.fullmatch("[0-9a-f-]+", name):
            raise CommandError(f"{name!r} is not a version's number or id: see `sitegate versions`")
        return await self.call("GET", f"/sites/{slug}/versions/{name}")

    async def live_version(self, slug: str) -> Json:
        if "site" not in (found := await self.site(slug)):
            raise CommandError(f"no site is live at {slug!r}")
        return await self.version(slug, str(found["site"]["revision"]))

    async def call(self, method: str, path: str, **options: Any) -> Json:
        """Waits for a busy server, which has done nothing yet."""
        return await with_retries(
            lambda: self.send(method, f"/api/v1{path}", **options),
            lambda error: isinstance(error, Refused) and error.code == "BUSY",
        )

    async def send(self, method: str, path: str, **options: Any) -> Json:
        origin = self._http.base_url
        try:  # a path from the server cannot lead the token elsewhere
            url = origin.copy_with(raw_path=path.encode())
            reply = await self._http.request(method, url, **options)
        except httpx.HTTPError as error:
            reason = printable(str(error) or type(error).__name__)
            raise Unanswered(f"no answer from {origin}: {reason}") from None
        try:
            body = reply.json()
        except ValueError:
            body = None
        match body:
            case {"ok": True} | {"urls": _, "preview": _}:  # a baseline patch has no `ok`
                return dict(body)
            case {"error": {"code": str(code), "message": str(message)}}:
                raise Refused(reply.status_code, code, message, body)
            case {"error": str(code)} if detail := reply.headers.get(DETAIL_HEADER):
                raise Refused(reply.status_code, code, detail, body)
        hint = ": is SITEGATE_URL a gateway with --no-api?" if reply.status_code == 404 else ""
        raise Unanswered(f"{origin} answered {reply.status_code}, but not as the API does{hint}")


def with_remote(settings: ClientSettings, work: Callable[[Remote], Awaitable[T]]) -> T:
    headers = {"authorization": f"Bearer {settings.bearer()}"}

    async def run() -> T:
        url = settings.gateway_url()
        async with httpx.AsyncClient(base_url=url, headers=headers, timeout=_TIMEOUT) as http:
            return await work(Remote(http))

    return asyncio.run(run())
