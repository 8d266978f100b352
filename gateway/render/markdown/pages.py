"""The HTML pages, the reader's own files, and what crawlers read."""

from collections.abc import Iterator
from importlib import resources

from gateway.render import policy
from gateway.render.markdown.navigation import Navigation
from gateway.render.markdown.options import VaultOptions
from gateway.render.markdown.site import Page
from gateway.render.templates import templates_of

_READER = resources.files("gateway.render.markdown") / "reader"
_READER_FILES = ("reader.css", "reader.js", "common.js", "search.js", "graph.js", "icon.svg")
_TEMPLATES = templates_of("gateway.render.markdown")


def page_files(
    pages: list[Page], title: str, options: VaultOptions, site_url: str | None
) -> Iterator[tuple[str, bytes]]:
    shared = {
        "site_title": title,
        "options": options,
        "navigation": Navigation(pages),
        "pages": pages,
        "policy": policy.STRICT,
        "page": None,
    }

    def render(template: str, **values: object) -> bytes:
        return _TEMPLATES.get_template(template).render(shared | values).encode()

    for page in pages:
        yield f"{page.place.folder}index.html", render("note.html", page=page, root=page.place.root)
    if all(page.place.slug for page in pages):
        yield "index.html", render("listing.html", root="./")
    yield "graph/index.html", render("graph.html", root="../")

    # Served at any depth and under any prefix, it cannot name another file.
    style = (_READER / "not-found.css").read_text("utf-8")
    allowed = policy.allowing_style(policy.STRICT, style)
    yield "404.html", render("404.html", style=style, policy=allowed)

    for name in _READER_FILES:
        yield f"reader/{name}", (_READER / name).read_bytes()
    robots = "User-agent: *\n" + ("Disallow: /\n" if options.noindex else "Allow: /\n")
    if site_url:  # a sitemap's addresses must be absolute
        hrefs = sorted({"", *(page.place.href for page in pages)})
        yield "sitemap.xml", render("sitemap.xml", urls=[site_url + href for href in hrefs])
        robots += "" if options.noindex else f"Sitemap: {site_url}sitemap.xml\n"
    yield "robots.txt", robots.encode()
