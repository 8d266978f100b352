"""The baseline patch: each row of its contract's table, and its races."""

import asyncio

import pytest

from tests.support.api import Publisher, fail_head_writes, operation
from tests.support.content import (
    COUNTER,
    DECORATIONS,
    ROUND,
    document,
    page,
    patch_request,
    replacing,
)
from tests.support.gateways import running_gateway
from tests.support.stores import nothing

pytestmark = pytest.mark.anyio

OFF = replacing(COUNTER, enabled=False)
MALFORMED = 400, "invalid_published_baseline_patch"


@pytest.fixture
async def base(api):
    await api.publish({"index.html": page("Bread"), "a.css": b"p{}"}, **DECORATIONS)
    return (await api.versions())[0]


def refusal(reply):
    assert (reply.json().keys(), bool(reply.headers["x-error-detail"])) == ({"error"}, True)
    return reply.status_code, reply.json()["error"]


def hold_next_commit(store):
    """The first event says that a request waits to write the head, and the second lets it go."""
    arrived, released = asyncio.Event(), asyncio.Event()

    async def hold(call, key):
        if call == "write" and key.startswith("sites/"):
            store.before = nothing
            arrived.set()
            await released.wait()

    store.before = hold
    return arrived, released


async def test_a_patch_publishes_its_replacements_and_leaves_the_draft(api, base):
    draft = document("Unfinished") | {"codeSnippets": [COUNTER | {"code": "draft()"}]}
    saved = (await api.save_draft(draft)).json()
    rounder = replacing(ROUND, style={"borderRadius": 9})
    assert (await api.version(1))["preimages"] == {
        "codeSnippets": {"counter": OFF["expectedSha256"]},
        "styleClasses": {"round": rounder["expectedSha256"]},
    }
    request = patch_request(base, styleClassPatches=[rounder], label="Quiet")
    reply = (await api.patch(request)).json()

    assert reply.keys() == {"site", "version", "qualityReport", "urls", "preview", "idempotent"}
    version, site = reply["version"], reply["site"]
    assert version["snapshot"] == {
        "codeSnippets": [OFF["replacement"]],
        "styleClasses": [rounder["replacement"]],
    }
    assert (version["versionNumber"], version["label"], reply["idempotent"]) == (2, "Quiet", False)
    assert (site["currentVersionId"], site["draftContent"]) == (version["id"], draft)
    assert (await api.draft()).json() == saved
    text = (await api.visit()).text
    assert ("counted" in text, text.count("border-radius"), "9px" in text) == (False, 1, True)


async def test_a_replay_gets_the_same_version_for_the_same_request_and_actor(api, base, store):
    request, colleague = patch_request(base), await api.member("publish:write")
    first = (await api.patch(request)).json()
    await api.restore(1, 2)
    store.calls.clear()
    del request["siteId"]
    again = (await api.patch(dict(reversed(request.items())))).json()
    assert (again["idempotent"], again["qualityReport"]) == (True, first["qualityReport"])
    assert again["version"] == first["version"] | {"active": False}
    for other in (api.patch(request | {"label": "Another"}), colleague.patch(request)):
        assert refusal(await other) == (409, "idempotency_conflict")
    assert store.changes() == []


# Each member of the contract's worked reply, with the type that it has here.
TEXT, NULL = str, type(None)
SUMMARY = dict.fromkeys(("id", "slug", "name", "status", "updatedAt", "currentVersionId"), TEXT)
SUMMARY["draftPreviewToken"] = NULL
SHAPE = {
    "site": SUMMARY
    | dict.fromkeys(("organizationId", "workspaceId", "createdAt"), TEXT)
    | {"brief": NULL, "draftContent": dict},
    "version": dict.fromkeys(("id", "organizationId", "workspaceId", "siteId", "label"), TEXT)
    | {"versionNumber": int, "snapshot": dict, "previewToken": NULL, "publishedAt": TEXT},
    "qualityReport": {"generatedAt": TEXT, "score": int, "issues": list},
    "urls": {"previewUrl": TEXT, "publicUrl": TEXT},
    "preview": {"site": SUMMARY, "preview": bool, "indexable": bool}
    | dict.fromkeys(("documentPage", "theme", "seo"), dict)
    | dict.fromkeys(("navigation", "footerNavigation", "menus", "collections"), list)
    | dict.fromkeys(("styleClasses", "codeSnippets"), list)
    | dict.fromkeys(("canonicalUrl", "hostname"), TEXT),
    "idempotent": bool,
}


