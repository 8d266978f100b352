"""Purging whatever contains some bytes."""

import base64
import html
import json
import logging
from collections import Counter
from urllib.parse import quote

import pytest

from gateway.maintenance.check import Verdict
from gateway.site.artifact import PACK_BYTES
from gateway.site.index import BLOCK_BYTES
from gateway.site.keys import PACK, artifact_prefix
from gateway.storage import open_store
from tests.support.api import refusal, site_of
from tests.support.content import COUNTER, page
from tests.support.maintenance import gc, keys_under, set_layout, verdicts
from tests.support.processes import Terminal
from tests.support.retention import files_of, keep, noise, objects_in
from tests.support.sites import publish_flat, write_flat
from tests.support.stores import files_with

pytestmark = pytest.mark.anyio

SECRET = noise("secret", 40)
CLEAN = {"index.html": page("Home")} | files_of("a")


@pytest.fixture
async def real_store(tmp_path):
    async with open_store(None, tmp_path / "data" / "store") as store:
        yield store


async def purge(api, needle=SECRET, **members):
    request = {"containing": {"base64": base64.b64encode(needle).decode()}} | members
    return await api.call("POST", "/sites/docs/purge", request)


def found_in(reply):
    return {each["name"]: each["paths"] for each in reply.json()["report"]["found"]}


async def test_it_is_found_wherever_it_is_and_then_is_nowhere(
    gateway, api, store, tmp_path, caplog
):
    caplog.set_level(logging.DEBUG)
    site = site_of(gateway, api)
    await publish_flat(site, CLEAN | {"flat.js": b"key=" + SECRET})
    await api.publish(CLEAN | {"blocks.bin": bytes(BLOCK_BYTES - 20) + SECRET + b"."}, 1)
    await api.publish(CLEAN | {"packs.bin": bytes(PACK_BYTES - 1) + SECRET}, 2)
    await api.publish(CLEAN | files_of("innocent") | {"half": SECRET[:-1]}, 3)
    await api.publish(CLEAN, 4, codeSnippets=[COUNTER | {"code": f"<i>{SECRET.decode()}</i>"}])
    await api.publish(CLEAN | {f"{SECRET.decode()}.txt": b"in its name"}, 5, codeSnippets=[])
    await api.publish(CLEAN, 6)
    await api.preview("leaky", CLEAN | {"copy.js": b"key=" + SECRET})
    await api.preview("clean", CLEAN | files_of("b"))

    before = await objects_in(store)
    store.calls.clear()
    rehearsed = await purge(api, dryRun=True)
    assert await objects_in(store) == before
    reply = await purge(api)
    assert found_in(rehearsed) == found_in(reply) == {
        "version 1": ["flat.js"],
        "version 2": ["blocks.bin"],
        "version 3": ["packs.bin"],
        "version 5": ["index.html", "snippets, styles or a document"],
        "version 6": [f"{SECRET.decode()}.txt"],
        "preview leaky": ["copy.js"],
    }  # fmt: skip
    assert reply.json()["report"]["problems"] == []
    assert [key for key, body in (await objects_in(store)).items() if SECRET in body] == []
    assert files_with(tmp_path, SECRET) == files_with(tmp_path, base64.b64encode(SECRET)) == []
    assert SECRET.decode() not in caplog.text
    assert (list(await api.previews()), await verdicts(store)) == (["clean"], [Verdict.WHOLE])
    assert (await api.restore(4, 7)).is_success
    assert found_in(await purge(api)) == {}


async def test_what_many_versions_share_is_read_once(api, store):
    files = {f"{number}.txt": noise(number, 20_000) for number in range(100)}
    for revision in range(6):
        await api.publish(files | files_of(f"v{revision}"), revision)
    largest = max(await keys_under(store, PACK.prefix()), key=lambda key: int(key.split("-")[1]))
    store.calls.clear()
    assert found_in(await purge(api, dryRun=True)) == {}
    assert Counter(store.reads("pack/"))[largest] == 1


async def test_nothing_is_erased_while_the_live_version_has_it(api, store):
    for revision in range(2):
        await api.publish(CLEAN | {"app.js": SECRET + b"%d" % revision}, revision)
    store.calls.clear()
    reply = await purge(api)
    assert (refusal(reply), "app.js" in reply.text) == ((409, "VERSION_LIVE"), True)
    assert [key for _, key in store.changes() if not key.startswith("q/")] == []


