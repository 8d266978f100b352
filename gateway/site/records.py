"""The records that say which artifact is live. Other API servers read and write them too."""

import json
import uuid
from datetime import UTC, datetime
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic.alias_generators import to_camel

from gateway.site.contract import CONTRACT, MAX_SITE_BYTES, MAX_SITE_FILES, OPERATION_ID
from gateway.site.keys import KEY8, SLUG, Address
from signer import Code, Refusal

MAX_RECORD_BYTES = 16 * 1024
MAX_POINTER_BYTES = 1024
MAX_SAFE_INTEGER = 2**53 - 1
MAX_TITLE = 200


def timestamp(seconds: float) -> str:
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def cut_to_units(text: str, units: int) -> str:
    """The Worker's API server counts UTF-16 units, and cannot read a record with too many."""
    return text.encode("utf-16-le", "replace")[: 2 * units].decode("utf-16-le", "ignore")


def check_units(text: str | None, units: int) -> str | None:
    """For new text only. Stored records are held to characters, so that older ones still open."""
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

    @classmethod
    def from_wire(cls, value: object) -> Self:
        """Validate decoded JSON, in which Python's spellings of the members are unknown."""
        return cls.model_validate(value, by_name=False)

    def encode(self) -> bytes:
        return self.model_dump_json().encode()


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


class _Pointer(Record, extra="ignore"):
    digest: Digest


def decode(body: bytes, max_bytes: int = MAX_RECORD_BYTES) -> object:
    """Bounded UTF-8 JSON."""
    try:
        if len(body) <= max_bytes:
            return json.loads(body.decode("utf-8-sig"))
    except (ValueError, RecursionError):
        pass
    raise Refusal(Code.INVALID_SITE_METADATA)


def parse_head(body: bytes, address: Address) -> Head | SiteRecord:
    value = decode(body)
    model = SiteRecord if isinstance(value, dict) and value.get("v") == 1 else Head
    try:
        head = model.from_wire(value)
    except ValidationError:
        raise Refusal(Code.INVALID_SITE_HEAD) from None
    if (head.key8, head.slug) != address:
        raise Refusal(Code.INVALID_SITE_HEAD)
    return head


def parse_pointer(body: bytes) -> str:
    """The artifact digest in a legacy slug pointer."""
    try:
        return _Pointer.from_wire(decode(body, MAX_POINTER_BYTES)).digest
    except ValidationError:
        raise Refusal(Code.INVALID_SITE_METADATA) from None
