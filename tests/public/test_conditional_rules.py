"""Rules that look at more than the path, as visitors meet them on a running gateway."""

import gzip

import pytest

from gateway.site.rules import Rules
from tests.support.sites import new_site, publish

pytestmark = pytest.mark.anyio

FILES = {"index.html": b"home", "go.html": b"go", "no.html": b"no", "pkg/a.html": b"manual"}


@pytest.fixture
def site(gateway):
    return new_site(gateway.storage)


@pytest.fixture
def host(site):
    return f"docs--{site.address.key8}.localhost"


@pytest.fixture
def get(gateway, host):
    """Asks twice, since the second answer may be a replay of an earlier one."""

    async def ask(path, **headers):
        headers = {"host": host} | {name.replace("_", "-"): v for name, v in headers.items()}
        first, second = [await gateway.http.get(path, headers=headers) for _ in range(2)]
        assert seen(first) == seen(second)
        return second

    return ask


def seen(reply):
    return reply.status_code, reply.headers.get("location", reply.text)


def varies_by(reply):
    return {name.lower() for name in reply.headers.get_list("vary", split_commas=True)}


async def test_a_query_chooses_the_answer(site, get):
    rules = b"/pkg/* go-get=1 /go.html 200!\n/ post=:id /news/:id 301!\n/old /new?a=1"
    await publish(site, FILES | {"_redirects": rules})
    for _ in range(2):
        assert seen(await get("/pkg/a")) == (200, "manual")
        assert seen(await get("/pkg/a?go-get=1")) == (200, "go")
        assert seen(await get("/?utm=1")) == (200, "home")
        assert seen(await get("/?post=7")) == (301, "/news/7")
        assert seen(await get("/?post=8")) == (301, "/news/8")
    assert seen(await get("/old?a=2")) == (301, "/new?a=1")


async def test_a_language_chooses_the_answer_and_caches_are_told(site, get):
    await publish(site, FILES | {"_redirects": b"/ /de/ 302! Language=de"})
    for language, expected in [("en", (200, "home")), ("de-AT,en;q=0.5", (302, "/de/"))] * 2:
        reply = await get("/", accept_language=language)
        assert seen(reply) == expected
        assert "accept-language" in varies_by(reply)
    unchanged = await get("/", if_none_match=(await get("/")).headers["etag"])
    assert (unchanged.status_code, "accept-language" in varies_by(unchanged)) == (304, True)


async def test_a_rule_with_a_host_applies_there_only(site, host, get):
    redirects = f"https://{host}/go https://www.example/go 301!\nhttps://far.example/* /no 302!"
    headers = f"https://{host}/*\n  X-Robots-Tag: noindex"
    await publish(site, FILES | {"_redirects": redirects.encode(), "_headers": headers.encode()})
    assert seen(await get("/go")) == (301, "https://www.example/go")
    assert (await get("/")).headers["x-robots-tag"] == "noindex"
    shared = await get(f"{site.address.path}go", host="localhost")
    assert (seen(shared), shared.headers.get("x-robots-tag")) == ((200, "go"), None)


@pytest.mark.parametrize("status", [401, 403, 451, 503])
async def test_an_error_status_comes_with_its_page(site, get, status):
    await publish(site, FILES | {"_redirects": b"/pkg/* /no.html %d!" % status})
    assert seen(await get("/pkg/a")) == (status, "no")


async def test_a_rule_without_a_target_keeps_its_files_from_later_rules(site, get):
    await publish(site, FILES | {"_redirects": b"/pkg/* 200!\n/* https://far.example/:splat 302!"})
    assert seen(await get("/pkg/a")) == (200, "manual")
    assert seen(await get("/go")) == (302, "https://far.example/go")


async def test_netlify_toml_is_applied_and_not_served(site, get):
    config = (
        b"redirects = [{from = '/a', to = '/go'}]\nheaders = [{for = '/*', values = {A = '1'}}]"
    )
    await publish(site, FILES | {"netlify.toml": config})
    assert seen(await get("/a")) == (301, "/go")
    assert (await get("/")).headers["a"] == "1"
    assert (await get("/netlify.toml")).status_code == 404


async def test_a_site_may_declare_the_encoding_of_its_own_file(site, get):
    text = b"".join(b"%d " % number for number in range(2000))
    headers = b"/data/*\n  Content-Encoding: gzip"
    await publish(site, FILES | {"data/a.json": gzip.compress(text), "_headers": headers})
    reply = await get("/data/a.json", accept_encoding="br, gzip")
    assert (reply.headers["content-encoding"], reply.content) == ("gzip", text)
    assert "content-encoding" not in (await get("/data/absent.json")).headers


async def test_vary_is_added_to_and_a_workers_scope_stays_at_its_own_origin(site, get):
    headers = b"/*\n  Vary: Origin\n  Service-Worker-Allowed: /"
    await publish(site, FILES | {"sw.js": b"// A worker.\n" * 99, "_headers": headers})
    own = await get("/sw.js")
    assert varies_by(own) >= {"origin", "accept-encoding"}
    assert own.headers["service-worker-allowed"] == "/"
    shared = await get(f"{site.address.path}sw.js", host="localhost")
    assert (shared.status_code, shared.headers.get("service-worker-allowed")) == (200, None)


async def test_two_sites_with_10000_redirects_each_both_stay_cached(gateway, monkeypatch):
    sites = [new_site(gateway.storage) for _ in range(2)]
    for name, site in enumerate(sites):
        lines = (f"/docs/old/page-{n}/ /docs/{name}/page-{n}/\n" for n in range(10_000))
        await publish(site, FILES | {"_redirects": "".join(lines).encode()})
    compiled, compile_rules = [], Rules.__init__
    monkeypatch.setattr(Rules, "__init__", lambda *given: compiled.append(compile_rules(*given)))
    for site in sites * 3:
        assert (await gateway.http.get(f"{site.address.path}docs/old/page-7")).status_code == 301
    assert len(compiled) == 2