@pytest.mark.parametrize("needle", [b"", b"7 bytes"])
async def test_a_short_needle_is_refused(api, needle):
    await api.publish(CLEAN)
    assert refusal(await purge(api, needle))[0] == 400


@pytest.mark.parametrize(
    "saved", [b"%s", b"%s\n", b"%s\r\n", b"\xef\xbb\xbf%s\r\n"], ids=["bare", "LF", "CRLF", "BOM"]
)
async def test_the_command_names_what_it_cannot_erase(gateway, api, tmp_path, saved):
    await api.publish(CLEAN | {"app.js": b"(" + SECRET + b")"}, label=SECRET.decode())
    await api.publish(CLEAN, 1)
    (tmp_path / "needle").write_bytes(saved % SECRET)
    terminal = Terminal(tmp_path, gateway.url, api.token)
    run = await terminal.run("purge", "docs", "--containing", "needle", "--yes")
    assert (run.returncode, run.stderr.splitlines()[:2]) == (
        1,
        [
            "version 1 has them, in app.js",
            "the label of version 1 has those bytes, and is never erased",
        ],
    )
    assert SECRET.decode() not in run.stdout + run.stderr
    assert refusal(await api.restore(1, 2))[0] == 410


async def test_a_purge_says_what_it_could_not_compare(gateway, api, store):
    for revision, more in enumerate([{"key.txt": SECRET}, {"key.txt": SECRET, "b": b"b"}, {}]):
        await api.publish(CLEAN | more, revision)
    await keep(site_of(gateway, api), last=2)
    await gc(store)
    for _ in range(2):
        reply = await api.call("POST", "/sites/docs/purge", {"versions": ["1"]})
        assert reply.json()["report"]["notCompared"] == ["version 1"]
    assert found_in(await purge(api)) == {"version 2": ["key.txt"]}


@pytest.mark.parametrize("layout", ["packed", "worker"])
async def test_a_purge_leaves_another_sites_unfinished_upload(gateway, api, store, layout):
    await set_layout(store, layout)
    await publish_flat(site_of(gateway, api), CLEAN | {"key.txt": SECRET})
    await api.publish(CLEAN, 1)
    upload = await write_flat(site_of(gateway, api, "other"), files_of("on its way"))
    assert (await api.call("POST", "/sites/docs/purge", {"versions": ["1"]})).is_success
    assert await keys_under(store, artifact_prefix(api.key8, upload.digest))
    assert not any(SECRET in body for body in (await objects_in(store)).values())


@pytest.mark.parametrize(
    ("secret", "note"),
    [
        ("p&ss<w0rd>\"x'9", "The key is `%s`."),
        ("key = 4eC39HqLyjW", "# Keys\n\nFirst.\n\n```python\n%s\n```"),
        ("ab*cdefgh*ij__kl__mn", "%s"),
        ("https://u:pä55&word@db.example/x?k=1&t=9", "[The database](%s)"),
        ("first line\r\nsecond line", "- %s"),
    ],
)
async def test_it_is_found_in_a_note_as_that_was_rendered(api, secret, note):
    await api.publish({"index.md": (note % secret).encode()}, kind="vault")
    assert refusal(await purge(api, secret.encode())) == (409, "VERSION_LIVE")


async def test_it_is_found_however_a_build_escaped_it(api):
    secret = "k&y/0123+ä😀\\new"
    forms = {
        "a.html": html.escape(secret).replace("ä", "&auml;").encode(),
        "b.json": json.dumps(secret).replace("/", "\\/").encode(),
        "c.js": quote(secret, safe="").encode(),
        "d.html": f"<i>{secret[:6]}</i><b class=x>{secret[6:]}</b>".encode(),
        "e.js": bytes(BLOCK_BYTES - 30) + quote(secret, safe="").encode(),
    }
    await api.publish(CLEAN | forms | {"near.html": secret.replace("+", "-").encode()})
    await api.publish(CLEAN, 1)
    assert found_in(await purge(api, secret.encode())) == {"version 1": [*forms]}
    assert found_in(await purge(api, b"********")) == {}
