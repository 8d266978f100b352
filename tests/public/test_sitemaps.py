"""A rendered site's sitemap names the address at which it is asked for."""

from urllib.parse import urlsplit

import pytest

from tests.support.gateways import running_gateway

pytestmark = pytest.mark.anyio


async def test_a_sitemap_follows_the_public_url_and_is_a_file_like_any_other(
    api, store, clock, tmp_path, monkeypatch
):
    await api.publish({f"{number}.md": b"" for number in range(9)}, kind="vault")
    monkeypatch.setattr("gateway.public.bodies.MAX_BODY_BYTES", 300)  # It is too large to cache.
    options = {"public_url": "https://sites.example/in", "site_domain": "sites.example"}
    async with running_gateway(tmp_path / "second", store, clock, **options) as gateway:
        shared, own = f"/p/{api.key8}/docs/", f"https://docs--{api.key8}.sites.example/"
        here = await gateway.http.get(f"{shared}sitemap.xml")
        assert here.text.count(f"<loc>https://sites.example/in{shared}") == 10

        async def get(**headers):
            host = {"host": urlsplit(own).netloc}
            return await gateway.http.get("/sitemap.xml", headers=host | headers)

        there = await get()
        assert there.text.count(f"<loc>{own}") == 10
        assert (await get(**{"accept-encoding": "gzip"})).content == there.content
        assert (await get(range="bytes=200-")).content == there.content[200:]
        for reply, status in ((there, 304), (here, 200)):
            assert (await get(**{"if-none-match": reply.headers["etag"]})).status_code == status


async def test_a_host_stays_text_and_a_prebuilt_site_keeps_its_bytes(api, gateway):
    url = f"{gateway.url}/p/{api.key8}/docs/sitemap.xml"
    await api.publish({"a.md": b""}, kind="vault")
    assert "<loc>http://a&amp;b/p/" in (await gateway.http.get(url, headers={"host": "a&b"})).text
    sitemap = f"<loc>https://old.example/p/{api.key8}/docs/</loc>"
    await api.publish({"index.html": b"", "sitemap.xml": sitemap.encode()}, 1)
    assert (await gateway.http.get(url)).text == sitemap
