"""What is recorded of a version beside its head, which has no room for it.

These records are stored before the head moves, under the operation's id. A racer that loses leaves
its own too, so only a head or a receipt leads to them. Another API server writes none.
"""

import hashlib
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from gateway.site.events import Author
from gateway.site.records import V1, Digest, Moment, Record

MAX_LABEL = 200

Json = dict[str, Any]
Action = Literal["publish", "draft", "content", "patch", "restore"]
SourceKind = Literal["prebuilt", "rendered", "foreign"]
ContentName = Literal["snapshot", "report"]
Label = Annotated[str, Field(min_length=1, max_length=MAX_LABEL)]
Base = int | str  # a version's revision, or the id of a preview's index

# The members of content that apply to every kind of site.
SNIPPETS, STYLE_CLASSES = DECORATIONS = ("codeSnippets", "styleClasses")


class Provenance(Record):
    """Where a version or a preview came from."""

    v: V1 = 1
    commit: str | None = None
    published_by: str | None = None  # the label of the token that was used
    token_id: str | None = None
    sequence: int | None = None
    project: Digest | None = None  # the publisher derives it from its repository or folder

    def inherited(self) -> "Provenance":
        """Returns what stays true of a later version that is made of the same files."""
        return Provenance(commit=self.commit, project=self.project)

    @property
    def author(self) -> Author | None:
        is_known = self.token_id or self.published_by
        return Author(id=self.token_id, label=self.published_by) if is_known else None

    def signed(self, author: Author) -> "Provenance":
        return self.model_copy(update={"published_by": author.label, "token_id": author.id})


class LinkBase(Record):
    """Where a build's links start."""

    path: str = ""  # such as "/" or "/handbook/"; empty if they are relative
    is_routed: bool = False  # a rule leads from that path to the site's root


class VersionRecord(Record):
    v: V1 = 1
    action: Action = "publish"
    label: Label | None = None
    kind: SourceKind
    build: Digest  # the artifact as it was given or rendered
    source: Digest  # the same with any assets kept from the build before, and not decorated
    snapshot: Digest | None = None
    report: Digest | None = None
    provenance: Provenance | None = None  # formats 1 and 2 have none here
    link_base: LinkBase | None = None  # nor this
    restores: int | None = None  # the version that a rollback brought back
    promotes: str | None = None  # the preview that became this version


class Deletion(Record):
    """When a site was deleted and by whom, which its tombstone does not say."""

    v: V1 = 1
    at: Moment
    by: Author


class Pin(Record):
    """The draft as an operation first found it, so that a retry does not publish later edits."""

    v: V1
    snapshot: Digest | None


class StoredContent(Record):
    """A version's snapshot, which is its content as it was given, or its quality report."""

    # Twice the limit on content, which is measured in another spelling of numbers.
    size_limit: ClassVar = 2 * 2**20

    v: V1 = 1
    value: Json


class DraftRecord(Record):
    size_limit: ClassVar = StoredContent.size_limit

    v: V1
    content: Json
    updated_at: Moment


def content_digest(value: Json) -> str | None:
    """Returns the digest under which content is stored, or None for the empty object."""
    return hashlib.sha256(StoredContent(value=value).encode()).hexdigest() if value else None


def decorations_in(content: Json) -> Json:
    return {name: content[name] for name in DECORATIONS if content.get(name) is not None}
