"""A token that is revoked while its request is under way changes nothing."""

import asyncio
import json

import pytest

from gateway.site.keys import PROVENANCE
from tests.support.api import manifest_of, operation, refusal, tokens_of
from tests.support.content import DECORATIONS, document, page, patch_request
from tests.support.stores import fail, nothing

pytestmark = pytest.mark.anyio

UNAUTHORIZED = 401, "UNAUTHORIZED"


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("PUT", "/sites/docs", {"operation": operation(), "files": {"a.md": "a"}}),
        ("DELETE", "/sites/docs", {"operation": operation()}),
        ("POST", "/members", {"label": "a", "scopes": ["sites:read"]}),
        ("POST", "/uploads", {"bytes": 1}),
        ("POST", "/sites/docs/artifacts", manifest_of({"a": b""})),
    ],
)
async def test_revoked_before_the_body_is_sent(gateway, api, store, method, path, body):
    async def chunks():
        yield b" "
        await asyncio.sleep(0.2)
        await tokens_of(gateway.storage).revoke(api.owner)
        store.calls.clear()
        yield json.dumps(body).encode()

    assert refusal(await api.call(method, path, content=chunks())) == UNAUTHORIZED
    assert store.changes() == []


async def delete_by_tool(api, _):
    call = {"name": "delete_site", "arguments": {"slug": "docs", "operation": operation(1)}}
    return await api.mcp({"method": "tools/call", "params": call})


async def patch(api, _):
    return await api.patch(patch_request((await api.versions())[0]))


# Each with the last key that it touches before its change would take effect.
CHANGES = {
    "publish": ("history/", lambda api, _: api.publish({"index.html": b"new"}, 1)),
    "delete": ("history/", lambda api, _: api.delete(1)),
    "tool": ("history/", delete_by_tool),
    "restore": ("history/", lambda api, _: api.restore(1, 1)),
    "content": ("history/", lambda api, _: api.set_content(1, styleClasses=[])),
    "patch": ("history/", patch),
    "publish draft": ("history/", lambda api, _: api.publish_draft(1)),
    "save draft": ("cap/", lambda api, _: api.save_draft({})),
    "preview": ("pack/", lambda api, _: api.preview_draft()),
    "named preview": ("cap/", lambda api, _: api.preview("b", {"index.html": page("New")})),
    "promote": ("history/", lambda api, _: api.promote("a", 1)),
    "add member": (
        "members/",
        lambda api, _: api.call("POST", "/members", {"label": "a", "scopes": ["sites:read"]}),
    ),
    "revoke member": ("members/", lambda api, member: api.call("DELETE", f"/members/{member.id}")),
}


@pytest.mark.parametrize(
    ("change", "loss"),
    [*((change, "revoked") for change in CHANGES), ("delete", "deleted"), ("delete", "issuer")],
)
async def test_revoked_at_the_last_moment(gateway, api, store, change, loss):
    await api.publish({"index.html": page("Live")}, **DECORATIONS)
    await api.save_draft({"styleClasses": []} if change != "preview" else document("Draft"))
    if change == "promote":
        await api.preview("a", {"index.html": page("Next")})
    member, (last_key, send) = await api.member("publish:write"), CHANGES[change]

    async def lose_rights(_, key):
        if isinstance(key, str) and key.startswith(last_key) and not PROVENANCE.parse(key):
            store.after = nothing
            if loss == "deleted":
                await gateway.storage.delete(f"tok/{api.owner}")
            else:
                await tokens_of(gateway.storage).revoke(api.owner)
            store.calls.clear()

    store.after = lose_rights
    reply = await send(member if loss == "issuer" else api, member)
    assert "UNAUTHORIZED" in reply.text
    written = [key for method, key in store.changes() if method == "write"]
    assert not [
        key
        for key in written
        if key.startswith(("sites/", "draft/", "delegate/", "revoked/", "ledger/"))
    ]


async def test_a_deletion_that_has_committed_is_not_reported_as_refused(gateway, api, store):
    async def revoke(method, key):
        if method == "write" and key.startswith("sites/"):
            await tokens_of(gateway.storage).revoke(api.owner)

    store.after = revoke
    assert (await api.delete(0)).is_success


async def test_a_commit_whose_rights_cannot_be_read_does_not_happen(api, store):
    async def fail_from_now_on(_, key):
        if key.startswith("ops/") and key.endswith("prepared.json"):
            store.before = lambda _, key: fail() if key.startswith("revoked/") else nothing()

    store.after = fail_from_now_on
    assert refusal(await api.delete(0)) == (502, "STORAGE_UNAVAILABLE")
    assert not [key for _, key in store.changes() if key.startswith("sites/")]
