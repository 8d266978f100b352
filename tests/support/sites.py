"""Small sites, published through the real protocol."""

import secrets
import time
from functools import partial
from unittest import mock
from urllib.parse import urlsplit

from gateway.concurrency import in_chunks
from gateway.publishing import builder, operations
from gateway.publishing.access.actor import Actor
from gateway.publishing.actions import publish as actions
from gateway.publishing.commit import NO_GUARDS, HeadFacts, commit
from gateway.publishing.namespace import Namespace
from gateway.publishing.operations import Request
from gateway.publishing.packs import receive_pack
from gateway.publishing.renders import RenderQueue
from gateway.publishing.signed import SignedRecords
from gateway.publishing.site import OpenSite
from gateway.publishing.uploads import Manifest, make_plan
from gateway.site.artifact import Artifact, file_of
from gateway.site.hosts import Hosts
from gateway.site.keys import Address, artifact_prefix
from gateway.site.preview_links import PreviewLinks
from gateway.site.records import SiteRecord, new_operation, timestamp
from gateway.versions.direct import StoreRecords
from gateway.versions.site import SiteReader
from tests.support.gateways import SECRET

ADDRESS = Address("abcd1234", "docs")
ROOT = ADDRESS.path


class OwnedSite(SiteReader):
    """A site whose owner needs no token."""

    def __init__(self, records, owner, slug="docs", clock=time.time):
        self.namespace, self.clock = Namespace(records, owner), clock
        super().__init__(records, self.namespace.address(slug))

    async def request(self):
        """Opens the site as the API does for each request."""
        actor = Actor(self.namespace, self.namespace.owner, trusted=True)
        return OpenSite(
            actor, self.address.slug, await self.state(), RenderQueue(), clock=self.clock
        )

    async def do(self, action, *arguments):
        return await action(await self.request(), *arguments)

    async def next_operation(self):
        return new_operation((await self.state()).revision)

    async def result_of(self, operation_id):
        site = await self.request()
        intent = await operations.find_intent(site, operation_id)
        return await operations.result_of(site, intent, site.seen.head)


def artifact_of(files):
    return Artifact(file_of(path, body) for path, body in files.items())


def new_site(storage, slug="docs", owner=None, clock=time.time):
    return OwnedSite(SignedRecords(storage), owner or secrets.token_hex(32), slug, clock)


async def upload(site, files):
    """Sends a manifest and its packs. Returns what a request then submits."""
    listed = [file._replace(source=None) for file in artifact_of(files).files]
    digest, wanted = await site.do(make_plan, "prebuilt", Manifest(listed))
    for pack, _ in wanted:
        body = b"".join(files[path][at : at + length] for path, at, length, _ in pack.pieces)
        await receive_pack(site.packs, pack, in_chunks(body))
    return actions.Submission(actions.Prebuilt(digest), {})


async def publish(site, files, operation=None, *, inline=False):
    """With `inline`, the files come with the request."""
    artifact, operation = artifact_of(files), operation or await site.next_operation()
    state = await site.state()
    live = state.live
    changes = Manifest(
        artifact.files, False, live and live.revision, range(live.files if live else 0)
    )
    submission = actions.Submission(actions.Prebuilt(artifact.digest, changes), {})
    if not inline and operation.expected_revision == state.revision:
        submission = await upload(site, files)
    request = Request(operation, {"artifact": artifact.digest})
    return await site.do(actions.publish, request, submission, NO_GUARDS)


async def write_flat(site, files):
    artifact = artifact_of(files)
    for file in artifact.files:
        key = artifact_prefix(site.address.key8, artifact.digest) + file.path
        facts = (file.size, file.content_type, file.sha256)
        await site.records.upload(key, in_chunks(file.source), *facts)
    return artifact


async def publish_flat(site, files, operation=None, *, write=write_flat, request=None):
    """As an outside API server does: the shared protocol, and each file an object under `s/`."""
    artifact, live = artifact_of(files), (await site.state()).live

    async def prepare(intent):
        await write(site, files)
        now = timestamp(time.time())
        record = SiteRecord(
            v=1,
            **site.address._asdict(),
            digest=artifact.digest,
            source_digest=artifact.source_digest,
            revision=intent.operation.expected_revision + 1,
            notes=0,
            files=len(files),
            bytes=artifact.size,
            created_at=live.created_at if live else now,
            updated_at=now,
        )
        return operations.head_of(intent, record)

    operation = operation or await site.next_operation()
    request = request or Request(operation, {"artifact": artifact.digest})
    return await site.do(operations.run_operation, request, prepare)


async def delete(site, operation=None):
    operation = operation or await site.next_operation()
    return await site.do(operations.delete, operation, {"operation": operation.model_dump()})


async def put_version(store, address, files, kind="prebuilt"):
    """Publishes straight into a store, with no gateway. `address.key8` must be hex."""
    site = await OwnedSite(StoreRecords(store), address.key8 * 8, address.slug).request()
    artifact, snapshot = artifact_of(files), await builder.check_content(site, {})
    source = builder.SiteSource(kind, artifact, HeadFacts(artifact.source_digest))
    make = partial(builder.build, site, source, snapshot, "publication", always_check=False)
    return (await commit(site, Request(new_operation(site.seen.revision), {}), make)).head


async def go_live(gateway, store, files, kind="prebuilt"):
    """Makes `files` live at `ADDRESS`, whatever its rule files say. Returns its head."""
    with mock.patch.object(builder, "check_rules", len):
        head = await put_version(store, ADDRESS, files, kind)
    await gateway.storage.get(ADDRESS.head_key)  # Reading it through the proxy renews the stamp.
    return head


async def published(storage, files):
    """The root path of a new site with these files."""
    site = new_site(storage)
    await publish(site, files)
    return site.address.path


def write_folder(root, files):
    for path, body in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(body)
    return root


def link_to(address, artifact, secret=SECRET, clock=time.time):
    links = PreviewLinks([secret], Hosts("localhost", {}), clock=clock)
    return links.urls(address, links.issue(artifact, 60), "").shared


def own_host(address):
    return f"{address.slug}--{address.key8}.localhost"


async def visit(gateway, url, method="GET", headers=None, **options):
    """Asks the gateway for a URL without looking its host up."""
    _, host, path, query, _ = urlsplit(url)
    headers, target = {"host": host} | (headers or {}), f"{path}?{query}" if query else path
    return await gateway.http.request(method, target, headers=headers, **options)


def cookie_in(reply):
    return reply.headers["set-cookie"].partition(";")[0]


def cookie_header(cookies):
    return {"cookie": "; ".join(["theme=dark", *cookies])}
