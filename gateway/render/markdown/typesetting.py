"""Turns the tokens that only notes have into HTML, which must then be sanitized."""

import re
from collections.abc import Iterator
from html import escape
from typing import Literal

from markdown_it.token import Token
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexers import get_all_lexers, get_lexer_by_name

from gateway.render.markdown.formulas import to_mathml
from gateway.render.markdown.raw_html import markup
from gateway.render.markdown.syntax import plain_text
from gateway.render.markdown.text import abridge

# A link that leads to no file or to no part of its note, a formula's fault, or a plugin's name.
Flaw = tuple[Literal["file", "part", "formula", "plugin"], str]

MAX_HIGHLIGHTED_LENGTH = 32 * 1024

# Pygments' plugins are left out, so that a page does not depend on what else is installed.
_LANGUAGES = {alias for _, aliases, _, _ in get_all_lexers(plugins=False) for alias in aliases}
_FORMATTER = HtmlFormatter(nowrap=True, classprefix="code-")
# A note-taking app runs the fences of these languages, and shows the result.
_DRAWN = re.compile(r"(mermaid|dataview|tasks|query|base|tikz|plantuml|functionplot)(?:js)?|ad-.+")
_INLINE_QUERY = re.compile(r"\$?= *this\.|\$= *dv\.")


def typeset(tokens: list[Token]) -> Iterator[Flaw]:
    """Replaces the tokens in place, and yields a flaw for each that stays as source."""
    for position, token in enumerate(tokens):
        language = token.type == "fence" and re.split(r"[\s{:,]", token.info.strip().lower())[0]
        html = None
        if token.tag == "math" or language == "math":
            try:
                html = to_mathml(token.content, token.type != "math_inline")
            except ValueError as cause:
                html = f'<code class="formula">{escape(token.content.strip())}</code>'
                yield "formula", str(cause)
        elif language and (drawn := _DRAWN.fullmatch(language)):
            yield "plugin", (drawn[1] or "admonition").capitalize()
        elif token.type == "code_inline" and _INLINE_QUERY.match(token.content):
            yield "plugin", "Dataview"
        elif language in _LANGUAGES and len(token.content) <= MAX_HIGHLIGHTED_LENGTH:
            code = highlight(token.content, get_lexer_by_name(language, stripnl=False), _FORMATTER)
            anchor = f' id="{token.attrs["id"]}"' if "id" in token.attrs else ""
            html = f'<pre{anchor}><code class="language-{language}">{code}</code></pre>\n'
        elif token.type == "tag":
            html = f'<span class="tag">{escape(token.content)}</span>'
        elif token.type == "checkbox":
            # An <input> is not used, so that the sanitizer need allow no part of a form.
            label = escape(abridge(plain_text(tokens[1:]), 120) or "Task")
            html = (
                '<span class="task-list-item-checkbox" role="checkbox" '
                f'aria-checked="{token.content}" aria-disabled="true" aria-label="{label}"></span>'
            )
        elif token.type == "inline" and token.children:
            yield from typeset(token.children)
        if html:
            tokens[position] = markup(html)
