"""The records that say which artifact is live. Other API servers read and write them too."""

import json
import re
import uuid
from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar, Literal, Self

import rfc8785
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel
from pydantic.json_schema import SkipJsonSchema

from gateway.site.contract import (
    CONTRACT,
    MAX_SITE_BYTES,
    MAX_SITE_FILES,
    OPERATION_ID,
    WORKER_BYTES,
    WORKER_FILES,
)
from gateway.site.keys import KEY8, SLUG, Address

MAX_SAFE_INTEGER = 2**53 - 1
MAX_TITLE = 200

_SURROGATE = re.compile("[\ud800-\udfff]")


def timestamp(seconds: float) -> str:
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def seconds_of(moment: str) -> float:
    return datetime.fromisoformat(moment).timestamp()


def cut_to_units(text: str, units: int) -> str:
    """Shortens text to so many UTF-16 units, which is how the Worker's API server counts."""
    return text.encode("utf-16-le", "replace")[: 2 * units].decode("utf-16-le", "ignore")


def check_units(text: str | None, units: int) -> str | None:
    """Refuses new text that is too long. Stored text is held only to characters."""
    if text and cut_to_units(text, units) != text:
        raise ValueError(f"has over {units} UTF-16 units, in which an emoji counts twice")
    return text


def parse_number(text: str) -> int | float:
    """Parses a JSON number. JSON has one kind of number, so `1.0` is the integer 1."""
    number = float(text)
    return int(number) if number.is_integer() and abs(number) <= MAX_SAFE_INTEGER else number


def canonical_json(value: Any) -> bytes:
    """Returns the RFC 8785 form, with half an emoji escaped as JavaScript does and not refused."""
    if isinstance(value, dict):
        names = sorted(value, key=lambda name: name.encode("utf-16-be", "surrogatepass"))
        members = (_dump_json(name) + b":" + canonical_json(value[name]) for name in names)
        return b"{%s}" % b",".join(members)
    if isinstance(value, list):
        return b"[%s]" % b",".join(map(canonical_json, value))
    return _dump_json(value) if isinstance(value, str) else rfc8785.dumps(value)


def _dump_json(value: object) -> bytes:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace")


def _load_json(body: bytes) -> object:
    try:
        return json.loads(body.decode("utf-8-sig"), parse_float=parse_number)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _real_moment(text: str) -> str:
    datetime.fromisoformat(text)
    return text


def _not_null(value: object) -> object:
    if value is None:
        raise ValueError("leave the member out instead of making it null")
    return value


Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Key8 = Annotated[str, Field(pattern=f"^{KEY8}$")]
Slug = Annotated[str, Field(pattern=f"^{SLUG}$")]
OperationId = Annotated[str, Field(pattern=f"^{OPERATION_ID}$")]
Revision = Annotated[int, Field(ge=1, le=MAX_SAFE_INTEGER)]
Count = Annotated[int, Field(ge=0, le=MAX_SITE_FILES)]
Moment = Annotated[
    str,
    Field(pattern=r"^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}\.[0-9]{3}Z$"),
    AfterValidator(_real_moment),
]
Kind = Literal["publish", "delete"]
# Not `Literal[1]`, which `true` would satisfy.
V1 = Annotated[int, Field(ge=1, le=1)]
V2 = Annotated[int, Field(ge=2, le=2)]
# A member that may be absent, but not null.
OMITTABLE = (BeforeValidator(_not_null), Field(exclude_if=lambda value: value is None))
# JavaScript may cut a text inside an emoji. UTF-8 cannot hold the half, so it is read as U+FFFD.
MENDED = BeforeValidator(lambda it: _SURROGATE.sub("\ufffd", it) if isinstance(it, str) else it)


class Record(BaseModel):
    """Closed JSON with camelCase members: an unknown or mistyped member makes it invalid."""

    model_config = ConfigDict(
        strict=True,
        frozen=True,
        extra="forbid",
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
    )
    size_limit: ClassVar[int] = 16 * 1024

    @classmethod
    def from_wire(cls, value: object) -> Self:
        """Validates decoded JSON, in which Python's spellings of the members are unknown."""
        return cls.model_validate(value, by_name=False)

    @classmethod
    def decode(cls, body: bytes) -> Self:
        """Parses a stored record. Raises `ValueError` if it is invalid."""
        return cls.from_wire(_load_json(body))

    def encode(self) -> bytes:
        return self.model_dump_json().encode()


class TupleRecord(Record):
    """A record with named tuples in it, which pydantic makes of arrays only as it parses JSON."""

    @classmethod
    def decode(cls, body: bytes) -> Self:
        return cls.model_validate_json(body, by_name=False)


