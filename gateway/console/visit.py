"""One request to the console: its connection to the API, and the page for whatever goes wrong."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlencode

from cachetools import TTLCache
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from gateway.client.remote import Client, Json, Refused, Remote, Unanswered, is_uncertain
from gateway.console.display import TEMPLATES
from gateway.errors import CommandError, SitegateError
from gateway.site.keys import KEY8, SLUG

T = TypeVar("T")
Handler = Callable[["Visit"], Awaitable[Response]]

_KEPT_SECONDS = 300


class Console:
    """What all requests share."""

    def __init__(self, client: Client, root: str) -> None:
        self.client = client
        self.root = root
        self.kept: TTLCache[str, Json] = TTLCache(1, _KEPT_SECONDS)  # a long inventory
        # Changes take turns, so the second of a double click is a repeat, which the API knows.
        self._changing = asyncio.Lock()

    async def answer(self, handler: Handler, request: Request) -> Response:
        is_change, key8 = request.method == "POST", request.path_params.get("key8", "")
        form = parse_qsl((await request.body()).decode(errors="replace"))
        given = {**dict(form if is_change else request.query_params), **request.path_params}
        try:
            if key8 and not re.fullmatch(f"{KEY8}/{SLUG}", f"{key8}/{request.path_params['slug']}"):
                raise CommandError("No site can have this address")
            remote = self.client.connect(key8 if self.client.is_operator() else key8 or None)
            async with remote, self._changing if is_change else nullcontext():
                rights = await remote.call("GET", "/token")
                return await handler(Visit(self, request, remote, rights, given))
        except SitegateError as error:
            status = 502 if isinstance(error, Unanswered) else getattr(error, "status", 400)
            facts = {"error": error, "is_change": is_change, "is_uncertain": is_uncertain(error)}
            return self.render(request, "problem", status, rights=None, **facts)

    def render(self, request: Request, name: str, status: int = 200, **values: Any) -> Response:
        def link(**changed: object) -> str:
            """Returns this page's query with other values, and without what holds only once."""
            query = {**request.query_params, "done": None, "fresh": None, "page": None, **changed}
            return "?" + urlencode({name: value for name, value in query.items() if value})

        values |= {"root": self.root, "gateway": self.client.url, "link": link}
        values |= {"query": request.query_params, "here": self.site_path(request)}
        return HTMLResponse(TEMPLATES.get_template(f"{name}.html").render(values), status)

    def site_path(self, request: Request) -> str | None:
        named = request.path_params
        return f"{self.root}/{named['key8']}/{named['slug']}" if "slug" in named else None


@dataclass(frozen=True)
class Visit:
    console: Console
    request: Request
    remote: Remote
    rights: Json
    given: Json  # by the path, and by the form or else the query

    @property
    def slug(self) -> str:
        return str(self.given["slug"])

    def number(self, name: str) -> int | None:
        """Returns a field's number, or None if the field is empty."""
        if not re.fullmatch("[0-9]{0,16}", text := self.given.get(name, "").strip()):
            raise CommandError(f"{name} must be a whole number")
        return int(text) if text else None

    def required(self, name: str) -> str:
        if not self.given.get(name, "").strip():
            raise CommandError(f"The form has no {name}")
        return str(self.given[name])

    async def site(self, *, brief: bool = True) -> Json:
        """Returns the site's row of the inventory, which even a damaged site has."""
        reply = await self.remote.call("GET", f"/inventory/{self.slug}", params={"brief": brief})
        return dict(reply["site"])

    async def call(self, method: str, route: str, **options: Any) -> Json:
        return await self.remote.call(method, f"/sites/{self.slug}{route}", **options)

    def page(self, name: str, **values: Any) -> Response:
        return self.console.render(self.request, name, rights=self.rights, **values)

    def done(self, page: str, outcome: str) -> Response:
        """Leads on to a page of the site, which says what has been changed."""
        self.console.kept.clear()
        path = f"{self.console.site_path(self.request)}/{page}"
        return RedirectResponse(f"{path}?{urlencode({'done': outcome})}", 303)


async def or_reason(part: Awaitable[T]) -> T | str:
    """Returns one part of a page, or why it cannot be had, so that the rest is still shown."""
    try:
        return await part
    except Refused as refusal:
        if refusal.status not in (410, 502):
            raise
        return str(refusal)
