"""The Content Security Policy of the pages that we render, and how decorations widen it."""

import base64
import hashlib

_ALWAYS = "base-uri 'none'; object-src 'none'"

STRICT = f"default-src 'self'; {_ALWAYS}"
# What a tag goes on to load, evaluate and send cannot be read from its code. And once any host
# may supply a script, hashes of the inline ones would keep nothing out.
FOR_SNIPPETS = f"default-src * data: blob: 'unsafe-inline' 'unsafe-eval'; {_ALWAYS}"


def allowing_style(policy: str, style: str) -> str:
    """`policy` is `STRICT`, or came from here, so that any `style-src` is its last directive."""
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    directive = "" if "style-src" in policy else "; style-src 'self'"
    return f"{policy}{directive} 'sha256-{digest}'"
