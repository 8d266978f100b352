"""Folders and vaults that come by manifest."""

import hashlib
import time

import pytest

from gateway.publishing.access.actor import Tenant
from gateway.publishing.packs import Pack, Piece
from gateway.publishing.tickets import UploadTickets
from gateway.site.keys import Address
from tests.support.api import manifest_of, operation, refusal, served_files
from tests.support.gateways import SECRET

pytestmark = pytest.mark.anyio

SITE = {"index.html": b"home", "app.js": b"script", "empty": b"", "a b/é?.css": b"style"}
SCRIPT = b"<script>alert(1)</script>"
VAULT = {
    "index.md": b"# Home\n[[public]] [[secret]] ![](a.png) [page](page.html) " + SCRIPT,
    "public.md": b"# Public",
    "secret.md": b"---\npublish: false\n---\n# Hidden title\nhidden text ![](hidden.png)",
    "a.png": b"picture",
    "hidden.png": b"hidden picture",
    "page.html": SCRIPT,
}
PAGE = f"assets/{hashlib.sha256(SCRIPT).hexdigest()[:16]}.html"


async def test_only_what_the_live_revision_lacks_is_granted(api):
    await api.publish(SITE)
    changed = SITE | {"app.js": b"newer"}
    assert (await api.grants(changed))[1].keys() == {"app.js"}
    await api.publish(changed, 1)
    for path, body in changed.items():
        assert (await api.visit(path.replace("?", "%3F"))).content == body


async def test_a_commit_waits_for_every_pack_and_then_resumes(api, monkeypatch):
    monkeypatch.setattr("gateway.publishing.packs.MAX_PACK_FILES", 1)
    digest, hrefs = await api.grants(SITE)
    for path in hrefs.keys() - {"app.js"}:
        await api.http.put(hrefs[path], content=SITE[path])
    request = {"operation": operation(), "artifact": digest}
    early = await api.put(request)
    assert (*refusal(early), "app.js" in early.text) == (400, "UPLOAD_MISSING", True)
    assert (await api.visit()).status_code == 404
    assert (await api.grants(SITE))[1].keys() == {"app.js"}
    await api.http.put(hrefs["app.js"], content=SITE["app.js"])
    assert (await api.put(request)).status_code == 201


async def test_a_grant_takes_its_own_bytes_once_under_the_servers_type(api):
    digest, hrefs = await api.grants({"index.html": b"home"})
    href = hrefs["index.html"]
    for body in (b"HOME", b"hom", b"homes"):
        assert refusal(await api.http.put(href, content=body)) == (400, "UPLOAD_MISMATCH")
    assert refusal(await api.http.put(f"{href}A", content=b"home")) == (403, "FORBIDDEN")
    headers = {"content-type": "image/png", "x-meta-a": "b"}
    assert (await api.http.put(href, content=b"home", headers=headers)).is_success
    assert refusal(await api.http.put(href, content=b"home")) == (412, "ALREADY_UPLOADED")
    await api.put({"operation": operation(), "artifact": digest})
    assert (await api.visit()).headers["content-type"] == "text/html; charset=utf-8"


@pytest.mark.parametrize(("age", "status"), [(3500, 200), (3600, 403)])
async def test_a_grant_lasts_an_hour(gateway, age, status):
    pack = Pack.of([Piece("a", 0, 1, hashlib.sha256(b"a").hexdigest())], epoch=0, salt="")
    tickets = UploadTickets(gateway.storage, [SECRET], lambda: time.time() - age)
    grant = tickets.issue(Address("abcd1234", "docs"), pack, None, Tenant())
    assert (await gateway.http.put(f"/api/v1/grants/{grant}", content=b"a")).status_code == status


async def test_a_client_that_sends_files_one_by_one_is_told_how_to_upgrade(api):
    reply = await api.call("POST", "/sites/docs/artifacts", {"files": manifest_of(SITE)["files"]})
    assert refusal(reply) == (400, "BAD_REQUEST")
    assert 'send "byPack": true' in reply.json()["error"]["message"]


async def test_a_manifest_cannot_be_restated_with_other_sizes(api):
    await api.publish({"a": b"12"})
    (entry,) = manifest_of({"a": b"12"})["files"]
    reply = await api.call(
        "POST", "/sites/docs/artifacts", {"files": [entry | {"size": 0}], "byPack": True}
    )
    assert refusal(reply) == (400, "UPLOAD_MISMATCH")
    reply = await api.call(
        "POST", "/sites/docs/artifacts", {"files": [entry | {"size": 1}], "byPack": True}
    )
    reply = await api.put({"operation": operation(1), "artifact": reply.json()["digest"]})
    assert refusal(reply) == (400, "UPLOAD_MISSING")


async def test_a_vault_is_rendered_and_nothing_private_or_active_is_served(stranger, gateway):
    site = (await stranger.publish(VAULT, kind="vault")).json()["site"]
    assert site["notes"] == 2
    files = await served_files(gateway, stranger)
    assert len(files) == site["files"]
    for path in files:
        reply = await stranger.visit(path)
        assert b"hidden t" not in reply.content.lower()
        assert b"hidden picture" not in reply.content
        assert SCRIPT not in reply.content or "html" not in reply.headers["content-type"]
    assert (await stranger.visit(PAGE)).headers["content-type"] == "application/octet-stream"
    edited = VAULT | {"public.md": b"# Edited"}
    digest, hrefs = await stranger.grants(edited, "vault")
    assert hrefs.keys() == {"public.md"}
    early = await stranger.put({"operation": operation(1), "vault": digest})
    assert (*refusal(early), "public.md" in early.text) == (400, "UPLOAD_MISSING", True)


async def test_a_vault_cannot_be_committed_as_a_site(api, stranger):
    for publisher, expected in ((api, (400, "UPLOAD_MISSING")), (stranger, (403, "MARKDOWN_ONLY"))):
        digest = (await publisher.staged(VAULT, kind="vault"))["vault"]
        assert (
            refusal(await publisher.put({"operation": operation(), "artifact": digest})) == expected
        )


async def test_an_attachment_does_not_inherit_the_type_of_an_earlier_page(api):
    await api.publish({PAGE: SCRIPT})
    assert "text/html" in (await api.visit(PAGE)).headers["content-type"]
    await api.publish(VAULT, 1, "vault")
    assert (await api.visit(PAGE)).headers["content-type"] == "application/octet-stream"


async def test_an_excluded_note_may_be_of_any_size(api):
    request = await api.staged({"a.md": b"a", "drawing.md": b"b" * 300_000}, kind="vault")
    assert (await api.put(request | {"selection": {"excludes": ["drawing"]}})).is_success
