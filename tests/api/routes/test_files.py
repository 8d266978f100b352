"""Listing, comparing and reading the files of versions and previews."""

import base64
import random

import pytest

from gateway.site.index import decode_page
from tests.support.api import refusal, site_of
from tests.support.content import DECORATIONS, page
from tests.support.sites import publish, publish_flat

pytestmark = pytest.mark.anyio


async def listed(api, route, member, **query):
    found, query = [], {"after": ""} | query
    while query["after"] is not None:
        reply = (await api.call("GET", f"/sites/docs/{route}", params=query)).json()
        found, query["after"] = found + reply[member], reply["nextAfter"]
    return found


async def read(api, pieces, **query):
    return await api.call("POST", "/sites/docs/files/read", {"pieces": pieces}, params=query)


def bodies_in(reply):
    return [
        piece["text"].encode() if "text" in piece else base64.b64decode(piece["base64"])
        for piece in reply.json()["pieces"]
    ]


@pytest.mark.parametrize(("seed", "publish_old"), [(1, publish), (2, publish), (3, publish_flat)])
async def test_pages_of_files_and_changes_agree_with_the_folders(gateway, api, seed, publish_old):
    dice, count = random.Random(seed), 1500 if publish_old is publish else 40
    old = {f"{dice.choice('aAßéZ')}/{dice.randrange(count)}": b"old" for _ in range(count)}
    new = {path: b"new" if dice.random() < 5 / count else b"old" for path in old}
    new = dict(dice.sample(sorted(new.items()), len(new) - 3)) | {
        "A/x": b"",
        "a/X": b"",
        "zz": b"z",
    }
    await publish_old(site_of(gateway, api), old)
    await publish(site_of(gateway, api), new)
    files = await listed(api, "files", "files", version=1, limit=count // 3)
    assert sorted(file["path"] for file in files) == sorted(old)
    changes = await listed(api, "diff", "changes", old=1, limit=4)
    assert sorted((each["path"], each["change"]) for each in changes) == [
        (path, "added" if path not in old else "removed" if path not in new else "changed")
        for path in sorted(old | new)
        if old.get(path) != new.get(path)
    ]


async def test_a_comparison_reads_only_the_pages_that_differ(gateway, api, monkeypatch):
    files = {f"{number}.txt": b"same" for number in range(2000)}
    await publish(site_of(gateway, api), files)
    await publish(site_of(gateway, api), files | {"7.txt": b"other"})
    decoded = []
    monkeypatch.setattr(
        "gateway.versions.packs.decode_page", lambda body: decoded.append(body) or decode_page(body)
    )
    assert [each["path"] for each in await listed(api, "diff", "changes", old=1)] == ["7.txt"]
    assert len(decoded) == 2


@pytest.mark.parametrize("publish_it", [publish, publish_flat])
async def test_any_piece_of_a_file_can_be_read(gateway, api, publish_it):
    dice = random.Random(0)
    files = {"big": dice.randbytes(700_000), "nil": b"", "text": "\ufeffé\r\n".encode() * 9}
    await publish_it(site_of(gateway, api), files)
    spans = [(path, 0, 800_000) for path in files] + [("text", 1, 3), ("text", 999, 1)]
    spans += [("big", dice.randrange(700_000), dice.randrange(1, 300_000)) for _ in range(5)]
    reply = await read(api, [dict(zip(("path", "start", "length"), s, strict=True)) for s in spans])
    assert bodies_in(reply) == [files[path][start : start + size] for path, start, size in spans]
    assert refusal(await read(api, [{"path": "absent"}])) == (404, "NOT_FOUND")
    assert (await read(api, [{"path": "../x"}])).is_client_error
    assert refusal(await read(api, [{"path": "big", "length": 2**22}] * 2)) == (400, "BAD_REQUEST")


async def test_each_stage_has_its_own_files(api):
    await api.publish({"index.html": page("One"), "old.js": b"old"}, **DECORATIONS)
    await api.publish({"index.html": page("Two")}, 1, keepAssets=["*.js"])
    for stage, count, is_plain in (("build", 1, True), ("source", 2, True), ("served", 2, False)):
        assert len(await listed(api, "files", "files", stage=stage)) == count
        bodies = bodies_in(await read(api, [{"path": "index.html"}], stage=stage))
        assert (bodies == [page("Two")]) is is_plain


async def test_what_is_absent_or_has_expired_is_refused(api):
    async def refusal_of(**query):
        return refusal(await api.call("GET", "/sites/docs/files", params=query))

    assert await refusal_of() == (404, "NOT_FOUND")
    for revision in range(2):
        await api.publish({"index.html": b"%d" % revision}, revision)
    await api.call("POST", "/sites/docs/purge", {"versions": ["1"]})
    assert await refusal_of(version=1) == (410, "VERSION_EXPIRED")
    assert await refusal_of(version=3) == await refusal_of(version="pr-1") == (404, "NOT_FOUND")
