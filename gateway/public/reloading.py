"""What `serve --watch` adds to the watched site: pages that reload when a new version is live.

The script is added to each page as it is sent, so nothing that is stored has it. It comes first,
where no broken markup can swallow it and no policy applies yet, and starts a worker that no later
policy binds. A header's policy would apply from the start, so it follows the script as a <meta>.
"""

import html
import re
from collections.abc import AsyncIterator, Callable
from dataclasses import replace

from gateway.public.headers import never_stored
from gateway.public.request import Visit
from gateway.web import NO_STORE, Response, content_length, response_with

# No folder named .sitegate is ever published, so these paths hide no file of the site.
_SCRIPT_PATH = ".sitegate/reload.js"
_VERSION_PATH = ".sitegate/version"
_SCRIPT = b"""if (self.document) {
  const script = document.currentScript;
  const worker = new Worker(script.src);
  const ask = () => setTimeout(() => (document.hidden ? ask() : worker.postMessage(null)), 150);
  worker.onmessage = ({ data: isStale }) => (isStale ? location.reload() : ask());
  script.remove();
  ask();
} else {
  const isStale = async () => {
    const reply = await fetch("version", { cache: "no-store" });
    return reply.ok && (await reply.text()) !== location.search.slice(1);
  };
  // A failure may only mean that the server is restarting.
  onmessage = async () => postMessage(await isStale().catch(() => false));
}
"""
_FOR_ISOLATED_PAGES = (b"cross-origin-embedder-policy", b"require-corp")
_POLICY = b"content-security-policy"
_ONLY_IN_A_HEADER = re.compile(rb"\s*(frame-ancestors|report-uri|sandbox)\b", re.IGNORECASE)
# Anything before a doctype would put the page in quirks mode.
_PROLOGUE = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:(?>\s|<!--.*?-->|<\?[^>]*>)*+<!doctype[^>]*>)?", re.I | re.DOTALL
)


def with_reloading(visit: Visit, live: str, respond: Callable[[Visit], Response]) -> Response:
    """Answers a visit to the site. `live` is the live version's digest, or empty without one."""
    if visit.path == _SCRIPT_PATH:
        return response_with(200, b"text/javascript", _SCRIPT, NO_STORE, _FOR_ISOLATED_PAGES)
    if visit.path == _VERSION_PATH:
        return response_with(200, b"text/plain", live.encode(), NO_STORE)
    # Without an encoding or a condition, the answer is the page's own bytes.
    plain = {
        name: value
        for name, value in visit.headers.items()
        if name != b"accept-encoding" and not name.startswith(b"if-")
    }
    reply = respond(replace(visit, headers=plain))
    headers = dict(reply.headers)
    content_type = headers.get(b"content-type", b"").lower()
    is_page = content_type.startswith(b"text/html") and b"utf-16" not in content_type
    if is_page and reply.status != 206 and b"content-encoding" not in headers:
        _add_script(reply, f"{visit.root}{_SCRIPT_PATH}?{live}")
    # A reload would otherwise take the page's scripts and styles from the browser's cache.
    reply.headers = never_stored(reply.headers)
    return reply


def _add_script(reply: Response, source: str) -> None:
    headers, markup, policies = dict(reply.headers), f'<script src="{source}"></script>', []
    for policy in filter(None, headers.pop(_POLICY, b"").split(b",")):
        directives = policy.split(b";")
        staying = [each for each in directives if _ONLY_IN_A_HEADER.match(each)]
        moved = b";".join(each for each in directives if each not in staying).decode("latin-1")
        markup += f'<meta http-equiv="{_POLICY.decode()}" content="{html.escape(moved)}">'
        policies += [(_POLICY, b";".join(staying))] if staying else []
    added = markup.encode("latin-1")
    length = content_length(int(headers[b"content-length"]) + len(added))
    others = (each for each in reply.headers if each[0] not in (length[0], b"etag", _POLICY))
    reply.headers, reply.cache_entry = [*others, *policies, length], None

    def inserted(start: bytes) -> bytes:
        return _PROLOGUE.sub(lambda prologue: prologue[0] + added, start, count=1)

    async def streamed(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        yield inserted(await anext(chunks))
        async for chunk in chunks:
            yield chunk

    body = reply.content
    reply.content = streamed(body) if isinstance(body, AsyncIterator) else inserted(bytes(body))
