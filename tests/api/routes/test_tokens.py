"""Member tokens, and what a self-registered namespace cannot do with any token."""

import pytest

from gateway.publishing.actions.content import set_decorations
from gateway.publishing.operations import Request
from gateway.site.records import new_operation
from tests.support.api import Publisher, operation, refusal, site_of, spend_quota, tokens_of
from tests.support.content import COUNTER, ROUND, document, page, patch_request, replacing
from tests.support.sites import publish

pytestmark = pytest.mark.anyio

NOTE = {"files": {"index.md": "# Hello"}}
EVERYTHING = ("sites:read", "draft:write", "publish:write")
MARKDOWN_ONLY = 403, "MARKDOWN_ONLY"


async def test_a_member_acts_in_the_namespace_until_it_is_revoked(gateway, api):
    member = await api.member("publish:write")
    assert (await member.publish({"index.html": b"theirs"})).json()["site"]["key8"] == api.key8
    outsider = await Publisher.new(gateway)
    assert refusal(await outsider.call("DELETE", f"/members/{member.id}")) == (404, "NOT_FOUND")
    assert (await outsider.call("GET", "/members")).json()["members"] == []
    await api.call("DELETE", f"/members/{member.id}")
    assert refusal(await member.delete(1)) == (401, "UNAUTHORIZED")
    listed = await api.call("GET", "/members")
    assert [(each["id"], each["revoked"]) for each in listed.json()["members"]] == [
        (member.id, True)
    ]
    assert member.token not in listed.text


async def test_a_member_falls_with_the_token_that_issued_it(gateway, api):
    tokens, member = tokens_of(gateway.storage), await api.member("sites:read")
    successor = Publisher(gateway.http, await tokens.replace(api.key8))
    later = await successor.member("sites:read")
    await tokens.revoke(api.owner)
    assert [(await each.call("GET", "/sites")).status_code for each in (member, later)] == [
        401,
        200,
    ]
    members = (await successor.call("GET", "/members")).json()["members"]
    assert [each["revoked"] for each in members] == [True, False]


@pytest.mark.parametrize("scopes", [[], ["everything"]])
async def test_a_member_has_known_scopes(api, scopes):
    reply = await api.call("POST", "/members", {"label": "a", "scopes": scopes})
    assert refusal(reply) == (400, "BAD_REQUEST")


@pytest.fixture(params=["owner", "member"])
async def untrusted(request, stranger):
    return stranger if request.param == "owner" else await stranger.member(*EVERYTHING)


@pytest.mark.parametrize("enabled", [True, False])
async def test_a_stranger_cannot_send_code(untrusted, store, enabled):
    await untrusted.put(NOTE | {"operation": operation()})
    code = {"codeSnippets": [COUNTER | {"enabled": enabled}]}
    store.calls.clear()
    replies = [
        await untrusted.put(NOTE | code | {"operation": operation(1)}),
        await untrusted.put({"operation": operation(1), "artifact": "0" * 64}),
        await untrusted.set_content(1, **code),
        await untrusted.save_draft(document("Hi") | code),
    ]
    assert (set(map(refusal, replies)), store.changes()) == ({MARKDOWN_ONLY}, [])


async def test_a_strangers_document_and_styles_are_published_as_text(untrusted):
    await untrusted.save_draft(document("<script>a()</script>") | {"styleClasses": [ROUND]})
    base = (await untrusted.publish_draft()).json()["version"]
    patches = [replacing(ROUND, style={"borderRadius": 9})]
    await untrusted.patch(patch_request(base, snippetPatches=[], styleClassPatches=patches))
    text = (await untrusted.visit()).text
    assert ("<script" in text, "unsafe-inline" in text, "9px" in text) == (False, False, True)


@pytest.mark.parametrize("with_snippet", [False, True])
async def test_a_stranger_cannot_reuse_code_that_the_operator_put_there(
    gateway, stranger, untrusted, with_snippet
):
    site = site_of(gateway, stranger)
    if with_snippet:
        await untrusted.put(NOTE | {"operation": operation()})
    else:
        await publish(site, {"index.html": page("Raw")})
    content = {"styleClasses": [ROUND], "codeSnippets": [COUNTER] if with_snippet else []}
    await site.do(set_decorations, Request(new_operation(1), {}), content, None)

    found = await untrusted.version(2)
    assert found["urls"]["previewUrl"] is None
    assert refusal(await untrusted.restore(2, 2)) == MARKDOWN_ONLY
    assert refusal(await untrusted.set_content(2, styleClasses=[])) == MARKDOWN_ONLY
    patches = {"snippetPatches": [], "styleClassPatches": [replacing(ROUND, name="New")]}
    for action in ("preview", "patch"):
        reply = await untrusted.patch(patch_request(found["version"], **patches), action)
        assert (reply.status_code, reply.json()) == (403, {"error": "permission_denied"})


@pytest.mark.parametrize(
    ("name", "limit", "stopped"),
    [
        ("drafts", 600, {"save"}),
        ("previews", 120, {"preview", "patch preview"}),
        ("publishes", 60, {"publish", "patch", "restore", "content"}),
        (
            "emitted_bytes",
            2**29,
            {"save", "preview", "publish", "patch preview", "patch", "content"},
        ),
    ],
)
async def test_a_strangers_quotas_cover_every_route(stranger, real_store, name, limit, stopped):
    await stranger.put(NOTE | {"operation": operation(), "styleClasses": [ROUND]})
    await stranger.save_draft({"styleClasses": [ROUND]})
    await spend_quota(real_store, f"key8/{stranger.key8}", name, limit)

    async def patch(action):
        patches = {"snippetPatches": [], "styleClassPatches": [replacing(ROUND, name="New")]}
        return await stranger.patch(patch_request(live, **patches), action)

    actions = {
        "save": lambda: stranger.save_draft({"styleClasses": [ROUND]}),
        "preview": stranger.preview_draft,
        "patch preview": lambda: patch("preview"),
        "patch": lambda: patch("patch"),
        "publish": lambda: stranger.publish_draft(live["versionNumber"]),
        "content": lambda: stranger.set_content(live["versionNumber"], styleClasses=[ROUND]),
        "restore": lambda: stranger.restore(1, live["versionNumber"]),
    }
    for action, send in actions.items():
        (live,) = await stranger.versions(limit=1)
        assert (action, (await send()).status_code) == (action, 429 if action in stopped else 200)


async def test_a_token_learns_what_it_may_do(api):
    assert (await api.call("GET", "/token")).json()["role"] == "owner"
    member = await api.member("sites:read", "publish:write", site="docs")
    assert (await member.call("GET", "/token")).json() == {
        "ok": True,
        "key8": api.key8,
        "label": "colleague",
        "role": "member",
        "scopes": ["preview:write", "publish:write", "sites:read"],
        "site": "docs",
    }
