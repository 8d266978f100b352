"""The records that say which artifact is live. Other API servers read and write them too."""

import json
import uuid
from datetime import UTC, datetime
from typing import Annotated, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)
from pydantic.alias_generators import to_camel

from gateway.site.contract import CONTRACT, MAX_SITE_BYTES, MAX_SITE_FILES, OPERATION_ID
from gateway.site.keys import KEY8, SLUG, Address

MAX_SAFE_INTEGER = 2**53 - 1
MAX_TITLE = 200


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


def _real_moment(text: str) -> str:
    datetime.fromisoformat(text)
    return text


def _not_null(value: object) -> object:
    if value is None:
        raise ValueError("leave the member out instead of making it null")
    return value


def _is_none(value: object) -> bool:
    return value is None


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
OMITTABLE = (BeforeValidator(_not_null), Field(exclude_if=_is_none))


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
        """Validate decoded JSON, in which Python's spellings of the members are unknown."""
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


def _load_json(body: bytes) -> object:
    try:
        return json.loads(body.decode("utf-8-sig"))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


class SiteRecord(Record):
    """One publication. Stored alone, it is a v1 head."""

    v: V1
    slug: Slug
    key8: Key8
    digest: Digest
    source_digest: Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]
    revision: Revision
    notes: Count
    files: Count
    bytes: Annotated[int, Field(ge=0, le=MAX_SITE_BYTES)]
    skipped_assets: Annotated[Count | None, *OMITTABLE] = None
    title: Annotated[Annotated[str, Field(max_length=MAX_TITLE)] | None, *OMITTABLE] = None
    created_at: Moment
    updated_at: Moment

    @property
    def site(self) -> Self:
        return self


class Operation(Record):
    """A client's name for one change, and the revision that the change expects to replace."""

    contract: Literal["hraness.wordcell.hosted-operation.v1"]
    id: OperationId
    expected_revision: Annotated[int, Field(ge=0, lt=MAX_SAFE_INTEGER)]


def new_operation(expected_revision: int) -> Operation:
    return Operation(contract=CONTRACT, id=str(uuid.uuid4()), expected_revision=expected_revision)


class CommittedOperation(Operation):
    kind: Kind
    request_digest: Digest
    revision: Revision
    status: Literal["committed"]


class Head(Record):
    """A v2 head: the live publication, or None in a tombstone, and the operation that made it."""

    v: V2
    slug: Slug
    key8: Key8
    owner_digest: Digest
    revision: Revision
    site: SiteRecord | None
    operation: CommittedOperation

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        site, operation = self.site, self.operation
        mine = (self.key8, self.slug, self.revision)
        if not (
            self.owner_digest.startswith(self.key8)
            and self.revision == operation.revision == operation.expected_revision + 1
            and operation.kind == ("publish" if site else "delete")
            and (site is None or (site.key8, site.slug, site.revision) == mine)
        ):
            raise ValueError("the head disagrees with its site or its operation")
        return self


AnyHead = Head | SiteRecord


def decode_head(body: bytes, address: Address) -> AnyHead:
    """Parses the head of the site at `address`. Raises `ValueError` if it is invalid."""
    value = _load_json(body)
    head = (SiteRecord if isinstance(value, dict) and value.get("v") == 1 else Head).from_wire(
        value
    )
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
