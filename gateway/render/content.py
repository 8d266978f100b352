"""A site's content, as validated models: its snippets, style classes and document."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Any, Literal, Self

import rfc8785
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_camel

from gateway.render import css
from gateway.render.errors import RenderError, explain
from gateway.render.markup import Slot
from gateway.site.json_shape import Shape

MAX_CONTENT_BYTES = 2**20
MAX_DEPTH = 32
MAX_VALUES = 100_000
MAX_SNIPPETS = 50
MAX_STYLE_CLASSES = 200
MAX_PAGES = 200
MAX_NODES = 5000
MAX_LINKS = 30
MAX_TEXT = 64 * 1024  # Of a text block or a snippet.

_MAX_CSS_TEXT, _MAX_CSS_NUMBER = 200, 100_000
_SLUG = re.compile(r"/?(?:[\w-]+(?:/[\w-]+)*/?)?")
# A link has a scheme that cannot run code, or else no colon in its path and no `//host`.
_HREF = (
    r"^(?:(?:https?://|mailto:|tel:)[^\x00-\x1f]+"
    r"|/?(?:[^\x00-\x1f:/\\?#]+/)*[^\x00-\x1f:/\\?#]*(?:[?#][^\x00-\x1f]*)?)$"
)


class _Model(BaseModel):
    """A model of stored JSON. Its lists and maps need `fail_fast`, or each value adds an error."""

    # Content is stored as it came, so the members that are not read here are not lost.
    model_config = ConfigDict(strict=True, extra="ignore", frozen=True, alias_generator=to_camel)


def _one_fault(value: object, handler: ValidatorFunctionWrapHandler) -> object:
    """Reports only the fault for the value's type, where a union reports one for each type."""
    if isinstance(value, str) and len(value) <= _MAX_CSS_TEXT:
        return css.check_value(value)
    try:
        return handler(value)
    except ValueError:
        raise ValueError(
            f"a CSS value is at most {_MAX_CSS_TEXT} characters, "
            f"or a number within ±{_MAX_CSS_NUMBER:,}"
        ) from None


Id = Annotated[str, Field(min_length=1, max_length=200)]
Line = Annotated[str, Field(max_length=300)]
Paragraph = Annotated[str, Field(max_length=2000)]
CssProperty = Annotated[
    str, AfterValidator(css.check_property), Field(json_schema_extra={"enum": [*css.PROPERTIES]})
]
CssText = Annotated[
    str,
    Field(max_length=_MAX_CSS_TEXT, json_schema_extra={"pattern": css.VALUE_PATTERN}),
    AfterValidator(css.check_value),
]
CssValue = Annotated[
    CssText | Annotated[float, Field(ge=-_MAX_CSS_NUMBER, le=_MAX_CSS_NUMBER, allow_inf_nan=False)],
    WrapValidator(_one_fault),
]


def _check_unique(what: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"the {what} {name!r} is used {count} times")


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


class Link(_Model):
    label: Line
    href: Annotated[
        str,
        Field(max_length=2000, json_schema_extra={"pattern": _HREF}),
        AfterValidator(_check_href),
    ]
    target_blank: bool = Field(False, description="Open it in a new tab")


class Theme(_Model):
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


class Seo(_Model):
    meta_title: Line = Field("", description="The home page's title")
    meta_description: Paragraph = Field("", description="The home page's description")
    canonical_url: str = Field(
        "",
        max_length=2000,
        pattern=r"^(https?://[^\x00-\x20/?#]+[^\x00-\x20?#]*)?$",
        description="The address of the home page that search engines should list",
    )


class Hero(_Model):
    title: Line = ""
    body: Paragraph = ""
    primary_action: Link | None = None
    secondary_action: Link | None = None


class Text(_Model):
    title: Line = ""
    body: str = Field("", max_length=MAX_TEXT, description="Markdown")


BLOCKS: dict[str, type[Hero | Text]] = {"hero": Hero, "text": Text}


class Node(_Model):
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


