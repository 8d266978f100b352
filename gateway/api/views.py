"""Versions and previews, as the replies of several routes show them."""

from typing import Any, NamedTuple

from pydantic import Field

from gateway.api.call import Call
from gateway.api.replies import LiveSite, Published
from gateway.api.requests import InSite
from gateway.publishing.build.builder import Builder
from gateway.publishing.commit.operations import HeadState, Receipt
from gateway.publishing.commit.snapshots import DECORATIONS, Json
from gateway.publishing.commit.versions import Action, Version
from gateway.render.quality import QualityReport
from gateway.site.records import Digest, Key8, Record, Slug, timestamp

_SHOWN_IN_PREVIEW = ("theme", "navigation", "footerNavigation", "menus", "collections", "seo")


class VersionSummary(Record):
    id: str
    organization_id: str
    workspace_id: Key8
    site_id: Slug
    version_number: int = Field(description="The revision that it was published as")
    label: str | None
    action: Action
    published_at: str
    active: bool
    source_artifact: Digest = Field(description="Its files without snippets or styles")
    served_artifact: Digest
    files: int
    bytes: int


class WholeVersion(VersionSummary):
    snapshot: Json = Field(description="The content that it was made from, as that was given")


class Urls(Record):
    preview_url: str | None = Field(description="Null if the token may not publish such a site")
    preview_expires_at: str | None
    public_url: str


class Released(Published):
    """The receipt of a publication, and the version that it made."""

    version: VersionSummary
    quality_report: QualityReport | None = Field(description="Null if no checks were made")


class Opened(NamedTuple):
    version: WholeVersion
    report: QualityReport | None
    urls: Urls


def summary_of(call: Call[InSite, object], version: Version, state: HeadState) -> VersionSummary:
    site, record = version.site, version.record
    return VersionSummary(
        id=version.id,
        organization_id=call.service.options.organization_id,
        workspace_id=site.key8,
        site_id=site.slug,
        version_number=version.number,
        label=record.label,
        action=record.action,
        published_at=site.updated_at,
        active=version.number == state.revision,
        source_artifact=record.source,
        served_artifact=site.digest,
        files=site.files,
        bytes=site.bytes,
    )


async def open_version(
    call: Call[InSite, object], builder: Builder, version: Version, state: HeadState
) -> Opened:
    snapshot = await builder.contents.load(version.record.snapshot)
    shown = builder.may_show(version.record.kind, snapshot)
    return Opened(
        WholeVersion(**dict(summary_of(call, version, state)), snapshot=snapshot),
        await builder.contents.load_report(version.record.report),
        urls_of(call, version.site.digest if shown else None),
    )


async def released(call: Call[InSite, object], builder: Builder, receipt: Receipt) -> Released:
    version = await builder.versions.of(receipt.head)
    assert version
    return Released(
        operation=receipt.head.operation,
        idempotent=receipt.idempotent,
        site=LiveSite.of(version.site, call.caller.origin),
        version=summary_of(call, version, await builder.site.state()),
        quality_report=await builder.contents.load_report(version.record.report),
    )


def urls_of(call: Call[InSite, object], artifact: str | None) -> Urls:
    service, origin = call.service, call.caller.origin
    address, url, expiry = call.actor.namespace.address(call.params.slug), None, None
    if artifact:
        root, expires = service.previews.issue(address, artifact, service.options.preview_seconds)
        url, expiry = origin + root, timestamp(expires)
    return Urls(preview_url=url, preview_expires_at=expiry, public_url=origin + address.path)


def preview_of(snapshot: Json, urls: Urls) -> Json:
    """What an editor needs to draw the home page itself."""
    pages: list[Any] = (snapshot.get("document") or {}).get("pages", [])
    return {
        "preview": True,
        "url": urls.preview_url,
        "documentPage": next((page for page in pages if page["value"]["slug"] in ("", "/")), None),
        **{name: snapshot.get(name, []) for name in DECORATIONS},
        **{name: snapshot[name] for name in _SHOWN_IN_PREVIEW if name in snapshot},
    }


def action_on(route: str, body: object, **subjects: str) -> Json:
    """A request to be digested. It names its route, so that no id can stand for two actions."""
    return {"route": route, **subjects, "body": body}