class SiteRecord(Record):
    """One publication. Stored alone, it is a v1 head."""

    v: V1
    slug: Slug
    key8: Key8
    digest: Digest = Field(description="Names the artifact")
    source_digest: str = Field(pattern=r"^sha256:[0-9a-f]{64}$", description="Of the files' source")
    revision: Revision
    notes: Count = Field(description="Markdown notes rendered")
    files: Count = Field(description="Files in the artifact")
    bytes: int = Field(ge=0, le=MAX_SITE_BYTES, description="Their total size")
    skipped_assets: Annotated[Count | None, *OMITTABLE] = Field(
        None, description="Attachments that were missing"
    )
    title: Annotated[Annotated[str, Field(max_length=MAX_TITLE)] | None, MENDED, *OMITTABLE] = None
    unmended_title: SkipJsonSchema[str | None] = Field(None, validation_alias="title", exclude=True)
    created_at: Moment = Field(description="Kept from the live site, if any")
    updated_at: Moment

    @property
    def site(self) -> Self:
        return self

    def excess_for_worker(self) -> str | None:
        """Says which member makes a Worker refuse the head, if any does."""
        members, counts = self.model_dump(), ("files", "notes", "skippedAssets")
        for name, most in {**dict.fromkeys(counts, WORKER_FILES), "bytes": WORKER_BYTES}.items():
            if members.get(name, 0) > most:
                return f"site.{name} is {members[name]:,}, and a Worker serves up to {most:,}"
        if self.title and cut_to_units(self.title, MAX_TITLE) != self.title:
            return f"site.title is over the {MAX_TITLE} UTF-16 units that a Worker serves"
        return None


class Operation(Record):
    """A client's name for one change, and the revision that the change expects to replace."""

    contract: Literal["hraness.wordcell.hosted-operation.v1"]
    id: OperationId = Field(description="A new lowercase UUID")
    expected_revision: int = Field(
        ge=0, lt=MAX_SAFE_INTEGER, description="The revision that it replaces, or 0"
    )


def new_operation(expected_revision: int) -> Operation:
    return Operation(contract=CONTRACT, id=str(uuid.uuid4()), expected_revision=expected_revision)


class CommittedOperation(Operation):
    kind: Kind
    request_digest: Digest = Field(description="Of the client's request")
    revision: Revision
    status: Literal["committed"]


class Head(Record):
    """A v2 head: the live publication, or None in a tombstone, and the operation that made it."""

    v: V2
    slug: Slug
    key8: Key8
    owner_digest: Digest = Field(description="The namespace's `owner`")
    revision: Revision
    site: SiteRecord | None
    operation: CommittedOperation

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        site, operation = self.site or self, self.operation
        for member, found, wanted in (
            ("the start of ownerDigest", self.owner_digest[:8], self.key8),
            ("operation.revision", operation.revision, self.revision),
            ("operation.expectedRevision", operation.expected_revision, self.revision - 1),
            ("operation.kind", operation.kind, "publish" if self.site else "delete"),
            ("site.key8", site.key8, self.key8),
            ("site.slug", site.slug, self.slug),
            ("site.revision", site.revision, self.revision),
        ):
            if found != wanted:
                raise ValueError(f"{member} must be {wanted}, to agree with the rest")
        return self

    def encode(self) -> bytes:
        """Writes the title as it was read: the Worker's API server compares receipt and head."""
        head = self.model_dump()
        if self.site and self.site.title:
            head["site"]["title"] = self.site.unmended_title
        return _dump_json(head)


AnyHead = Head | SiteRecord


def decode_head(body: bytes, address: Address) -> AnyHead:
    """Parses the head of the site at `address`. Raises `ValueError` if it is invalid."""
    value = _load_json(body)
    is_v1 = isinstance(value, dict) and value.get("v") == 1
    head = (SiteRecord if is_v1 else Head).from_wire(value)
    if (head.key8, head.slug) != address:
        raise OtherSite(f"key8 and slug are those of {head.key8}/{head.slug}")
    return head


class OtherSite(ValueError):
    """A head lies under the key of another site."""


class Pointer(Record, extra="ignore"):
    """A legacy slug pointer, which says what is live while a site has no head."""

    size_limit: ClassVar = 1024

    digest: Digest


class Intent(Record):
    """Binds an operation's id to one request."""

    v: V1
    owner_digest: Digest
    slug: Slug
    operation: Operation
    kind: Kind
    request_digest: Digest

    def as_committed(self) -> CommittedOperation:
        return CommittedOperation(
            **dict(self.operation),
            kind=self.kind,
            request_digest=self.request_digest,
            revision=self.operation.expected_revision + 1,
            status="committed",
        )


class Replaced(Record):
    """Says which head had a revision, since receipts are filed by operation id."""

    v: V1
    head: OperationId | SiteRecord  # a v1 head has no receipt, so it is kept whole
