"""A snippet as the bytes that go into a page."""

import json
import re

from gateway.render import css
from gateway.render.content import Snippet
from gateway.render.markup import EVERYTHING, UNCLOSED

_SCRIPT_TAG = re.compile(r"(</?)(s)(?=cript)", re.IGNORECASE | re.ASCII)
_ESCAPED_BACKSLASH_OR_NON_ASCII = re.compile(r"\\\\|\\?([^\x00-\x7f])")


def markup_of(snippet: Snippet) -> bytes:
    """In UTF-8."""
    code = snippet.code.removeprefix("\ufeff")
    if code.lstrip().startswith("<"):
        return code.encode()
    # `\u0073` is an `s` in a string, a pattern and a name alike, and no tag to the HTML parser.
    code = _SCRIPT_TAG.sub(lambda tag: f"{tag[1]}\\u{ord(tag[2]):04x}", code)
    return f"<script>{code}</script>".encode()


def is_closed(markup: bytes) -> bool:
    """Whether the page that follows it is still read as a page."""
    return all(token.name != UNCLOSED for token in EVERYTHING.tokens(markup))


def in_ascii(markup: bytes) -> bytes:
    """The same markup for a page in any encoding. Scripts and styles have their own escapes."""
    parts, position = [], 0
    for token in EVERYTHING.tokens(markup):
        if escaped := {b"script": _escaped_script, b"style": css.escaped}.get(token.name):
            parts.append(markup[position : token.raw_text.start].decode())
            parts.append(escaped(markup[token.raw_text].decode()))
            position = token.raw_text.stop
    return "".join([*parts, markup[position:].decode()]).encode("ascii", "xmlcharrefreplace")


def _escaped_script(code: str) -> str:
    return _ESCAPED_BACKSLASH_OR_NON_ASCII.sub(
        lambda found: json.dumps(found[1]).strip('"') if found[1] else found[0], code
    )
