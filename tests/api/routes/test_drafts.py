import asyncio

import pytest

from tests.support.api import operation, refusal
from tests.support.content import COUNTER, DECORATIONS, document, page, patch_request
from tests.support.stores import fail, nothing

pytestmark = pytest.mark.anyio


async def test_a_draft_is_kept_verbatim_and_reserves_a_slug_that_stays_dark(api, real_store):
    assert refusal(await api.draft()) == (404, "NOT_FOUND")
    content = {"zebra": [1.0, None, "é"], **document("Soon"), "apple": {}}
    saved, read = await api.save_draft(content), await api.draft()
    assert list(read.json()["draftContent"].items()) == list(content.items())
    assert saved.headers["x-object-etag"] == read.headers["x-object-etag"] == read.json()["etag"]
    assert b'["docs"]' in await (await real_store.read(f"cap/{api.owner}")).body()
    await api.preview_draft()
    assert ((await api.visit()).status_code, await api.versions()) == (404, [])


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ({}, (428, "CONDITION_REQUIRED")),
        ({"if-none-match": "*"}, (412, "DRAFT_CHANGED")),
        ({"if-match": '"stale"'}, (412, "DRAFT_CHANGED")),
        ({"if-match": "*"}, (400, "BAD_REQUEST")),
    ],
)
async def test_a_draft_is_replaced_only_on_its_identity(api, condition, expected):
    await api.save_draft({"n": 1})
    assert refusal(await api.save_draft({"n": 2}, condition)) == expected
    assert (await api.draft()).json()["draftContent"] == {"n": 1}


async def test_of_editors_who_read_the_same_draft_one_saves(api):
    condition = {"if-match": (await api.save_draft({})).json()["etag"]}
    replies = await asyncio.gather(*(api.save_draft({"n": n}, condition) for n in range(6)))
    assert sorted(reply.status_code for reply in replies) == [200] + [412] * 5
    assert (await api.draft()).json() in [reply.json() for reply in replies]


@pytest.mark.parametrize(("when", "status"), [("before", 502), ("after", 200)])
async def test_a_failed_save_is_reported_as_what_it_did(api, store, when, status):
    await api.save_draft({"n": 1})
    setattr(store, when, lambda call, _: fail() if call == "write" else nothing())
    assert (await api.save_draft({"n": 2})).status_code == status
    assert (await api.draft()).json()["draftContent"] == {"n": 2 if status == 200 else 1}


@pytest.mark.parametrize(
    "text",
    [
        *("[]", "null", '{"a": NaN}', '{"a": "\\ud800"}', '{"\\ud800": 1}'),
        '{"codeSnippets": [{"id": "a"}]}',
        '{"a": ' + "[" * 300 + "]" * 300 + "}",
        '{"a": "' + "a" * 2**20 + '"}',
    ],
    ids=range(8),
)
async def test_content_that_cannot_be_kept_is_refused(api, store, text):
    store.calls.clear()
    body, condition = '{"draftContent": ' + text + "}", {"if-none-match": "*"}
    reply = await api.call("PUT", "/sites/docs/draft", None, condition, content=body)
    assert (refusal(reply), store.changes()) == ((400, "BAD_CONTENT"), [])


async def test_a_retry_publishes_the_draft_that_the_first_try_found(api, store):
    await api.save_draft(document("Approved"))
    request = {"operation": operation()}
    store.before = lambda _, key: fail() if str(key).endswith("intent.json") else nothing()
    assert (await api.publish_draft(request=request)).status_code == 502
    store.before = nothing
    await api.save_draft(document("Unfinished"))
    assert (await api.publish_draft(request=request)).json()["version"]["action"] == "draft"
    assert "Approved" in (await api.visit()).text
    assert (await api.version(1))["version"]["snapshot"] == document("Approved")


async def test_a_draft_without_a_document_decorates_the_live_files(api):
    await api.publish({"index.html": page("Ours")})
    await api.save_draft({"codeSnippets": [COUNTER]})
    link = (await api.preview_draft()).json()["urls"]["previewUrl"]
    shown = (await api.http.get(link)).content
    assert (b"counted" in shown, (await api.visit()).content) == (True, page("Ours"))
    await api.publish_draft(1)
    assert (await api.visit()).content == shown


@pytest.mark.parametrize(
    ("content", "issue"),
    [
        (document("Hi", slug="/about"), "no_home_page"),
        (DECORATIONS, "no_home_page"),
        (document("Hi", kind="carousel"), "unknown_block_kind"),
    ],
)
async def test_an_error_shows_in_the_preview_and_blocks_publication(api, content, issue):
    await api.save_draft(content)
    previewed, refused = await api.preview_draft(), await api.publish_draft()
    assert (previewed.status_code, refusal(refused)) == (200, (422, "QUALITY_ERRORS"))
    for reply in (previewed, refused):
        assert reply.json()["qualityReport"]["issues"][0]["id"] == issue
    assert await api.versions() == []


async def test_a_draft_replaces_only_the_lists_and_the_document_that_it_has(api):
    await api.save_draft(document("First") | {"codeSnippets": [COUNTER]})
    await api.publish_draft()
    steps = [
        (document("Second"), True),
        ({"styleClasses": []}, True),
        ({"codeSnippets": []}, False),
    ]
    for revision, (draft, counts) in enumerate(steps, 1):
        await api.save_draft(draft)
        await api.publish_draft(revision)
        snapshot = (await api.version(revision + 1))["version"]["snapshot"]
        assert snapshot["document"] == document("Second")["document"]
        assert (b"counted" in (await api.visit()).content) == counts


async def test_a_publisher_can_insist_on_the_draft_that_was_reviewed(api):
    etags = [(await api.save_draft(document(text))).json()["etag"] for text in ("Seen", "Unseen")]
    for etag, status in zip(etags, (412, 201), strict=True):
        body, condition = {"operation": operation()}, {"if-match": etag}
        reply = await api.call("POST", "/sites/docs/draft/publish", body, condition)
        assert reply.status_code // 100 == status // 100


async def test_a_patchs_reply_shows_the_draft_only_to_a_reader(api):
    await api.publish({"index.html": page("Live")}, **DECORATIONS)
    await api.save_draft(document("Unfinished"))
    member, request = await api.member("publish:write"), patch_request((await api.versions())[0])
    assert (await member.patch(request)).json()["site"]["draftContent"] is None
