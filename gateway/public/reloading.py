"""What `serve --watch` adds to the watched site: pages that reload when a new version is live.

The script is added to each page as it is sent, so nothing that is stored has it.
"""

from collections.abc import AsyncIterator, Callable
from dataclasses import replace

from gateway.public.headers import never_stored
from gateway.public.request import Visit
from gateway.public.versions import VersionId
from gateway.web import NO_STORE, Response, content_length, response_with

# No folder named .sitegate is ever published, so these paths hide no file of the site.
_SCRIPT_PATH = ".sitegate/reload.js"
_VERSION_PATH = ".sitegate/version"
# The script is a file of its own, because a site's policy is more likely to allow that.
_SCRIPT = b"""{
  const own = new URL(document.currentScript.src);
  const check = async () => {
    try {
      const reply = document.hidden ? null : await fetch(new URL("version", own));
      if (reply?.ok && (await reply.text()) !== own.search.slice(1)) return location.reload();
    } catch {} // The server may be restarting.
    setTimeout(check, 150);
  };
  check();
}
"""


def with_reloading(visit: Visit, live: VersionId, respond: Callable[[Visit], Response]) -> Response:
    if visit.path == _SCRIPT_PATH:
        return response_with(200, b"text/javascript", _SCRIPT, NO_STORE)
    if visit.path == _VERSION_PATH:
        return response_with(200, b"text/plain", live.digest.encode(), NO_STORE)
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
        tag = f'\n<script src="{visit.root}{_SCRIPT_PATH}?{live.digest}"></script>'.encode()
        length = content_length(int(headers[b"content-length"]) + len(tag))
        others = (each for each in reply.headers if each[0] not in (length[0], b"etag"))
        reply.headers, reply.cache_entry, content = [*others, length], None, reply.content
        if isinstance(content, AsyncIterator):
            reply.content = _followed_by(content, tag)
        else:
            reply.content = bytes(content) + tag
    # A reload would otherwise take the page's scripts and styles from the browser's cache.
    reply.headers = never_stored(reply.headers)
    return reply


async def _followed_by(chunks: AsyncIterator[bytes], last: bytes) -> AsyncIterator[bytes]:
    async for chunk in chunks:
        yield chunk
    yield last
