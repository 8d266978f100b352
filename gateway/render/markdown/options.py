"""What goes into rendering a vault, and what comes out.

The server imports this module but not the renderer, so it must not import a parser.
"""

import re
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from gateway.render.errors import Issue

MAX_NOTE_BYTES = 256 * 1024
MAX_NOTES = 5000
MAX_SELECTORS = 64
LANGUAGE_TAG = r"^[a-zA-Z]{2,3}(-[a-zA-Z0-9]{1,8}){0,4}$"
# A render reads these files of the live version.
MEMO = "reader/memo.json"
RECORD = re.compile(r"index\.json|n/(.+)\.json")

_Text = Annotated[str, Field(min_length=1, max_length=512)]
_Texts = Annotated[list[_Text], Field(max_length=MAX_SELECTORS)]
_Number = Annotated[float, Field(allow_inf_nan=False)]


class _Closed(BaseModel):
    # Ignoring a selector that is not understood would publish private notes.
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, alias_generator=to_camel)


class Filter(_Closed):
    """Holds if a front matter member, or one item of it, has a value."""

    kind: Literal["equals"]
    path: _Text = Field(description="The member's key, with dots between nested keys")
    value: Annotated[str, Field(max_length=1000)] | bool | int | _Number | None


class Neighborhood(_Closed):
    """A note, and those that its links and relations reach."""

    note: _Text = Field(description="The id, path, or unique name, title or alias of the note")
    depth: int = Field(1, ge=1, le=8, description="How many steps to take")
    direction: Literal["in", "out", "both"] = Field(
        "both", description="`out` follows a note's links, and `in` its backlinks"
    )


class Selection(_Closed):
    """The union of `includes`, `includeGlobs`, the query and `from`, less what is excluded.

    With none of those four, every note. A private note or a draft is never selected.
    """

    includes: _Texts = Field([], description="Note ids, note paths or folders to publish")
    include_globs: _Texts = Field([], description="Patterns on ids or paths, with `*`, `?`, `**`")
    tags: _Texts = Field([], description="The query: a note has all of these tags")
    filters: list[Filter] = Field(
        [], max_length=MAX_SELECTORS, description="The query: all of these hold as well"
    )
    from_: Neighborhood | None = Field(None, alias="from", description="Notes around one note")
    excludes: _Texts = Field([], description="Notes, files, folders or patterns to leave out")
    exclude_globs: _Texts = Field([], description="Patterns to leave out")
    only_marked: bool = Field(
        False, description="Leave out the notes that have no mark such as `publish: true`"
    )
    all_notes: bool = Field(
        False, description="Publish the notes that have no such mark, although others have one"
    )


class VaultOptions(_Closed):
    title: str | None = Field(
        None, max_length=200, description="The site's title; by default the home note's"
    )
    description: str | None = Field(None, max_length=1000, description="What the site is about")
    index: _Text | None = Field(
        None, description="The home note's path, if not `index.md`, `README.md` or `Home.md`"
    )
    lang: str | None = Field(
        None, pattern=LANGUAGE_TAG, description="The notes' language, such as `fr` or `pt-BR`"
    )
    properties: _Texts = Field(
        [], description="Front matter keys to show and to search. No others are published"
    )
    noindex: bool = Field(False, description="Ask search engines to stay away")
    index_content: bool = Field(
        True, description="Search the notes' text, besides their titles, paths and properties"
    )
    selection: Selection = Field(Selection(), description="Which notes to publish")


class Attachment(NamedTuple):
    """A file of the vault that is not a note."""

    size: int
    sha256: str


class Asset(NamedTuple):
    """An attachment that the site needs."""

    source_path: str
    content_type: str


class RenderedVault(NamedTuple):
    files: dict[str, bytes]
    kept: list[str]  # The live version's files that stay as they are.
    assets: dict[str, Asset]  # By their paths in the site.
    notes: int
    skipped_assets: int  # Files that a published note refers to, and the vault lacks.
    source_digest: str
    issues: list[Issue]  # Warnings for the author.
