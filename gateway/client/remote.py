"""The publication API, as the commands use it."""

import hashlib
import os
import re
import time
import unicodedata
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx

from gateway.client.output import printable, printable_lines
from gateway.concurrency import with_retries
from gateway.data_folder import DataFolder
from gateway.errors import CommandError
from gateway.site.contract import DETAIL_HEADER, NAMESPACE_HEADER, TOKEN_FORMAT, parse_base_url
from gateway.site.keys import PREVIEW_NAME
from gateway.site.operator import OperatorCredentials
from signer import Signer, StorageClient
from signer.signing import MIN_SECRET_LENGTH

Json = dict[str, Any]

_DEFAULT_URL = "http://127.0.0.1:8787"
_TIMEOUT = httpx.Timeout(60, connect=10, read=900)  # a large vault renders within one request


class Unanswered(CommandError):
    """No reply of the API's own came, so the request may or may not have applied."""


class Refused(CommandError):
    def __init__(self, status: int, code: str, message: str, body: Json) -> None:
        super().__init__(printable_lines(f"{message} [{code}]"))
        self.status = status
        self.code = code
        self.body = body


def is_uncertain(error: Exception) -> bool:
    """Returns whether a failed request may have applied. Only an exact repeat will tell."""
    return isinstance(error, Unanswered) or (
        isinstance(error, Refused) and error.status >= 500 and error.code != "DISK_FULL"
    )


@contextmanager
def settled_by_rerun(
    what: str, unsettled: Callable[[Exception], bool] = is_uncertain
) -> Iterator[None]:
    """Says to run the command again if the outcome is unclear. Its request must be the same."""
    try:
        yield
    except (Refused, Unanswered) as error:
        if not unsettled(error):
            raise
        raise Unanswered(f"{error}; run this again to settle {what}") from None


