import json
import random

import pytest

from signer import ABSENT
from tests.support.gateways import exchange
from tests.support.sites import delete, new_site, publish, published

pytestmark = pytest.mark.anyio

TEXT = b"<p>The same words, again and again.</p>\n"
LARGE_TEXT = b"".join(b"%d %s" % (number, TEXT) for number in range(70_000))


async def test_lookup(gateway):
    names = ["index.html", "a/index.html", "a.html", "b.html", "v1.2/index.html", "é +.txt"]
    root = await published(gateway.storage, {name: name.encode() for name in names})

    async def visit(path):
        reply = await gateway.http.get(root[:-1] + path)
        return reply.headers["location"] if reply.status_code == 308 else reply.text

    assert await visit("/") == "index.html"
    assert await visit("?x=%2F") == f"{root}?x=%2F"
    assert await visit("/a") == f"{root}a/"
    assert await visit("/v1.2?q") == f"{root}v1.2/?q"
    assert await visit("/b") == "b.html"
    assert await visit("/e%CC%81%20+.txt") == "é +.txt"


@pytest.mark.parametrize("path", ["../docs/a", "x/../a", "%2e%2e/a", "%ff", "%00", "a" * 3000])
async def test_a_path_that_is_not_canonical_is_a_miss(gateway, path):
    root = await published(gateway.storage, {"a": b"found"})
    request = f"GET {root}{path} HTTP/1.1\r\nhost: x\r\nconnection: close\r\n\r\n"
    assert (await exchange(gateway.port, request.encode())).startswith(b"HTTP/1.1 404")


async def test_a_miss_suits_its_reader(gateway):
    root = await published(gateway.storage, {"a": b""})
    assert (await gateway.http.get(root)).json() == {"error": "not_found"}
    page = await gateway.http.get(root, headers={"accept": "text/html,*/*"})
    assert (page.status_code, page.headers["vary"]) == (404, "Accept")
    assert "<h1>Not found" in page.text


async def test_the_sites_404_page_ignores_conditions_and_ranges(gateway):
    root = await published(gateway.storage, {"404.html": b"lost"})
    reply = await gateway.http.get(root, headers={"if-none-match": "*", "range": "bytes=0-1"})
    assert (reply.status_code, reply.content) == (404, b"lost")


async def test_a_pointer_serves_only_until_there_is_a_head(gateway):
    site = new_site(gateway.storage)
    key8, path = site.address.key8, site.address.path
    await gateway.storage.put(f"s/{key8}/{'0' * 64}/index.html", b"legacy")
    await gateway.storage.put(site.address.pointer_key, json.dumps({"digest": "0" * 64}).encode())
    assert (await gateway.http.get(path)).content == b"legacy"
    await delete(site)
    assert (await gateway.http.get(path)).status_code == 404


async def test_a_broken_head_or_pointer_is_never_a_404(gateway):
    address = new_site(gateway.storage).address
    await gateway.storage.put(address.pointer_key, b"{}")
    assert (await gateway.http.get(address.path)).json() == {"error": "invalid_site_metadata"}
    await gateway.storage.put(address.head_key, b"{}", condition=ABSENT)
    reply = await gateway.http.get(address.path)
    assert (reply.status_code, reply.json()["error"]) == (502, "invalid_site_head")
    assert reply.headers["cache-control"] == "no-store"


@pytest.mark.parametrize("body", [TEXT * 50, LARGE_TEXT], ids=["cached", "streamed"])
async def test_each_encoding_has_the_same_text_and_its_own_validator(gateway, body):
    url, etags = await published(gateway.storage, {"index.html": body}), set()
    for encoding in ("identity", "gzip", "br"):
        headers = {"accept-encoding": encoding}
        reply = await gateway.http.get(url, headers=headers)
        assert reply.content == body
        assert reply.headers.get("content-encoding", "identity") == encoding
        head = await gateway.http.head(url, headers=headers)
        assert dict(head.headers, date="") == dict(reply.headers, date="")
        etags.add(etag := reply.headers["etag"])
        again = await gateway.http.get(url, headers=headers | {"if-none-match": etag})
        assert (again.status_code, again.headers["vary"]) == (304, "Accept-Encoding")
    assert len(etags) == 3


async def test_what_compression_would_not_help_is_sent_as_it_is(gateway):
    files = {"a.gz": TEXT * 50, "noise.txt": random.Random(0).randbytes(999), "tiny.txt": b"a"}
    root = await published(gateway.storage, files)
    for name, body in files.items():
        reply = await gateway.http.get(root + name, headers={"accept-encoding": "gzip"})
        assert (reply.content, reply.headers.get("content-encoding")) == (body, None)


@pytest.mark.parametrize("body", [TEXT * 50, LARGE_TEXT], ids=["cached", "streamed"])
async def test_a_range_is_over_the_unencoded_bytes(gateway, body):
    url = await published(gateway.storage, {"index.html": body})
    etag = (await gateway.http.head(url)).headers["etag"]

    async def ask(**more):
        headers = {name.replace("_", "-"): value for name, value in more.items()}
        headers = {"range": "bytes=7-", "accept-encoding": "br"} | headers
        reply = await gateway.http.get(url, headers=headers)
        return reply.status_code, reply.content

    assert await ask() == await ask(if_range=etag) == await ask(if_match=etag) == (206, body[7:])
    assert await ask(if_range=f"W/{etag}") == await ask(range="bytes=0-1,5-6") == (200, body)
    assert await ask(range=f"bytes={len(body)}-") == (416, b"")
    assert (await ask(if_match='"older"'))[0] == 412


async def test_an_unchanged_file_keeps_its_validator_across_revisions(gateway):
    site = new_site(gateway.storage)
    await publish(site, {"index.html": b"same"})
    etag = (await gateway.http.get(site.address.path)).headers["etag"]
    await publish(site, {"index.html": b"same", "new": b""})
    reply = await gateway.http.get(site.address.path, headers={"if-none-match": etag})
    assert reply.status_code == 304


async def test_svg_cannot_run_scripts(gateway):
    root = await published(gateway.storage, {"a.svg": b"<svg/>"})
    reply = await gateway.http.get(root + "a.svg")
    assert reply.headers["content-security-policy"].startswith("script-src 'none'; sandbox ")


async def test_only_reads_are_allowed(gateway):
    reply = await gateway.http.post("/p/abcd1234/docs/")
    assert (reply.status_code, reply.headers["allow"]) == (405, "GET, HEAD")
