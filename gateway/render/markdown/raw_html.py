"""The HTML that a note may contain.

`sanitize` is the safeguard: all of a note's HTML passes through nh3's allow-list last, whoever
wrote it. The parser plugin only keeps the author's meaning. It turns `<a>` and `<img>` into the
tokens of Markdown links, so that they resolve alike, closes what was left open, and keeps words
such as `Vec<T>` as text, which the sanitizer would delete.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from html import escape, unescape

import nh3
from markdown_it import MarkdownIt
from markdown_it.common.html_re import close_tag, open_tag
from markdown_it.rules_core import StateCore
from markdown_it.token import Token

from gateway.render.markup import attributes_of

MAX_OPEN_TAGS = 32  # An HTML parser's work for each tag grows with the number of open ones.


def _names(names: str) -> set[str]:
    return set(names.split())


_BLOCKS = _names(
    "article aside blockquote br caption center col colgroup dd details div dl dt figcaption "
    "figure footer h1 h2 h3 h4 h5 h6 header hr li ol p pre section summary table tbody td tfoot "
    "th thead tr ul"
)
_PHRASES = _names(
    "abbr b bdi bdo big cite code del dfn em i ins kbd mark q rp rt ruby s samp small span strike "
    "strong sub sup time tt u var wbr"
)
_NEED_NO_END = _names("br col colgroup hr p tbody td tfoot th thead tr wbr")
_ENDED_BY_THE_NEXT = _names("dd dt li rp rt")
_MEDIA = _names("audio embed iframe img source video")
_LEFT_OUT = _names("body button font form head html input label main nav picture track")
_LEFT_OUT_WITH_CONTENT = _names("iframe noscript object script select style svg template textarea")
_KNOWN = {"a"} | _BLOCKS | _PHRASES | _MEDIA | _LEFT_OUT | _LEFT_OUT_WITH_CONTENT
# HTML's parser reopens these in every later paragraph, and only merges those that are identical.
_WITHOUT_ATTRIBUTES = _names("b big code em i s small strike strong tt u")

# Only a formula can bring these, and so a `style`. An author's own are kept as text.
_MATHML = _names(
    "math menclose mfrac mi mmultiscripts mn mo mover mpadded mphantom mprescripts mroot mrow "
    "mspace msqrt mstyle msub msubsup msup mtable mtd mtext mtr munder munderover"
)
_MATHML_ATTRIBUTES = _names(
    "accent accentunder depth display displaystyle form height largeop linethickness lspace "
    "mathvariant maxsize minsize movablelimits notation rspace scriptlevel stretchy style "
    "symmetric voffset width"
)
_ATTRIBUTES = dict.fromkeys(_MATHML, _MATHML_ATTRIBUTES) | {
    "*": _names("align class dir hidden id lang title"),
    "a": _names("download href rel"),
    "audio": _names("controls preload src"),
    "details": _names("data-callout open"),
    "div": _names("data-callout"),
    "img": _names("alt height loading referrerpolicy src width"),
    "ol": _names("reversed start type"),
    "span": _names("aria-checked aria-disabled aria-label"),
    "td": _names("colspan rowspan"),
    "th": _names("colspan rowspan scope"),
    "time": _names("datetime"),
    "video": _names("controls preload src"),
}
# Other classes, and ids with a colon, belong to the page around the note.
_NOTE_CLASS = re.compile(
    r"callout(-title)?|embed(-source)?|footnotes?(-[a-z]+)?|(contains-)?task-list[a-z-]*|tag"
    r"|unresolved|formula|left|center|right|language-[\w+#-]+|code-[a-z0-9]+"
)
_TAG = re.compile(f"({open_tag}|{close_tag})")
_TAG_NAME = re.compile(r"<(/?)([a-zA-Z][a-zA-Z0-9-]*)")


@lru_cache(maxsize=1024)
def _permitted(_tag: str, attribute: str, value: str) -> str | None:
    if attribute == "class":
        return " ".join(filter(_NOTE_CLASS.fullmatch, value.split())) or None
    return None if attribute == "id" and ":" in value else value


sanitize = nh3.Cleaner(
    tags=_BLOCKS | _PHRASES | _MATHML | {"a", "audio", "img", "video"},
    attributes=_ATTRIBUTES,
    attribute_filter=_permitted,
    tag_attribute_values={"span": {"role": {"checkbox"}}},
    url_schemes={"http", "https", "mailto", "tel"},
    link_rel=None,
).clean


def raw_html_plugin(parser: MarkdownIt) -> None:
    parser.core.ruler.before("inline", "html_blocks", _read_blocks_as_text)
    parser.core.ruler.push("html_tags", _translate_tags)


def _read_blocks_as_text(state: StateCore) -> None:
    """Lets links and emphasis work inside a block of HTML too, except in `<pre>`."""
    tokens = []
    for token in state.tokens:
        if token.type != "html_block":
            tokens.append(token)
            continue
        token.type, token.children, token.meta = "inline", [], {"html": True}
        name = _name_of(token.content.lstrip()).lstrip("/")
        if name == "pre":
            for number, part in enumerate(_TAG.split(token.content)):
                kind, content = ("html_inline", part) if number % 2 else ("text", unescape(part))
                token.children.append(Token(kind, "", 0, content=content))
            token.content = ""
        if name in _KNOWN:
            tokens.append(token)
        else:
            opening = Token("paragraph_open", "p", 1, block=True)
            tokens += [opening, token, Token("paragraph_close", "p", -1, block=True)]
    state.tokens[:] = tokens


def _translate_tags(state: StateCore) -> None:
    shared = _OpenTags()  # A `<details>` opens in one block of HTML, and closes in a later one.
    for block in state.tokens:
        if block.children and any(token.type == "html_inline" for token in block.children):
            tags = shared if "html" in block.meta else _OpenTags()
            block.children = [*_translated(block.children, tags, state.md)]
            block.children += tags.close("a") if tags is shared else tags.close_all()
    if closers := shared.close_all():
        state.tokens.append(Token("inline", "", 0, children=closers))


def _translated(tokens: list[Token], tags: "_OpenTags", parser: MarkdownIt) -> Iterator[Token]:
    names = [_name_of(token.content) if token.type == "html_inline" else "" for token in tokens]
    last_position = {name: position for position, name in enumerate(names)}
    skipping_to = ""
    for position, (token, name) in enumerate(zip(tokens, names, strict=True)):
        if skipping_to and token.type not in ("link_open", "link_close"):
            skipping_to = "" if name == skipping_to else skipping_to
        elif token.type != "html_inline":
            yield token
        elif position == 0 and 'class="task-list-item-checkbox"' in token.content:
            yield Token("checkbox", "span", 0, content=str("checked=" in token.content).lower())
        elif name.lstrip("/") not in _KNOWN:
            yield Token("text", "", 0, content=token.content)
        elif name.startswith("/"):
            yield from tags.close(name[1:])
        else:
            found = attributes_of(token.content[1 + len(name) : -1].encode())
            attributes = {key.decode(): unescape(found[key].decode()) for key in found}
            if name in _LEFT_OUT_WITH_CONTENT and last_position.get(f"/{name}", 0) > position:
                skipping_to = f"/{name}"
            if name in _MEDIA and attributes.get("src"):
                yield _embed(name, attributes, parser)
            elif name in _LEFT_OUT_WITH_CONTENT and not skipping_to:
                yield Token("text", "", 0, content=token.content)
            elif name == "a":
                yield from tags.open_link(attributes, parser)
            elif name in _BLOCKS or name in _PHRASES:
                yield from tags.open(name, token.content)


def _embed(name: str, attributes: dict[str, str], parser: MarkdownIt) -> Token:
    image = Token("image", "img", 0, {"src": parser.normalizeLink(attributes["src"].strip())})
    kept = attributes.keys() & {"width", "height", "title", "align"}
    image.attrs |= {"alt": ""} | {key: attributes[key] for key in sorted(kept)}
    image.children = [Token("text", "", 0, content=attributes.get("alt", ""))]
    image.meta = {} if name == "img" else {"not_a_picture": True}
    return image


class _OpenTags:
    """The elements that the author has opened and not yet closed."""

    def __init__(self) -> None:
        self._closers: list[tuple[str, Token]] = []

    def open(self, name: str, start_tag: str) -> Iterator[Token]:
        if self._closers and {name, self._closers[-1][0]} <= _ENDED_BY_THE_NEXT:
            yield self._closers.pop()[1]
        if name not in _NEED_NO_END:
            if len(self._closers) >= MAX_OPEN_TAGS:
                return
            self._closers.append((name, markup(f"</{name}>", name)))
        yield markup(f"<{name}>" if name in _WITHOUT_ATTRIBUTES else start_tag, name)

    def open_link(self, attributes: dict[str, str], parser: MarkdownIt) -> Iterator[Token]:
        yield from self.close("a")
        if anchor := attributes.get("id") or attributes.get("name"):
            yield markup(f'<span id="{escape(anchor)}"></span>', "span")
        if address := attributes.get("href", "").strip():
            self._closers.append(("a", Token("link_close", "a", -1)))
            yield Token("link_open", "a", 1, {"href": parser.normalizeLink(address)})

    def close(self, name: str) -> list[Token]:
        """Closes the element and what is open inside it. An end tag with no start is dropped."""
        if name in _NEED_NO_END:
            return [markup(f"</{name}>", name)]
        inner_first = [each for each, _ in reversed(self._closers)]
        count = inner_first.index(name) + 1 if name in inner_first else 0
        return [self._closers.pop()[1] for _ in range(count)]

    def close_all(self) -> list[Token]:
        return [self._closers.pop()[1] for _ in range(len(self._closers))]


def markup(html: str, tag: str = "") -> Token:
    """Returns a token of HTML. A block's tag keeps the words around it apart in the plain text."""
    meta = {"spaced": True} if tag in _BLOCKS else {}
    return Token("html_inline", "", 0, content=html, meta=meta)


def _name_of(markup: str) -> str:
    """Returns the tag's name, after a slash if it is an end tag."""
    found = _TAG_NAME.match(markup)
    return found[1] + found[2].lower() if found else ""