def shape_of(value, like):
    if isinstance(like, dict):
        return {name: shape_of(value[name], inner) for name, inner in like.items()}
    return type(value)


async def test_the_reply_has_every_member_of_the_worked_case(gateway, api):
    lists = {name: [] for name in ("navigation", "footerNavigation", "menus", "collections")}
    await api.save_draft(document("Bread") | DECORATIONS | lists | {"theme": {}, "seo": {}})
    base = (await api.publish_draft()).json()["version"]
    request, host = patch_request(base, label="Quiet"), f"docs--{api.key8}.localhost"
    proposed = (await api.patch(request, "preview")).json()["preview"]
    assert shape_of(proposed, SHAPE["preview"]) == SHAPE["preview"]
    assert proposed["site"]["currentVersionId"] == base["id"]
    for _ in ("commit", "replay"):
        reply = (await api.patch(request)).json()
        assert shape_of(reply, SHAPE) == SHAPE
        preview = reply["preview"]
        assert preview["site"] == {name: reply["site"][name] for name in SUMMARY}
        assert (preview["hostname"], preview["indexable"]) == (host, True)
        assert preview["canonicalUrl"] == f"http://{host}:{gateway.port}/"


async def test_a_build_decides_whether_it_is_indexed_unless_it_is_private_or_down(api, base):
    async def indexable():
        return (await api.patch(patch_request(base))).json()["preview"]["indexable"]

    assert await indexable() is None
    await api.call("PUT", "/sites/docs/password", {"password": "open sesame"})
    assert await indexable() is False
    await api.call("DELETE", "/sites/docs/password")
    await api.delete(2)
    assert await indexable() is False


async def test_a_replay_succeeds_after_its_version_has_expired(api, base, store):
    first = (await api.patch(patch_request(base))).json()
    later = (await api.publish({"index.html": page("Later")}, 2)).json()
    await api.call("PUT", "/sites/docs/retention", {"last": 1})
    assert (await api.call("POST", "/gc", {"grace": 0})).json()["report"]["expiredVersions"] == 2
    store.calls.clear()
    reply = await api.patch(patch_request(base))
    again, gone = reply.json(), {"active": False, "expired": True, "snapshot": {}}
    assert (reply.status_code, again["idempotent"], store.changes()) == (200, True, [])
    assert again["version"] == first["version"] | gone
    assert again["site"]["currentVersionId"] == later["operation"]["id"]
    assert again["preview"].keys() == first["preview"].keys()
    assert (again["qualityReport"], again["urls"]["previewUrl"]) == (None, None)
    assert again["preview"]["codeSnippets"] is None


async def test_a_key_is_scoped_to_its_site(api, base):
    await api.patch(patch_request(base))
    other = (await api.publish({"index.html": page("B")}, slug="b", **DECORATIONS)).json()
    request = patch_request(base, siteId="b", expectedVersionId=other["operation"]["id"])
    assert (await api.patch(request, slug="b")).json()["idempotent"] is False