class Remote:
    """A token's or the operator's connection to the API, for the namespace `key8` if it is given.

    Unfinished changes are noted in the data folder.
    """

    def __init__(
        self,
        url: str,
        token: str | OperatorCredentials,
        data: DataFolder,
        transport: httpx.AsyncBaseTransport | None = None,
        key8: str = "",
    ) -> None:
        def authorize(request: httpx.Request) -> httpx.Request:
            credential = token if isinstance(token, str) else token.issue(time.time())
            request.headers["authorization"] = f"Bearer {credential}"
            return request

        self.data = data
        who = token if isinstance(token, str) else f"operator {key8}"
        self.identity = hashlib.sha256(f"{url} {who}".encode()).hexdigest()[:16]
        headers = {NAMESPACE_HEADER: key8} if key8 else {}
        self._http = httpx.AsyncClient(
            base_url=url, auth=authorize, headers=headers, timeout=_TIMEOUT, transport=transport
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.aclose()

    async def site(self, slug: str, **query: str) -> Json:
        """Reads a site, also one that is not live."""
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
        return await self.call("GET", f"/sites/{slug}/versions", params=query)

    async def pages(self, path: str, cursor: str, **query: str | int) -> AsyncIterator[Json]:
        """Yields each reply of a list whose parameter `cursor` takes the reply's `next<Cursor>`."""
        while True:
            yield (reply := await self.call("GET", path, params=query))
            if (following := reply[f"next{cursor.title()}"]) is None:
                return
            query[cursor] = following

    async def whole(self, path: str, member: str, **query: str | int) -> Json:
        """Returns the last page of a list, in which `member` has the items of all pages."""
        pages = [page async for page in self.pages(path, "after", **query)]
        return pages[-1] | {member: [item for page in pages for item in page[member]]}

    async def version(self, slug: str, name: str) -> Json:
        if not re.fullmatch("[0-9a-f-]+", name := name.removeprefix("version:")):
            raise CommandError(f"{name!r} is not a version's number or id: see `sitegate versions`")
        return await self.call("GET", f"/sites/{slug}/versions/{name}")

    async def previews(self, slug: str) -> dict[str, Json]:
        reply = await self.call("GET", f"/sites/{slug}/previews")
        return {preview["name"]: preview for preview in reply["previews"]}

    async def live_revision(self, slug: str) -> int:
        if "site" not in (found := await self.site(slug)):
            raise CommandError(f"no site is live at {slug!r}")
        return int(found["site"]["revision"])

    async def live_version(self, slug: str) -> Json:
        return await self.version(slug, str(await self.live_revision(slug)))

    async def call(self, method: str, path: str, **options: Any) -> Json:
        """Sends a request, and again if the server is busy, since it has then done nothing."""
        return await with_retries(
            lambda: self.send(method, f"/api/v1{path}", **options),
            lambda error: isinstance(error, Refused) and error.code == "BUSY",
        )

    async def send(self, method: str, path: str, **options: Any) -> Json:
        origin = self._http.base_url
        try:  # a path from the server cannot lead the token elsewhere
            url = origin.copy_with(raw_path=origin.raw_path.rstrip(b"/") + path.encode())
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


class Client:
    """Which gateway a command talks to, and with which credentials."""

    def __init__(self, url: str | None, data: Path, key8: str | None = None) -> None:
        self.data = DataFolder(data)
        url = url and checked_url(url, "--url (SITEGATE_URL)")
        self.url = url or self.data.read("url") or _DEFAULT_URL
        self.key8 = key8  # None is the token's own namespace, and empty is all

    def is_operator(self) -> bool:
        """Returns whether it has the secret. A given token outranks the data folder's secret."""
        is_local = self.data.read("url") == self.url and not os.environ.get("SITEGATE_TOKEN")
        return bool(
            os.environ.get("OBJECT_PROXY_SECRET") or (is_local and self.data.read("secret"))
        )

    def connect(self, key8: str | None) -> Remote:
        """Connects as the operator if a namespace is named and it can, and else with the token."""
        as_operator = key8 == "" or (key8 is not None and self.is_operator())
        token = OperatorCredentials([self.secret()]) if as_operator else self.token()
        return Remote(self.url, token, self.data, self._transport(), key8 or "")

    @asynccontextmanager
    async def session(self, needs: str | None = None) -> AsyncIterator[Remote]:
        """Connects for a command. `needs` is the scope that it needs after its first read."""
        try:
            async with self.connect(self.key8) as remote:
                yield remote
        except Refused as refusal:
            if needs and "lacks the scope sites:read" in str(refusal):
                raise CommandError(f"{refusal}. This command needs that and {needs}") from None
            raise

    def storage(self) -> StorageClient:
        """Reaches storage with the signing secret, as only the operator can."""
        return StorageClient(self.url, Signer(self.secret()), transport=self._transport())

    def _proxy(self) -> str | None:
        """Returns this URL's proxy. Left to itself, httpx fails if any other is unusable."""
        url, proxies = urlsplit(self.url), getproxies()
        proxy = proxies.get(url.scheme) or proxies.get("all")
        if not proxy or proxy_bypass(url.netloc) or proxy_bypass(url.hostname or ""):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"

    def _transport(self) -> httpx.AsyncHTTPTransport:
        url, proxy = urlsplit(self.url), self._proxy()
        try:  # Loading the authorities is slow, so a plain URL does without them.
            return httpx.AsyncHTTPTransport(verify=url.scheme == "https", proxy=proxy)
        except OSError as error:
            raise CommandError(f"SSL_CERT_FILE cannot be loaded: {error}") from None
        except (ImportError, ValueError, httpx.InvalidURL):  # The message may hold a password.
            raise CommandError(
                f"the proxy in {url.scheme.upper()}_PROXY or ALL_PROXY cannot be used. It must be "
                "http://, https://, or with `pip install socksio` socks5://. "
                f"NO_PROXY={url.hostname} goes without it"
            ) from None

    def has_token(self) -> bool:
        return bool(os.environ.get("SITEGATE_TOKEN") or self.data.read("token"))

    def token(self) -> str:
        token = self._credential("SITEGATE_TOKEN", "token").strip()
        if not TOKEN_FORMAT.fullmatch(token):
            raise CommandError("the token is malformed: one is wc_pub_ and 48 hex digits")
        return token

    def secret(self) -> str:
        secret = self._credential("OBJECT_PROXY_SECRET", "secret")
        if len(secret) < MIN_SECRET_LENGTH:
            where = "OBJECT_PROXY_SECRET"
            where = where if os.environ.get(where) else str(self.data.path / "secret")
            raise CommandError(f"{where} holds fewer than {MIN_SECRET_LENGTH} characters")
        return secret

    def _credential(self, variable: str, file: str) -> str:
        if value := os.environ.get(variable):
            return value
        # A folder's credentials go only to the URL that its server recorded there.
        folder = self.data.path
        if self.data.read("url") != self.url:
            raise CommandError(f"set {variable}: {folder} is not the data folder of {self.url}")
        if (value := self.data.read(file)) is None:
            raise CommandError(f"set {variable}: {folder} holds no {file}")
        return value


def preview_name(text: str) -> str:
    """Returns what the API calls the preview of a branch, which may have any name.

    The digest keeps `fix/a` apart from `fix-a`. A name that the API takes stays as it is.
    """
    if re.fullmatch(PREVIEW_NAME, text := text.removeprefix("preview:")):
        return text
    if not text.strip():
        raise CommandError("the preview's name is empty")
    text = unicodedata.normalize("NFC", text)
    words = "-".join(re.findall("[A-Za-z0-9._]+", text))[:80]
    start = words if words[:1].isalpha() else f"branch-{words}".rstrip("-")
    return f"{start}-{hashlib.sha256(os.fsencode(text)).hexdigest()[:8]}"


def preview_route(slug: str, name: str) -> str:
    return f"/sites/{slug}/previews/{preview_name(name)}"


def checked_url(url: str, name: str) -> str:
    try:
        return parse_base_url(url)
    except ValueError as error:
        raise CommandError(f"{name}: {error}") from None


def given(**members: object) -> Json:
    """Leaves out what the user has not said, so that the other side's defaults apply."""
    return {name: value for name, value in members.items() if value is not None}