def walk(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        yield from walk(node.children)


class PageValue(_Model):
    slug: Annotated[
        str,
        Field(max_length=200, description="`/`, or a path like `/about/team`"),
        AfterValidator(_check_slug),
    ]
    title: Line = ""
    description: Paragraph = ""


class Page(_Model):
    id: Id
    value: PageValue
    children: list[Node] = Field([], max_length=MAX_NODES, fail_fast=True)

    @property
    def folder(self) -> str:
        """The page's folder, which is empty for the home page and otherwise ends in a slash."""
        return f"{unicodedata.normalize('NFC', self.value.slug).strip('/')}/".lstrip("/")


class Document(_Model):
    version: Literal[1] = 1
    pages: list[Page] = Field(max_length=MAX_PAGES, fail_fast=True)

    @model_validator(mode="after")
    def _is_unambiguous(self) -> Self:
        _check_unique("page id", (page.id for page in self.pages))
        _check_unique("slug", (f"/{page.folder}" for page in self.pages))
        ids = [[node.id for node in walk(page.children)] for page in self.pages]
        if sum(map(len, ids)) > MAX_NODES:
            raise ValueError(f"it has over {MAX_NODES:,} slots, layouts and blocks")
        for in_page in ids:
            _check_unique("id", in_page)
        return self


class Snippet(_Model):
    """Code for every page of a site."""

    id: Id
    label: Line = ""
    slot: Slot
    code: str = Field(
        max_length=MAX_TEXT, description="Markup if it starts with `<`, and otherwise a script"
    )
    enabled: bool


class StyleClass(_Model):
    """One CSS rule for every page of a site."""

    id: Id
    name: Line = ""
    target_kind: str = Field(
        max_length=100,
        pattern=r"^[A-Za-z_][A-Za-z0-9_-]*$",
        description="The class of the elements to style. A block has its kind as a class",
    )
    target_scope: Line = Field("", description="Kept for editors. It does not change the rule")
    style: dict[CssProperty, CssValue] = Field(
        fail_fast=True,
        description="A number is in pixels where the property takes a length. In text, brackets "
        "must match, and the functions are those for colours, gradients and arithmetic",
    )


class Content(_Model):
    """What a version is made from, besides files. Unknown members are kept, and have no effect."""

    code_snippets: list[Snippet] = Field([], max_length=MAX_SNIPPETS, fail_fast=True)
    style_classes: list[StyleClass] = Field([], max_length=MAX_STYLE_CLASSES, fail_fast=True)
    document: Document | None = None
    site_title: Line = ""
    site_description: Paragraph = ""
    language: str = Field("", max_length=35, pattern=r"^[A-Za-z0-9-]*$", description="Like `en`")
    navigation: list[Link] = Field([], max_length=MAX_LINKS, fail_fast=True)
    footer_navigation: list[Link] = Field([], max_length=MAX_LINKS, fail_fast=True)
    theme: Theme = Field(default_factory=Theme)
    seo: Seo = Field(default_factory=Seo)

    @property
    def has_code(self) -> bool:
        """Whether it has a snippet. A disabled one counts, since a patch could switch it on."""
        return bool(self.code_snippets)

    @model_validator(mode="before")
    @classmethod
    def _is_within_limits(cls, json: Any) -> Any:
        if excess := Shape(MAX_DEPTH, MAX_VALUES, members=MAX_VALUES).excess(json):
            raise ValueError(f"it {excess}")
        try:
            size = len(rfc8785.dumps(json)) if isinstance(json, dict) else 0
        except (rfc8785.CanonicalizationError, UnicodeError):
            raise ValueError("it holds an unsafe number or broken Unicode") from None
        if size > MAX_CONTENT_BYTES:
            raise ValueError(f"it is over {MAX_CONTENT_BYTES // 2**20} MiB as compact JSON")
        return json

    @field_validator("code_snippets", "style_classes")
    @classmethod
    def _has_unique_ids(cls, items: Sequence[Snippet | StyleClass]) -> object:
        _check_unique("id", (item.id for item in items))
        return items


def parse_content(json: object) -> Content:
    """Validates decoded JSON, and raises a `RenderError` that names its first fault."""
    try:
        return Content.model_validate(json)
    except ValidationError as invalid:
        fault = invalid.errors(include_input=False)[0]
    raise RenderError("BAD_CONTENT", explain(fault, "The content"))


def preimage(obj: Any) -> str:
    """Returns the hash of a snippet or style class as it is stored, with its unknown members."""
    return hashlib.sha256(rfc8785.dumps(obj)).hexdigest()
