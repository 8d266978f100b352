"""`_redirects` and `_headers`, as visitors meet them at either of a site's addresses."""

import pytest

from gateway.errors import PublishError
from gateway.public.headers import SVG_POLICY
from tests.support.sites import new_site, publish, publish_flat
from tests.support.stores import fail, nothing, put

pytestmark = pytest.mark.anyio

FILES = {
    "index.html": b"shell",
    "real.html": b"real",
    "guide/index.html": b"guide",
    "gone.html": b"gone",
    "404.html": b"lost",
    "assets/a.js": b"script",
    "a.svg": b"<svg/>",
}


class Visitor:
    def __init__(self, gateway, own_origin):
        self.site = new_site(gateway.storage)
        self.own_origin = own_origin
        self.root = "/" if own_origin else self.site.address.path
        self._http = gateway.http
        self._host = {"host": f"docs--{self.site.address.key8}.localhost"} if own_origin else {}

    async def publish(self, redirects="", headers="", flat=False):
        rules = {"_redirects": redirects.encode(), "_headers": headers.encode()}
        return await (publish_flat if flat else publish)(self.site, FILES | rules)

    async def get(self, path, **headers):
        return await self._http.get(self.root + path, headers=self._host | headers)

    async def sees(self, path):
        reply = await self.get(path)
        return reply.status_code, reply.headers.get("location", reply.text)


@pytest.fixture(params=[False, True], ids=["under /p/", "own origin"])
def visitor(gateway, request):
    return Visitor(gateway, request.param)


async def test_each_kind_of_rule(visitor):
    await visitor.publish(
        "/old/* /guide/:splat\n/real /x\n/gone.html /real 302!\n/manual /guide 200\n"
        "/retired /gone.html 410\n/broken /absent 200\n/peek /_headers 200"
    )
    assert await visitor.sees("old/a?b=1") == (301, f"{visitor.root}guide/a?b=1")
    assert await visitor.sees("real") == (200, "real")
    assert await visitor.sees("gone.html") == (302, f"{visitor.root}real")
    assert await visitor.sees("manual") == (200, "guide")
    assert await visitor.sees("retired") == (410, "gone")
    for path in ("broken", "peek", "_redirects", "_headers"):
        assert await visitor.sees(path) == (404, "lost")
    assert (await visitor.get("old/")).headers["cache-control"] == "public, max-age=60"


async def test_a_catch_all_answers_routes_and_not_missing_assets(visitor):
    await visitor.publish("/img/* /a.svg 200\n/* /index.html 200")
    for route in ("users/7", "users/j.doe", "report.html"):
        assert await visitor.sees(route) == (200, "shell")
    for asset in ("assets/old.js", "a.css", "a.PNG", "a.woff2"):
        assert await visitor.sees(asset) == (404, "lost")
    assert await visitor.sees("assets/a.js") == (200, "script")
    assert await visitor.sees("img/absent.png") == (200, "<svg/>")


async def test_only_a_sites_own_assets_may_live_longer(visitor):
    headers = "/*\n Cache-Control: max-age=999\n CDN-Cache-Control: max-age=999\n"
    await visitor.publish("/app /index.html 200\n/old /real\n/b.js /assets/a.js 200", headers)
    assert (await visitor.get("assets/a.js")).headers["cache-control"] == "max-age=999"
    for path in ("", "app", "old", "guide", "b.js", "assets/absent.js"):
        reply = await visitor.get(path)
        assert reply.headers["cache-control"] == "public, max-age=60"
        assert "cdn-cache-control" not in reply.headers


@pytest.mark.parametrize(
    ("value", "sent"),
    [
        ("no-store, no-cache, post-check=0", "no-store, no-cache, post-check=0"),
        ("public, max-age=0, must-revalidate", "public, max-age=0, must-revalidate"),
        ("private", "private, max-age=60"),
        ("Private, max-age=999, immutable", "private, max-age=60"),
        ("max-age=61", "public, max-age=60"),
        ("max-age=1, s-maxage=61, stale-while-revalidate=999", "max-age=1"),
    ],
)
async def test_a_page_may_live_shorter(visitor, value, sent):
    await visitor.publish(headers=f"/*\n Cache-Control: {value}")
    assert (await visitor.get("")).headers["cache-control"] == sent


async def test_the_shared_origin_is_not_a_sites_to_change(visitor):
    await visitor.publish(
        headers="/*\n Strict-Transport-Security: max-age=9\n ! Content-Security-Policy\n"
        "/assets/a.js\n Content-Type: image/svg+xml\n Content-Security-Policy: script-src *"
    )
    for path in ("a.svg", "assets/a.js"):
        headers = (await visitor.get(path)).headers
        assert ("strict-transport-security" in headers) == visitor.own_origin
        policies = headers.get_list("content-security-policy")
        assert (SVG_POLICY[1].decode() in policies) != visitor.own_origin


async def test_a_removed_header_does_not_live_on_through_revalidation(visitor):
    await visitor.publish(headers="/*\n Content-Security-Policy: default-src 'none'")
    known = {"if-none-match": (await visitor.get("")).headers["etag"]}
    assert (await visitor.get("", **known)).status_code == 304
    await visitor.publish()
    reply = await visitor.get("", **known)
    assert (reply.status_code, reply.headers.get("content-security-policy")) == (200, None)


async def test_rules_are_read_once_and_a_failed_read_is_not_no_rules(visitor, store):
    await visitor.publish("/real /guide/ 302!")
    store.before = lambda _, key: fail() if key.startswith("pack/") else nothing()
    assert (await visitor.get("real")).status_code == 502
    store.before = nothing
    assert [(await visitor.get(path)).status_code for path in ("real", "", "a")] == [302, 200, 404]
    store.calls.clear()
    assert ((await visitor.get("real?again")).status_code, store.reads("pack/")) == (302, [])


async def test_another_servers_broken_rule_file_is_logged_and_the_site_is_served(
    visitor, real_store, caplog
):
    site = (await visitor.publish(flat=True)).head.site
    await put(real_store, f"s/{site.key8}/{site.digest}/_redirects", b"junk\n/old /real")
    assert await visitor.sees("") == (200, "shell")
    assert await visitor.sees("old") == (301, f"{visitor.root}real")
    assert caplog.text.count("_redirects, line 1") == 1


async def test_a_bad_line_stops_the_publication_and_the_live_site_stays(visitor):
    await visitor.publish("/old /real")
    with pytest.raises(PublishError, match="_headers, line 2: a site cannot change Set-Cookie"):
        await visitor.publish(headers="/*\n  Set-Cookie: a=1")
    assert await visitor.sees("old") == (301, f"{visitor.root}real")


@pytest.mark.parametrize(
    "addresses", [("real", "real.html"), ("guide/", "guide/index", "guide/index.html")]
)
async def test_a_page_that_is_hidden_at_one_address_is_hidden_at_all(visitor, addresses):
    for named in addresses:
        await visitor.publish(f"/{named} /gone.html 410!")
        assert {await visitor.sees(path) for path in addresses} == {(410, "gone")}
