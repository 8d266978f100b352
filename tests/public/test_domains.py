"""Stored domains, and the route that tells Caddy which names deserve a certificate."""

import asyncio
import ssl

import httpx
import pytest

from gateway.errors import PublishError
from gateway.public.heads import LIFETIME_SECONDS, RECHECK_SECONDS
from gateway.publishing.actions.domains import add_domain, read_domains, remove_domain
from gateway.publishing.signed import SignedRecords
from gateway.site.keys import DOMAINS
from tests.support.api import Publisher, site_of
from tests.support.gateways import eventually, running_gateway
from tests.support.interleaving import MemoryStore
from tests.support.maintenance import copy_store
from tests.support.minio import free_port
from tests.support.reverse_proxies import CADDIES, caddy, caddy_authority
from tests.support.sites import delete, new_site, own_host, publish, visit
from tests.support.stores import WatchedStore, fail, get, put, round_trips

pytestmark = pytest.mark.anyio

HOST = "www.example.test"
HOME = f"http://{HOST}/"
FILES = {"index.html": b"home", "api/v1/health": b"a file", "healthz": b"another file"}


@pytest.fixture
async def site(gateway, api):
    await publish(site := site_of(gateway, api), FILES)
    return site


@pytest.fixture
def domains(gateway):
    return SignedRecords(gateway.storage)


async def test_a_domain_is_served_at_once_and_every_path_is_the_sites(gateway, api, site, domains):
    assert (await visit(gateway, HOME)).status_code == 404
    await add_domain(domains, HOST, "/".join(site.address))
    for path, body in FILES.items():
        assert (await visit(gateway, f"http://{HOST.upper()}.:81/{path}")).content == body
    assert (await visit(gateway, HOME + site.address.path[1:])).status_code == 404
    addresses = (await api.call("GET", "/sites/docs/addresses")).json()
    assert addresses["ownUrl"] == f"http://{HOST}:{gateway.port}/"
    await remove_domain(domains, HOST)
    assert (await visit(gateway, HOME + "api/v1/health")).json()["ok"]


async def test_another_gateway_follows_and_made_up_hosts_cost_nothing(
    tmp_path, real_store, clock, site, domains
):
    store = WatchedStore(real_store)
    async with running_gateway(tmp_path / "second", store, clock) as second:
        for number in range(50):
            assert (await visit(second, f"http://{number}.example.test/")).status_code == 404
        assert store.calls == [("read", DOMAINS)]

        async def is_served():
            return (await visit(second, HOME)).content == b"home"

        await add_domain(domains, HOST, "/".join(site.address))
        clock.now += RECHECK_SECONDS
        await eventually(is_served)
        assert [await is_served() for _ in range(3)] == [True] * 3
        await remove_domain(domains, HOST)
        clock.now += LIFETIME_SECONDS
        assert not await is_served()


async def test_a_cached_page_at_a_domain_takes_one_round_trip_after_a_quiet_minute(
    gateway, store, clock, site, domains
):
    await add_domain(domains, HOST, "/".join(site.address))
    await visit(gateway, HOME)
    clock.now += LIFETIME_SECONDS
    reply, trips = await round_trips(store, visit(gateway, HOME))
    assert (reply.content, trips) == (b"home", 1)


async def test_no_replay_outlasts_its_domain(gateway, site, domains):
    await add_domain(domains, HOST, "/".join(site.address))
    assert [(await visit(gateway, HOME)).content for _ in range(3)] == [b"home"] * 3
    await remove_domain(domains, HOST)
    await visit(gateway, "http://other.example.test/")
    assert (await visit(gateway, HOME)).status_code == 404


async def test_an_unreadable_table_is_no_miss_and_spares_the_other_hosts(
    gateway, store, real_store, site
):
    await put(real_store, DOMAINS, b"{")
    assert (await visit(gateway, HOME)).status_code == 502
    assert (await visit(gateway, f"http://{own_host(site.address)}/")).content == b"home"
    assert (await gateway.http.get(site.address.path)).content == b"home"
    store.before = fail
    assert (await visit(gateway, HOME)).status_code == 502
    assert (await gateway.http.get("/tls/ask", params={"domain": HOST})).status_code == 502
    assert (await visit(gateway, "http://gateway-1.internal/healthz")).status_code == 200


