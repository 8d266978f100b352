"""The members of content that describe a document's pages and their look."""

import re
import unicodedata
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from gateway.render.members import CssText, CssValue, Id, Line, Paragraph, View, check_unique

MAX_PAGES = 200
MAX_NODES = 5000
MAX_LINKS = 30
MAX_TEXT = 64 * 1024

_SLUG = re.compile(r"/?(?:[\w-]+(?:/[\w-]+)*/?)?")
# A scheme that cannot run code, or none: no colon before the path ends, and no `//host`.
_HREF = (
    r"^(?:(?:https?://|mailto:|tel:)[^\x00-\x1f]+"
    r"|/?(?:[^\x00-\x1f:/\\?#]+/)*[^\x00-\x1f:/\\?#]*(?:[?#][^\x00-\x1f]*)?)$"
)


def _check_slug(slug: str) -> str:
    if not _SLUG.fullmatch(unicodedata.normalize("NFC", slug)):
        raise ValueError("a slug is / or a path like /about/team, of letters, digits, - and _")
    return slug


def _check_href(href: str) -> str:
    if not re.fullmatch(_HREF, href):
        raise ValueError(
            "a link is a path in the site, or starts with https://, http://, mailto: or tel:"
        )
    return href


class Link(View):
    label: Line
    href: Annotated[
        str,
        Field(max_length=2000, json_schema_extra={"pattern": _HREF}),
        AfterValidator(_check_href),
    ]
    target_blank: bool = Field(False, description="Open it in a new tab")


class Theme(View):
    """CSS values for the pages of a document."""

    primary: CssText | None = None
    secondary: CssText | None = None
    surface: CssText | None = None
    ink: CssText | None = None
    muted: CssText | None = None
    accent: CssText | None = None
    accent_soft: CssText | None = None
    glow: CssText | None = None
    heading_font: CssText | None = None
    body_font: CssText | None = None
    radius: CssValue | None = None


class Seo(View):
    meta_title: Line = Field("", description="The home page's title")
    meta_description: Paragraph = Field("", description="The home page's description")
    canonical_url: str = Field(
        "",
        max_length=2000,
        pattern=r"^(https?://[^\x00-\x20/?#]+[^\x00-\x20?#]*)?$",
        description="The address of the home page that search engines should list",
    )


class Hero(View):
    title: Line = ""
    body: Paragraph = ""
    primary_action: Link | None = None
    secondary_action: Link | None = None


class Text(View):
    title: Line = ""
    body: str = Field("", max_length=MAX_TEXT, description="Markdown")


BLOCKS: dict[str, type[Hero | Text]] = {"hero": Hero, "text": Text}


class Node(View):
    """A slot stacks its children, a layout sets them side by side, and a block shows `value`."""

    kind: Literal["slot", "layout", "block"]
    id: Id
    block_kind: Line = Field("", description="`hero` or `text`. Any other cannot be published")
    value: dict[str, Any] = Field(
        {}, description="`title`, `body`, and a hero's `primaryAction` and `secondaryAction`"
    )
    children: list["Node"] = Field([], max_length=MAX_NODES, fail_fast=True)

    @field_validator("value")
    @classmethod
    def _suits_its_kind(cls, value: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        if block := BLOCKS.get(info.data.get("block_kind") or str(value.get("kind"))):
            block.model_validate(value)
        return value

    @property
    def shown_as(self) -> str:
        return self.block_kind or str(self.value.get("kind", ""))

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()


class PageValue(View):
    slug: Annotated[
        str,
        Field(max_length=200, description="`/`, or a path like `/about/team`"),
        AfterValidator(_check_slug),
    ]
    title: Line = ""
    description: Paragraph = ""


class Page(View):
    id: Id
    value: PageValue
    children: list[Node] = Field([], max_length=MAX_NODES, fail_fast=True)

    @property
    def folder(self) -> str:
        """Empty for the home page. Otherwise it ends in a slash."""
        return f"{unicodedata.normalize('NFC', self.value.slug).strip('/')}/".lstrip("/")

    @property
    def file(self) -> str:
        return f"{self.folder}index.html"

    def walk(self) -> Iterator[Node]:
        return (node for child in self.children for node in child.walk())


class Document(View):
    version: Literal[1] = 1
    pages: list[Page] = Field(max_length=MAX_PAGES, fail_fast=True)

    @model_validator(mode="after")
    def _is_unambiguous(self) -> Self:
        check_unique("page id", (page.id for page in self.pages))
        check_unique("slug", (f"/{page.folder}" for page in self.pages))
        ids = [[node.id for node in page.walk()] for page in self.pages]
        if sum(map(len, ids)) > MAX_NODES:
            raise ValueError(f"it has over {MAX_NODES:,} slots, layouts and blocks")
        for in_page in ids:
            check_unique("id", in_page)
        return self
