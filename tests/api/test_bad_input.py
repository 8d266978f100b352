"""Bad input gets the envelope and a message that names the fault, and the live site stays."""

import asyncio
import json
import uuid

import pytest

from tests.support.api import manifest_of, operation, refusal

pytestmark = pytest.mark.anyio

UPLOAD = {"upload": str(uuid.uuid4())}
ABSENT = object()

BEFORE_ANY_WRITE = [
    ({"colour": 1}, 400, "BAD_REQUEST", "colour"),
    ({"\ud800": 1}, 400, "BAD_REQUEST", ""),
    ({"index_content": True}, 400, "BAD_REQUEST", "index_content"),
    ({"title": "t" * 201}, 400, "BAD_REQUEST", "title"),
    ({"title": "😀" * 101}, 400, "BAD_REQUEST", "UTF-16"),
    ({"title": "\ud800"}, 400, "BAD_REQUEST", "title"),
    ({"noindex": "yes"}, 400, "BAD_REQUEST", "noindex"),
    ({"files": ABSENT}, 400, "BAD_REQUEST", "files"),
    ({"vault": "0" * 64}, 400, "BAD_REQUEST", "exactly one"),
    ({"files": ABSENT, "artifact": "0" * 64, "selection": {}}, 400, "BAD_REQUEST", "selection"),
    ({"files": {}}, 400, "BAD_FILES", "files"),
    ({"files": {"a.md": 1}}, 400, "BAD_FILES", "a.md"),
    ({"files": {"a.md": "\ud800"}}, 400, "BAD_FILES", "a.md"),
    *(
        ({"files": {"a.png": {"base64": text}}}, 400, "BAD_FILES", "a.png")
        for text in ("*", "A", "QQ==QQ==", "QUJDé")
    ),
    ({"files": {"a.png": {"upload": "../x"}}}, 400, "BAD_FILES", "a.png"),
    ({"files": {f"{n}.md": "" for n in range(257)}}, 400, "BAD_FILES", "256"),
    ({"files": {f"{n}.png": UPLOAD for n in range(33)}}, 400, "BAD_FILES", "32 uploads"),
    ({"files": {"a.txt": "a" * (4 * 2**20 + 1)}}, 400, "BAD_FILES", "4 MiB"),
    ({"files": {"a.txt": "a" * 4608 * 1024}}, 413, "TOO_LARGE", "4,718,592"),
    *(
        ({"files": {path: ""}}, 400, "BAD_FILES", repr(path)[:80])
        for path in ("", "/a.md", "a//b", "a/", "../a.md", ".a/b.md", "a\\b", "a\nb", "a" * 513)
    ),
    ({"selection": {"repositoryScopes": ["a"]}}, 400, "BAD_SELECTION", "repositoryScopes"),
    ({"selection": {"includes": "a"}}, 400, "BAD_SELECTION", "includes"),
    ({"operation": ABSENT, "colour": 1}, 400, "BAD_REQUEST", "colour"),
    ({"operation": ABSENT}, 428, "OPERATION_REQUIRED", "operation"),
    ({"operation": operation() | {"id": "A" * 36}}, 428, "OPERATION_REQUIRED", "id"),
    *(
        ({"operation": operation(revision)}, 428, "OPERATION_REQUIRED", "expectedRevision")
        for revision in (-1, 2**53 - 1, True, "1", 0.5)
    ),
]
ON_RENDERING = [
    ({"files": {"big.md": "a" * (256 * 1024 + 1)}}, "big.md"),
    ({"files": {"bad.md": "---\npublish: [\n---\n"}}, "bad.md"),
    ({"selection": {"excludes": ["a"]}}, "EMPTY_SELECTION"),
]


def request_with(change):
    body = {"operation": operation(1), "files": {"a.md": "a"}} | change
    return json.dumps({name: value for name, value in body.items() if value is not ABSENT})


async def test_a_malformed_publication_writes_nothing(api, store):
    store.calls.clear()
    for change, status, code, named in BEFORE_ANY_WRITE:
        reply = await api.call("PUT", "/sites/docs", content=request_with(change))
        assert refusal(reply) == (status, code), repr(change)[:200]
        assert named in reply.json()["error"]["message"]
    assert store.changes() == []


