"""What the API asks of the collector through the proxy, and what the collector reports."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel
from pydantic.json_schema import SkipJsonSchema

from gateway.site.events import Author
from gateway.site.ledger import Retention
from gateway.site.records import OMITTABLE, Record, Revision, Slug

GRACE_SECONDS = 86_400


class Purge(Record):
    """Names the versions to erase, or the bytes whose every version and preview is to go."""

    slug: Slug
    revisions: Sequence[Revision] = ()
    containing: str | None = Field(None, repr=False)  # in base64
    by: Author | None = None


class Proposal(Record):
    """Asks which of a site's versions a policy would expire. Nothing is changed."""

    slug: Slug
    policy: Retention


class Order(Record):
    """Work for one namespace. A purge has no grace, and applies no policy."""

    dry_run: bool = False
    grace: Annotated[int, Field(ge=0)] = GRACE_SECONDS
    purge: Purge | None = None
    proposal: Annotated[Proposal | None, *OMITTABLE] = None


class _Tally(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        json_schema_serialization_defaults_required=True,
    )


class Holder(_Tally):
    """A version, a preview or an upload that has what a purge is after."""

    name: str = Field(description="Such as `version 4` or `preview pr-12`.")
    paths: list[str] = Field(
        description="The first few such files, or words for the content; empty if unknown."
    )
    more_paths: int = Field(description="How many such files are not listed.")
    is_live: bool = Field(description="Visitors still get these files, which are kept assets.")


class Report(_Tally):
    expired_versions: int = 0
    removed_objects: int = 0
    removed_bytes: int = 0
    waiting_bytes: int = Field(0, description="Nothing needs them, but their grace is not over.")
    erased_bytes: int = Field(0, description="A purge zeroed these in packs that are still needed.")
    found: list[Holder] = Field([], description="These have the bytes, and are erased.")
    holders: list[Holder] = Field([], description="These stay, and still have purged files.")
    not_compared: list[str] = Field(
        [], description="The files of these cannot be read, so `holders` may be incomplete."
    )
    problems: list[str] = Field([], description="Whatever these name was left as it is.")
    # The answer to a proposal.
    expiring: SkipJsonSchema[list[int]] = Field([], exclude_if=lambda versions: not versions)