@pytest.mark.parametrize("action", ["preview", "patch"])
@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ({"snippetPatches": []}, MALFORMED),
        ({"snippetPatches": [OFF] * 21}, MALFORMED),
        ({"styleClassPatches": [replacing(ROUND)] * 21}, MALFORMED),
        ({"force": True}, MALFORMED),
        ({"snippetPatches": [OFF | {"force": True}]}, MALFORMED),
        ({"snippetPatches": [replacing(COUNTER, force=True)]}, MALFORMED),
        ({"styleClassPatches": [replacing(ROUND, style={"behavior": "x"})]}, MALFORMED),
        ({"idempotencyKey": "k" * 7}, MALFORMED),
        ({"idempotencyKey": "k" * 201}, MALFORMED),
        ({"expectedVersionId": None}, MALFORMED),
        ({"siteId": "other"}, (400, "site_identity_mismatch")),
        ({"siteId": "other", "workspaceId": "other"}, (400, "site_identity_mismatch")),
        ({"organizationId": "other"}, (404, "site_not_found")),
        ({"workspaceId": "other"}, (404, "site_not_found")),
        ({"expectedVersionId": operation()["id"]}, (404, "version_not_found")),
        ({"expectedVersionId": "../é\r\nx: y"}, (404, "version_not_found")),
        ({"snippetPatches": [OFF, OFF]}, (400, "invalid_patch")),
        ({"snippetPatches": [replacing(COUNTER, id="renamed")]}, (400, "invalid_patch")),
        ({"snippetPatches": [OFF | {"expectedSha256": "0" * 64}]}, (409, "preimage_changed")),
        ({"snippetPatches": [replacing(COUNTER | {"id": "absent"})]}, (409, "preimage_changed")),
    ],
)
async def test_a_refusal_writes_nothing_and_spares_its_key(
    api, base, store, action, members, expected
):
    store.calls.clear()
    reply = await api.patch(patch_request(base, **members), action)
    assert (refusal(reply), store.changes()) == (expected, [])
    assert (await api.patch(patch_request(base))).is_success


async def test_twenty_of_each_are_allowed(api):
    snippets, styles = ([each | {"id": str(n)} for n in range(20)] for each in (COUNTER, ROUND))
    await api.publish({"index.html": page("A")}, codeSnippets=snippets, styleClasses=styles)
    request = patch_request(
        (await api.versions())[0],
        idempotencyKey="k" * 200,
        snippetPatches=[replacing(each, code="new()") for each in snippets],
        styleClassPatches=[replacing(each, name="New") for each in styles],
    )
    assert (await api.patch(request)).is_success
    assert (await api.visit()).text.count("new()") == 20


async def test_the_permission_is_checked_first_and_then_the_json(api, base):
    editor = await api.member("sites:read", "draft:write")
    for who, expected in ((editor, (403, "permission_denied")), (api, MALFORMED)):
        reply = await who.call("POST", "/sites/docs/published-baseline/patch", content=b"{")
        assert refusal(reply) == expected


async def test_the_site_must_exist_and_be_live_at_the_expected_version(api, base):
    assert (
        refusal(await api.patch(patch_request(base, siteId="b"), slug="b"))[1] == "site_not_found"
    )
    await api.call("PUT", "/sites/b/draft", {"draftContent": {}}, {"if-none-match": "*"})
    reply = await api.patch(patch_request(base, siteId="b"), slug="b")
    assert refusal(reply) == (409, "site_not_published")
    await api.restore(1, 1)
    assert refusal(await api.patch(patch_request(base))) == (409, "stale_version")
    await api.delete(2)
    assert refusal(await api.patch(patch_request(base))) == (409, "site_not_published")


async def test_the_organization_is_the_deployments(tmp_path, store, clock, api, base):
    async with running_gateway(tmp_path / "other", store, clock, organization_id="acme") as other:
        there = Publisher(other.http, api.token)
        assert refusal(await there.patch(patch_request(base))) == (404, "site_not_found")
        assert (await there.patch(patch_request(base, organizationId="acme"))).is_success