async def test_a_vault_that_cannot_be_rendered_leaves_the_live_site(api):
    await api.publish({"index.html": b"live"})
    for change, named in ON_RENDERING:
        reply = await api.call("PUT", "/sites/docs", content=request_with(change))
        assert (refusal(reply)[0], named in reply.text) == (422, True), reply.text
    assert (await api.visit()).content == b"live"


async def test_a_body_that_is_not_one_json_object_is_refused(api):
    twice = b'{"selection":{"excludes":["a"]},"selection":{}}'
    for body in (b"", b"{", b"[]", b"null", b"\xff", b"[" * 100_000, b"9" * 5000, twice):
        assert refusal(await api.call("PUT", "/sites/docs", content=body)) == (400, "BAD_REQUEST")


async def test_a_deletion_takes_an_operation_and_nothing_else(api):
    for body in (b"", b"{", json.dumps({"operation": operation(), "files": {}})):
        reply = await api.call("DELETE", "/sites/docs", content=body)
        assert refusal(reply) == (428, "OPERATION_REQUIRED")


async def test_the_token_is_checked_first_and_the_slug_second(api):
    reply = await api.http.put("/api/v1/sites/Bad", content=b"{")
    assert (*refusal(reply), reply.headers["www-authenticate"]) == (401, "UNAUTHORIZED", "Bearer")
    for slug in ("Bad", "-a", "a%2Fb", "a%0A", "%ff", "a" * 64):
        assert refusal(await api.call("PUT", f"/sites/{slug}", content=b"{")) == (400, "BAD_SLUG")


async def test_a_body_without_a_length_is_capped_too(api):
    async def chunks():
        yield b" " * 20_000

    assert refusal(await api.call("POST", "/uploads", content=chunks())) == (413, "TOO_LARGE")


async def test_a_client_that_leaves_in_mid_body_is_no_error(api, gateway, caplog):
    _, hrefs = await api.grants({"a": b"12345"})
    for path in ("/api/v1/sites/docs", hrefs["a"]):
        _, writer = await asyncio.open_connection("127.0.0.1", gateway.port)
        head = f"PUT {path} HTTP/1.1\r\nhost: a\r\nauthorization: Bearer {api.token}\r\n"
        writer.write(f"{head}content-length: 5\r\n\r\n12".encode())
        await api.get()
        writer.close()
        await api.get()
    assert (await api.http.put(hrefs["a"], content=b"12345")).is_success
    assert caplog.text == ""


async def test_unknown_routes_and_methods_get_the_envelope(api):
    assert refusal(await api.call("GET", "/nothing")) == (404, "NOT_FOUND")
    reply = await api.call("POST", "/sites/docs")
    assert (refusal(reply)[0], reply.headers["allow"]) == (405, "GET, PUT, DELETE")


async def test_a_bad_manifest_is_refused_by_name(api, store):
    (entry,) = manifest_of({"a": b""})["files"]
    store.calls.clear()
    for kind, files, status, named in [
        ("artifact", [], 400, "files"),
        ("artifact", [entry, entry], 400, "'a' is listed twice"),
        ("artifact", [entry | {"path": "x/../b"}], 400, "x/../b"),
        ("artifact", [entry | {"path": "e\u0301"}], 400, "NFC"),
        ("artifact", [entry | {"path": "\ud800"}], 400, ""),
        ("artifact", [entry | {"contentType": "text/html"}], 400, "contentType"),
        ("artifact", [entry | {"size": 64 * 2**20 + 1}], 422, "'a' is over"),
        ("vault", [entry | {"path": ".git/a.md"}], 400, ".git/a.md"),
        ("vault", [entry | {"path": f"{n}.md", "size": 2**20} for n in range(65)], 422, "64 MiB"),
    ]:
        body = json.dumps({"files": files, "byPack": True})
        reply = await api.call("POST", f"/sites/docs/{kind}s", content=body)
        assert (refusal(reply)[0], named in reply.text) == (status, True), reply.text
    assert store.changes() == []
