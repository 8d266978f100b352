"""A site's content: its snippets, its style classes, and perhaps a document."""

import hashlib
from collections.abc import Sequence
from typing import Any, Literal

import rfc8785
from pydantic import Field, ValidationError, field_validator, model_validator

from gateway.json_shape import Shape
from gateway.render.document.model import MAX_LINKS, Document, Link, Seo, Theme
from gateway.render.errors import RenderError, explain
from gateway.render.members import CssProperty, CssValue, Id, Line, Paragraph, View, check_unique

MAX_CONTENT_BYTES = 2**20
MAX_DEPTH = 32
MAX_VALUES = 100_000
MAX_SNIPPETS = 50
MAX_CODE = 64 * 1024
MAX_STYLE_CLASSES = 200

Slot = Literal["head", "body-start", "body-end"]


class Snippet(View):
    """Code for every page of a site."""

    id: Id
    label: Line = ""
    slot: Slot
    code: str = Field(
        max_length=MAX_CODE, description="Markup if it starts with `<`, and otherwise a script"
    )
    enabled: bool


class StyleClass(View):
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


class Content(View):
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
        """A disabled snippet counts: one patch would switch it on."""
        return bool(self.code_snippets)

    @model_validator(mode="before")
    @classmethod
    def _is_within_limits(cls, json: Any) -> Any:
        if isinstance(json, dict):
            _check_size(json)
        return json

    @field_validator("code_snippets", "style_classes")
    @classmethod
    def _has_unique_ids(cls, items: Sequence[Snippet | StyleClass]) -> object:
        check_unique("id", (item.id for item in items))
        return items


def parse_content(json: object) -> Content:
    """`json` is already decoded."""
    try:
        return Content.model_validate(json)
    except ValidationError as invalid:
        fault = invalid.errors(include_input=False)[0]
    raise RenderError("BAD_CONTENT", explain(fault, "The content"))


def preimage(obj: Any) -> str:
    """The hash of a snippet or style class as it is stored, with its unknown members."""
    return hashlib.sha256(rfc8785.dumps(obj)).hexdigest()


def _check_size(content: dict[str, Any]) -> None:
    if excess := Shape(MAX_DEPTH, MAX_VALUES, members=MAX_VALUES).excess(content):
        raise ValueError(f"it {excess}")
    try:
        size = len(rfc8785.dumps(content))
    except (rfc8785.CanonicalizationError, UnicodeError):
        raise ValueError("it holds an unsafe number or broken Unicode") from None
    if size > MAX_CONTENT_BYTES:
        raise ValueError(f"it is over {MAX_CONTENT_BYTES // 2**20} MiB as compact JSON")