async def test_racing_changes_all_apply_and_are_copied(tmp_path, store, site, domains):
    hosts = [f"{number}.example.test" for number in range(6)]
    await asyncio.gather(*(add_domain(domains, host, "/".join(site.address)) for host in hosts * 2))
    assert await read_domains(domains) == dict.fromkeys(hosts, site.address)
    target = MemoryStore(tmp_path)
    for host in hosts[:2]:
        await remove_domain(domains, host)
        await copy_store(store, target)
        assert await get(target, DOMAINS) == await get(store, DOMAINS)


async def test_a_taken_host_and_a_deleted_site_are_refused(gateway, site, domains):
    await publish(other := new_site(gateway.storage), FILES)
    await add_domain(domains, HOST, "/".join(site.address))
    with pytest.raises(PublishError, match=f"belongs to {site.address.key8}/docs"):
        await add_domain(domains, HOST, "/".join(other.address))
    await delete(other)
    with pytest.raises(PublishError, match="No site is live"):
        await add_domain(domains, "other.example.test", "/".join(other.address))
    assert await read_domains(domains) == {HOST: site.address}


async def test_ask_approves_only_names_that_serve_something(tmp_path, store, clock, site, domains):
    options = {"site_domain": "sites.test", "custom_host": "fixed.test=" + "/".join(site.address)}
    async with running_gateway(
        tmp_path / "b", store, clock, on_demand_tls=True, **options
    ) as gateway:
        api = await Publisher.new(gateway)
        await api.publish(FILES)
        await add_domain(domains, HOST, "/".join(site.address))
        named = (await api.preview("pr-1", FILES)).json()["preview"]["ownUrl"]
        linked = (await api.version(1))["urls"]["ownPreviewUrl"]
        ending = [httpx.URL(named).host, httpx.URL(linked).host, f"docs--{api.key8}.sites.test"]

        async def approved(names):
            replies = [await gateway.http.get("/tls/ask", params={"domain": n}) for n in names]
            assert {reply.status_code for reply in replies} <= {200, 404}
            return [name for name, reply in zip(names, replies, strict=True) if reply.is_success]

        known = [*ending, HOST, "fixed.test"]
        unknown = ["", "é", "sites.test", f"a.{HOST}", "127.0.0.1", f"x--{api.key8}.sites.test"]
        unknown += ["a" * 32 + ending[0][32:], "a" * 40 + ending[1][40:]]
        assert await approved(known + unknown) == known
        await api.delete(1)
        assert await approved(ending) == []


@pytest.mark.parametrize("program", CADDIES)
async def test_caddy_gets_certificates_only_for_known_names_that_are_no_secret(
    serve, tmp_path, program
):
    server, port = serve("--site-domain", "sites.test"), free_port()
    root = caddy_authority(tmp_path)

    async def fetch(host, path="/"):
        tls = ssl.create_default_context(cafile=root)
        async with httpx.AsyncClient(verify=tls, headers={"host": host}, timeout=30) as https:
            url = f"https://127.0.0.1:{port}{path}"
            return await https.get(url, extensions={"sni_hostname": host})

    with caddy(tmp_path, [server.url], port, program) as url:
        async with server.storage() as storage, httpx.AsyncClient(base_url=url) as http:
            api = Publisher(http, server.token())
            await api.publish(FILES)
            preview = (await api.preview("pr-1", {"index.html": b"next"})).json()["preview"]
            with pytest.raises(httpx.ConnectError):
                await fetch(HOST)
            await add_domain(SignedRecords(storage), HOST, f"{api.key8}/docs")
        assert (await fetch(HOST)).content == b"home"
        assert (await fetch(f"docs--{api.key8}.sites.test")).content == b"home"
        assert (await fetch("gateway.test", "/healthz")).json() == {"ok": True}
        secret = httpx.URL(preview["ownUrl"]).host
        for refused in ("unknown.example.test", f"other--{api.key8}.sites.test", secret):
            with pytest.raises(httpx.ConnectError):
                await fetch(refused)
    assert len(list(tmp_path.glob(".local/share/caddy/certificates/*/*"))) == 3
