"""Every route and tool with every scope, on a token's own site and on another."""

import pytest

from gateway.api.routes import ENDPOINTS
from tests.support.api import manifest_of, refusal
from tests.support.retention import objects_in

pytestmark = pytest.mark.anyio

SCOPES = ("sites:read", "draft:write", "preview:write", "publish:write")
ALLOWED = {
    action: scopes.split()
    for scopes, actions in {
        "sites:read": "list_sites get_site get_addresses list_versions get_version get_draft "
        "get_protection get_retention list_previews list_files diff_files read_files "
        "get_fingerprints rehearse get_traffic list_traffic list_inventory get_inventory "
        "list_activity get_activity get_token",
        "draft:write": "save_draft preview_draft",
        "preview:write publish:write": "publish_preview end_preview create_upload "
        "declare_artifact declare_vault",
        "publish:write": "publish_site delete_site restore_version set_content publish_draft "
        "preview_baseline_patch patch_baseline promote_preview rollback_site",
        "": "list_members add_member revoke_member set_retention collect_garbage purge_versions "
        "protect_site unprotect_site",
    }.items()
    for action in actions.split()
}
GUARDED = [each for each in ENDPOINTS if each.path not in ("/health", "/tokens")]
PARAMS = {"digest": "0" * 64, "versionId": "1", "memberId": "0" * 16, "name": "a", "old": "1"}
REFUSED = ("FORBIDDEN", "permission_denied")


def code_of(body):
    error = body.get("error")
    return error["code"] if isinstance(error, dict) else error


async def answers(publisher, endpoint, slug):
    """The error code, if any, by REST and by MCP. Rights are checked before the empty body."""
    params = PARAMS | {"slug": slug}
    reply = await publisher.call(endpoint.method, endpoint.path.format(**params), {}, params=params)
    yield code_of(reply.json())
    if endpoint.tool:
        names = {field.alias for field in endpoint.params.model_fields.values()}
        arguments = {name: params[name] for name in names & params.keys()}
        call = {"method": "tools/call", "params": {"name": endpoint.tool, "arguments": arguments}}
        yield code_of((await publisher.mcp(call)).json()["result"]["structuredContent"])


@pytest.mark.parametrize("site", [None, "docs"])
@pytest.mark.parametrize("scope", SCOPES)
async def test_a_member_may_do_what_its_scope_allows_on_its_site(api, store, scope, site):
    member = await api.member(scope, site=site)
    for endpoint in GUARDED:
        name = endpoint.handler.__name__
        for slug in ("docs", "other") if site and "{slug}" in endpoint.path else ("docs",):
            store.calls.clear()
            is_allowed = scope in ALLOWED[name] and slug == "docs"
            async for code in answers(member, endpoint, slug):
                assert code != "UNAUTHORIZED"
                assert (code not in REFUSED) is is_allowed, (name, slug, code)
            assert is_allowed or store.changes() == []


async def test_an_owner_may_do_everything_and_no_member_what_only_owners_may(api):
    member = await api.member(*SCOPES)
    for endpoint in GUARDED:
        for who, is_allowed in ((api, True), (member, bool(ALLOWED[endpoint.handler.__name__]))):
            async for code in answers(who, endpoint, "docs"):
                assert (code not in REFUSED) is is_allowed, (endpoint.path, code)


async def test_a_token_for_one_site_lists_no_other(api):
    for slug in ("docs", "other"):
        await api.publish({"index.html": b"live"}, slug=slug)
    member = await api.member("sites:read", site="docs")
    assert [each["slug"] for each in (await member.call("GET", "/sites")).json()["sites"]] == [
        "docs"
    ]


@pytest.mark.parametrize(("scope", "site"), [("preview:write", None), ("publish:write", "docs")])
async def test_a_narrow_member_is_listed_and_can_be_revoked(api, scope, site):
    member = await api.member(scope, site=site)
    [listed] = (await api.call("GET", "/members")).json()["members"]
    assert (listed["scopes"], listed["site"]) == ([scope], site)
    await api.call("DELETE", f"/members/{member.id}")
    assert refusal(await member.call("POST", "/uploads", {"bytes": 1})) == (401, "UNAUTHORIZED")


@pytest.mark.parametrize("kind", ["artifact", "vault"])
async def test_a_token_for_previews_cannot_disturb_an_upload_that_is_to_go_live(
    api, real_store, kind
):
    files = {"index.html" if kind == "artifact" else "index.md": b"Reviewed"}
    member, request = await api.member("preview:write"), await api.staged(files, kind=kind)
    before = await objects_in(real_store)
    manifest = manifest_of(files) | {"fresh": True}
    manifest["files"][0]["size"] += 1  # The digest stays the same.
    reply = await member.call("POST", f"/sites/docs/{kind}s", manifest)
    assert reply.json()["digest"] == request[kind]
    assert before.items() <= (await objects_in(real_store)).items()
    assert (await api.put(request)).is_success
    assert "Reviewed" in (await api.visit()).text


async def test_only_a_token_for_that_site_previews_one_that_does_not_exist(api):
    files, for_all = {"index.html": b"next"}, await api.member("preview:write")
    assert refusal(await for_all.preview("a", files)) == (404, "NOT_FOUND")
    assert (await (await api.member("preview:write", site="docs")).preview("a", files)).is_success
    assert (await for_all.preview("b", files)).is_success
    assert (await api.promote("b", 0)).is_success


async def test_only_a_token_that_may_read_keeps_live_files_in_a_preview(api):
    await api.publish({"index.html": b"live", "plan": b"secret", "_redirects": b"/plan / 302!"})
    files = {"index.html": b"next"}
    blind, reader = [await api.member("preview:write", *more) for more in ([], ["sites:read"])]
    assert refusal(await blind.preview("a", files, keepAssets=["**"])) == (403, "FORBIDDEN")
    assert await api.previews() == {}
    assert (await reader.preview("a", files, keepAssets=["**"])).json()["preview"]["files"] == 2
