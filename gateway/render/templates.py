"""What all the pages that we render share: their templating, and their security policy."""

import base64
import hashlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jinja2 import Environment

_ALWAYS = "base-uri 'none'; object-src 'none'"

STRICT_POLICY = f"default-src 'self'; {_ALWAYS}"
# What a tag goes on to load, evaluate and send cannot be read from its code. And once any host
# may supply a script, hashes of the inline ones would keep nothing out.
SNIPPET_POLICY = f"default-src * data: blob: 'unsafe-inline' 'unsafe-eval'; {_ALWAYS}"


def templates_of(package: str) -> "Environment":
    """Returns a package's templates, which escape every value, and refuse an undefined one."""
    # The server needs only the policies, so it does not load Jinja.
    from jinja2 import Environment, PackageLoader, StrictUndefined

    return Environment(
        loader=PackageLoader(package),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )


def allowing_style(policy: str, style: str) -> str:
    """Adds a style's hash to one of our policies, in which any `style-src` comes last."""
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    directive = "" if "style-src " in policy else "; style-src 'self'"
    return f"{policy}{directive} 'sha256-{digest}'"
