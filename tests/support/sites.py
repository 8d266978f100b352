"""Small sites, published through the real protocol."""

import secrets
import time
from urllib.parse import urlsplit

from gateway.publishing.actions.publish import publish_artifact
from gateway.publishing.commit.operations import Site, StoredArtifact
from gateway.publishing.files.flat import store_artifact
from gateway.publishing.namespace import Namespace
from gateway.site.artifact import Artifact, file_of
from gateway.site.hosts import Hosts
from gateway.site.preview_links import PreviewLinks
from gateway.site.records import new_operation
from tests.support.gateways import SECRET


def artifact_of(files):
    return Artifact(file_of(path, body) for path, body in files.items())


def new_site(storage, slug="docs", owner=None):
    return Site(Namespace(storage, owner or secrets.token_hex(32)), slug)


async def publish(site, files, operation=None):
    operation = operation or new_operation((await site.state()).revision)
    return await publish_artifact(site, operation, artifact_of(files))


async def publish_flat(site, files, operation=None):
    """As an outside API server does: the shared protocol, and each file an object under `s/`."""
    operation, artifact = (
        operation or new_operation((await site.state()).revision),
        artifact_of(files),
    )
    attempt = await site.begin("publish", operation, {"artifact": artifact.digest})
    if attempt.needs_build:
        await store_artifact(site.namespace.storage, site.namespace.key8, artifact)
        stored = StoredArtifact(artifact.digest, artifact.source_digest, len(files), artifact.size)
        await attempt.prepare(attempt.next_head(stored))
    return await attempt.commit()


async def delete(site, operation=None):
    operation = operation or new_operation((await site.state()).revision)
    return await site.delete(operation, {"operation": operation.model_dump()})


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
