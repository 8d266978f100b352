"""The slots, layouts, blocks and links of a document's page, as the templates show them."""

from collections.abc import Collection, Iterable
from itertools import count
from typing import NamedTuple
from urllib.parse import quote

from markdown_it.token import Token

from gateway.render.content import BLOCKS, Hero, Node, Page, Text, walk
from gateway.render.errors import Finding, Issue, RenderError
from gateway.render.markdown import prose, syntax
from gateway.render.markdown.bounds import BadNote
from gateway.render.markdown.comments import without_comments
from gateway.render.markdown.links import target_of
from gateway.render.markdown.prose import Destination, on_the_web
from gateway.render.markdown.syntax import address_of
from gateway.render.markdown.text import UniqueNames, nfc
from gateway.render.quality import resolve


class Links:
    """Spells links relative to one page, so that the site works under any prefix."""

    def __init__(self, folder: str, all_folders: Collection[str]) -> None:
        # It is never empty, so that no path after it can be read as a scheme or a host.
        self.root = "../" * folder.count("/") or "./"
        self.here = self.root + quote(folder)
        self._folders = all_folders

    def href(self, written: str) -> str:
        """Returns the relative form of a path from the site's root, with or without its slash."""
        if written.startswith(("#", "?")) or (target := resolve("/", written)) is None:
            return written
        path = nfc(target).lstrip("/")
        if f"{path}/" in self._folders:
            path += "/"  # This saves the visitor a redirect.
        address, mark, fragment = written.partition("#")
        _, question, query = address.partition("?")
        return f"{self.root}{quote(path)}{question}{query}{mark}{fragment}"

    def in_markdown(self, token: Token) -> Destination | None:
        if target_of(token) is None:
            return on_the_web(token)
        return Destination({"href": self.href(str(address_of(token)))})


class Section(NamedTuple):
    kind: str  # `slot`, `layout`, or a kind of block.
    id: str
    children: list["Section"]
    block: Hero | Text | None = None
    html: str = ""  # A text block's rendered Markdown.
    heading: str = "h2"


class PageBody:
    def __init__(self, page: Page, links: Links, room: int) -> None:
        self.issues: list[Issue] = []
        self.room = room  # The tokens that the document's texts may still have together.
        self.has_heading = False  # Whether the first block starts with the page's main heading.
        self._page, self._links = page, links
        self._block_numbers, self._text_numbers = count(), count(1)
        self._anchors = UniqueNames(node.id for node in walk(page.children))
        self.sections = self._sections(page.children)

    def _sections(self, nodes: Iterable[Node]) -> list[Section]:
        return [section for node in nodes if (section := self._section(node))]

    def _section(self, node: Node) -> Section | None:
        if node.kind != "block":
            return Section(node.kind, node.id, self._sections(node.children))
        where = f"The block {node.id!r} of the page /{self._page.folder}"
        if not (model := BLOCKS.get(node.shown_as)):
            detail = f"{where} is a {node.shown_as!r}. The kinds are {' and '.join(BLOCKS)}."
            self.issues.append(Finding.UNKNOWN_BLOCK_KIND.issue(detail))
            return None
        block = model.model_validate(node.value)
        if block == model() and not node.children:
            self.issues.append(Finding.EMPTY_BLOCK.issue(f"{where} has no `title` or `body`."))
        try:
            html = self._markdown(block.body) if isinstance(block, Text) else ""
        except BadNote as reason:
            raise RenderError("BAD_CONTENT", f"{where} {reason}") from None
        opens = not next(self._block_numbers) and (bool(block.title) or html.startswith("<h1"))
        self.has_heading |= opens
        children = self._sections(node.children)
        return Section(node.shown_as, node.id, children, block, html, "h1" if opens else "h2")

    def _markdown(self, text: str) -> str:
        text = nfc(text).replace("\r\n", "\n").replace("\r", "\n")
        tokens = syntax.parse(without_comments(text))
        self.room -= len(tokens)
        if self.room < 0:
            raise BadNote("takes the document over its limit of paragraphs, items and cells")
        prose.anchor_headings(tokens, self._anchors)
        prose.resolve(tokens, self._links.in_markdown)
        return syntax.to_html(tokens, scope=str(next(self._text_numbers)))
