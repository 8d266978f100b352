"""The gateway's own answers: a page that says what to do for a browser, and JSON for a program.

No page names a site, so one that was deleted looks like one that never was.
"""

import html
import json
from functools import lru_cache

from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.public.headers import CACHED
from gateway.public.request import deciding_headers
from gateway.site.content_types import HTML
from gateway.web import NO_STORE, Header, Response, refusal, response_with
from signer import Code

_PAGE = (
    '<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>'
    '<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">'
    "<style>html{{color-scheme:light dark;font:1.05rem/1.6 system-ui,sans-serif}}"
    "body{{max-width:32rem;margin:18vh auto;padding:0 1.5rem}}"
    "h1{{font-size:1.6rem;line-height:1.25;font-weight:600}}p{{opacity:.8}}"
    "code{{font-size:.9em;background:#8882;padding:0 .4em;border-radius:.3em;"
    "display:inline-block}}</style><h1>{title}</h1><p>{advice}</p></html>\n"
)
_VARY = (b"vary", b"Accept")


def page(title: str, advice: str) -> bytes:
    """Returns the page. Both arguments are markup."""
    return _PAGE.format(title=title, advice=advice).encode()


GATEWAY = page(
    "Sitegate is running",
    "Each site has an address of its own, and none is at this one. If you expected a site, check "
    "the address.</p><p>To publish one, run <code>sitegate publish FOLDER</code>, which prints "
    "its address. <code>sitegate sites</code> lists yours.",
)
NO_SITE = page(
    "No site is at this address",
    "The address may be mistyped, or the site may have been taken down. Check it with whoever gave "
    "it to you.</p><p>If the site is yours, <code>sitegate sites</code> shows what is live, and "
    "<code>sitegate rollback SLUG</code> brings back a deleted one.",
)
NO_PREVIEW = page(
    "No preview is at this address",
    "The link may be mistyped or cut short. Copy all of it again, or ask whoever sent it.",
)
ENDED = page(
    "This preview has ended",
    "Previews last for a limited time. Ask whoever sent it for a new link.</p><p>If it was yours, "
    "<code>sitegate publish --preview</code> makes another.",
)
NO_ORIGIN = page(
    "This site is private",
    "It is served only at an origin of its own. Ask its owner for that address.</p><p>If it has "
    "none, <code>sitegate domain add</code> gives it one.",
)
UNAVAILABLE = page(
    "This page cannot be shown just now",
    "The server could not read it. Try again in a minute.</p><p>If you run the server, its log "
    "names the cause.",
)


@lru_cache(maxsize=1024)
def no_page(home: str | None) -> bytes:
    """Returns the page for a miss within a site. `home` is None if the home page is the miss."""
    if home is None:
        return page("Not found", "This site has no home page. If it is yours, add an index.html.")
    link = f'<a href="{html.escape(home)}">the home page</a>'
    return page("Not found", f"There is no page at this address. Check it, or go to {link}.")


def refused(
    asked: dict[bytes, bytes], code: Code, shown: bytes, caching: Header = NO_STORE
) -> Response:
    """Returns a refusal, as the page `shown` if the request asks for HTML."""
    if not asked.get(b"accept"):
        return refusal(code, caching)
    reply = response_with(code.status, HTML.encode(), shown, caching)
    reply.refusal = code.text
    return reply


def not_found(asked: dict[bytes, bytes], shown: bytes, status: int = 404) -> Response:
    reply = refused(asked, Code.NOT_FOUND, shown, CACHED)
    reply.status = status
    reply.headers.append(_VARY)
    return reply


def notice(
    asked: dict[bytes, bytes], status: int, code: str, text: str, shown: bytes | None = None
) -> Response:
    """Returns a refusal with its reason. By default the page has its first sentence as a title."""
    if asked.get(b"accept"):
        content_type, body = HTML, shown or page(*text.partition(". ")[::2])
    else:
        content_type, body = (
            "application/json",
            json.dumps({"error": code, "message": text}).encode(),
        )
    reply = response_with(status, content_type.encode(), body, NO_STORE)
    reply.refusal = code
    return reply


def or_a_page(last_route: ASGIApp) -> ASGIApp:
    """Wraps the route that answers what no other does, so that a browser gets a page."""

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        asked, reply = deciding_headers(scope["headers"]), last_route
        # Some HTTP libraries ask for HTML by default, and a signed request must get its own error.
        if asked.get(b"accept") and b"sig=" not in scope["query_string"]:
            shown = GATEWAY if scope["raw_path"] == b"/" else NO_SITE
            reply = refused(asked, Code.NOT_FOUND, shown)
        await reply(scope, receive, send)

    return answer