async def test_a_quality_error_blocks_with_its_report_and_spares_the_key(api, base):
    request = patch_request(base, snippetPatches=[replacing(COUNTER, code="<!-- open")])
    previewed, reply = await api.patch(request, "preview"), await api.patch(request)
    assert (reply.status_code, reply.json().keys()) == (422, {"error", "qualityReport"})
    issues = reply.json()["qualityReport"]["issues"]
    assert issues == previewed.json()["qualityReport"]["issues"]
    assert (issues[0]["id"], issues[0]["severity"]) == ("snippet_not_placed", "error")
    assert (await api.patch(patch_request(base))).json()["version"]["versionNumber"] == 2


async def test_a_preview_shows_what_the_patch_will_publish_and_changes_nothing(api, base, store):
    live, request = (await api.visit()).content, patch_request(base)
    store.calls.clear()
    reply = (await api.patch(request, "preview")).json()
    assert reply.keys() == {"baseVersionId", "qualityReport", "preview", "urls"}
    assert reply["baseVersionId"] == base["id"]
    assert reply["preview"]["codeSnippets"] == [OFF["replacement"]]
    assert {key.partition("/")[0] for call, key in store.changes() if call == "write"} == {
        "pack",
        "index",
    }
    shown = (await api.http.get(reply["urls"]["previewUrl"])).content
    assert shown != live == (await api.visit()).content
    await api.patch(request)
    assert (await api.visit()).content == shown


@pytest.mark.parametrize("rival", ["publish", "patch"])
async def test_a_patch_that_is_overtaken_overwrites_nothing(api, base, store, rival):
    arrived, released = hold_next_commit(store)
    slow = asyncio.create_task(api.patch(patch_request(base)))
    await arrived.wait()
    if rival == "publish":
        await api.publish({"index.html": page("rival")}, 1)
    else:
        patches = [replacing(COUNTER, code="rival()")]
        await api.patch(patch_request(base, idempotencyKey="k" * 8, snippetPatches=patches))
    released.set()
    for reply in (await slow, await api.patch(patch_request(base))):
        assert refusal(reply) == (409, "concurrent_publish")
    assert ("rival" in (await api.visit()).text, len(await api.versions())) == (True, 2)


async def test_a_publication_that_a_patch_overtakes_overwrites_nothing(api, base, store):
    arrived, released = hold_next_commit(store)
    slow = asyncio.create_task(api.publish({"index.html": page("late")}, 1))
    await arrived.wait()
    await api.patch(patch_request(base))
    released.set()
    assert ((await slow).status_code, "Bread" in (await api.visit()).text) == (409, True)


async def test_of_many_patches_at_once_one_wins(api, base):
    def request(n):
        patches = [replacing(COUNTER, code=f"racer({n})")]
        return patch_request(base, idempotencyKey=f"racer-no-{n}", snippetPatches=patches)

    replies = await asyncio.gather(*(api.patch(request(n)) for n in range(8)))
    statuses = [reply.status_code for reply in replies]
    assert sorted(statuses) == [200] + [409] * 7
    assert f"racer({statuses.index(200)})" in (await api.visit()).text


async def test_a_request_is_in_progress_only_while_it_runs(api, base, store):
    request, store.before = patch_request(base), fail_head_writes
    assert (await api.patch(request)).status_code == 502
    arrived, released = hold_next_commit(store)
    running = asyncio.create_task(api.patch(request))
    await arrived.wait()
    assert refusal(await api.patch(request)) == (409, "patch_in_progress")
    released.set()
    assert [(await each).json()["idempotent"] for each in (running, api.patch(request))] == [
        False,
        True,
    ]


async def test_another_server_finishes_a_patch_that_one_is_stuck_in(
    tmp_path, real_store, clock, api, base, store
):
    arrived, released = hold_next_commit(store)
    stuck = asyncio.create_task(api.patch(patch_request(base)))
    await arrived.wait()
    origin = str(api.http.base_url)
    async with running_gateway(tmp_path / "other", real_store, clock, public_url=origin) as other:
        finished = await Publisher(other.http, api.token).patch(patch_request(base))
    released.set()
    assert finished.json()["version"] == (await stuck).json()["version"]
    assert len(await api.versions()) == 2
