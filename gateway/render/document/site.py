"""Renders a document as the files of a site. The same input gives the same bytes."""

from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from gateway.render import css
from gateway.render.content import Content, Page, Theme
from gateway.render.document.sections import Links, PageBody
from gateway.render.errors import Issue, RenderError
from gateway.render.markdown.bounds import MAX_BLOCK_TOKENS
from gateway.render.templates import STRICT_POLICY, allowing_style, templates_of
from gateway.site.lookup import NOT_FOUND_PAGE

_TEMPLATES = templates_of("gateway.render.document")
_STYLESHEET = "site.css"


class RenderedDocument(NamedTuple):
    files: dict[str, bytes]
    issues: list[Issue]


def render_document(content: Content) -> RenderedDocument:
    """Returns the files without snippets and style classes, which are added as to any site."""
    if content.document is None:
        raise RenderError("BAD_CONTENT", "document: The content has no document to render")
    pages = {page.folder: page for page in content.document.pages}
    site_title = content.site_title or (pages[""].value.title if "" in pages else "")
    style = _stylesheet(content.theme)

    def render(template: str, **values: object) -> str:
        shared = {"content": content, "site_title": site_title, "policy": STRICT_POLICY}
        return _TEMPLATES.get_template(template).render(shared | values)

    # Served at any depth and under any prefix, the 404 page cannot name another file.
    allowed = allowing_style(STRICT_POLICY, style)
    texts = {_STYLESHEET: style, NOT_FOUND_PAGE: render("404.html", style=style, policy=allowed)}
    issues, room = [], MAX_BLOCK_TOKENS
    for page in pages.values():
        body = PageBody(page, links := Links(page.folder, pages), room)
        issues += body.issues
        room, head = body.room, _for_search_engines(content, page, site_title)
        texts[f"{page.folder}index.html"] = render(
            "page.html", page=page, body=body, links=links, **head
        )
    return RenderedDocument({path: texts[path].encode() for path in sorted(texts)}, issues)


def _for_search_engines(content: Content, page: Page, site_title: str) -> dict[str, str]:
    seo, title, description = content.seo, page.value.title, page.value.description
    if not page.folder:
        title = seo.meta_title or title or site_title
        description = seo.meta_description or description
    elif title and site_title:
        title = f"{title} · {site_title}"
    canonical = seo.canonical_url and f"{seo.canonical_url.rstrip('/')}/{quote(page.folder)}"
    description = description or content.site_description
    return {"title": title, "description": description, "canonical": canonical}


def _stylesheet(theme: Theme) -> str:
    chosen = {
        f"--{name.replace('_', '-')}": value if isinstance(value, str) else f"{value:g}px"
        for name, value in theme.model_dump(exclude_none=True).items()
    }
    base = Path(__file__).with_name(_STYLESHEET).read_text("utf-8")
    return f"{base}\n{css.rule(':root', chosen)}\n"
