"""Several gateways on one bucket, and the reverse proxies in front of them."""

import asyncio
import json
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import httpx
import pytest

from gateway.errors import Problem
from gateway.public.heads import LIFETIME_SECONDS, RECHECK_SECONDS
from gateway.site.records import new_operation
from signer import ABSENT, Code, Condition, Grant, Refusal, Signer, StorageClient
from signer.grants import MAX_OBJECT_BYTES
from signer.keys import AREAS
from tests.support.gateways import SECRET, eventually, exchange, running_gateway
from tests.support.minio import use_minio
from tests.support.needs import need
from tests.support.processes import wait_for
from tests.support.reverse_proxies import CADDIES, caddy, compressing_nginx
from tests.support.sites import new_site, publish, published

pytestmark = pytest.mark.anyio

DEPLOY = Path(__file__).parents[2] / "deploy"
PAGE = b"<p>A paragraph that compresses well.</p>" * 100
BAD_CHUNK = b"POST /api/v1/tokens HTTP/1.1\r\nhost: %s\r\ntransfer-encoding: chunked\r\n\r\nzz\r\n"


@pytest.fixture
async def pair(tmp_path, monkeypatch, clock):
    """They share nothing but the bucket."""
    monkeypatch.setenv("SITEGATE_STORE", use_minio(monkeypatch))
    async with AsyncExitStack() as stack:
        gateways = (running_gateway(tmp_path / name, None, clock) for name in "ab")
        yield [await stack.enter_async_context(each) for each in gateways]


@pytest.fixture
def start(serve, tmp_path, monkeypatch):
    """Starts one more gateway process on the test's bucket."""
    url, variables = use_minio(monkeypatch), {"OBJECT_PROXY_SECRET": SECRET}
    return lambda name: serve("--store", url, data=tmp_path / name, env=variables)


async def test_racing_publishers_have_one_winner_that_both_gateways_serve(pair, clock):
    sites = [new_site(gateway.storage, owner="a" * 64) for gateway in pair]

    async def pages():
        return {(await gateway.http.get(sites[0].address.path)).text for gateway in pair}

    async def race(revision):
        texts = [f"{revision}.{racer}" for racer in range(8)]
        racers = (
            publish(site, {"index.html": text.encode()}, new_operation(revision))
            for site, text in zip(sites * 4, texts, strict=True)
        )
        ends = dict(zip(texts, await asyncio.gather(*racers, return_exceptions=True), strict=True))
        (winner,) = [text for text, end in ends.items() if not isinstance(end, Exception)]
        del ends[winner]
        assert {end.problem for end in ends.values()} == {Problem.REVISION_CONFLICT}
        return winner

    for revision in range(2):
        winner = await race(revision)
        clock.now += LIFETIME_SECONDS
        assert await pages() == {winner}

    async def caught_up():
        return await pages() == {"next"}

    await publish(sites[0], {"index.html": b"next"})
    assert await pages() == {"next", winner}
    clock.now += RECHECK_SECONDS
    await eventually(caught_up)


async def test_large_uploads_take_turns_in_memory(start):
    server, body = start("a"), bytes(MAX_OBJECT_BYTES)
    need(sys.platform == "linux", "/proc")
    before = server.peak_mib()
    async with StorageClient(server.url, Signer(SECRET)) as storage:
        await asyncio.gather(*(storage.put(f"q/{name}", body, condition=ABSENT) for name in "abc"))
    assert server.peak_mib() - before < 100


async def test_conditions_and_redirects_survive_a_compressing_proxy(start, tmp_path):
    with compressing_nginx(tmp_path, start("a").url) as url:
        signer = Signer(SECRET)
        async with StorageClient(url, signer) as storage, httpx.AsyncClient(base_url=url) as http:
            await storage.put("q/a", PAGE, condition=ABSENT)
            reply = await http.get(signer.sign(Grant("GET", "q/a", signer.expiry())))
            assert (reply.headers["content-encoding"], reply.headers["etag"][:2]) == ("gzip", "W/")
            unchanged = Condition(reply.headers["x-object-etag"])
            await storage.put("q/a", b"next", condition=unchanged)
            with pytest.raises(Refusal) as stale:
                await storage.put("q/a", b"late", condition=unchanged)
            assert stale.value.code is Code.PRECONDITION_FAILED

            site = new_site(storage)
            for page in (b"first", PAGE):
                await publish(site, {"é/index.html": page})
            folder = f"{url}{site.address.path}%C3%A9"
            reply = await http.get(f"{folder}?a=b", follow_redirects=True)
            assert (reply.history[0].status_code, reply.url) == (308, f"{folder}/?a=b")
            assert reply.content == PAGE


@pytest.mark.parametrize("program", CADDIES)
async def test_the_caddyfile_outlives_a_gateway_and_logs_no_signature(start, tmp_path, program):
    servers, signer = [start("a"), start("b")], Signer(SECRET)
    with caddy(tmp_path, [s.url for s in servers], program=program) as url:
        async with StorageClient(url, signer) as storage, httpx.AsyncClient(base_url=url) as http:
            path = await published(storage, {"index.html": PAGE})
            own = "{3}--{2}.localhost".format(*path.split("/"))
            assert (await http.get("/", headers={"host": own})).content == PAGE
            for _ in servers:  # a client's mistake is not held against a gateway
                await exchange(http.base_url.port, BAD_CHUNK % http.base_url.netloc)
            assert (await http.get(path, timeout=3)).content == PAGE  # not held for 5 s
            servers[0].kill()
            assert (await http.get(path[:-1], follow_redirects=True, timeout=30)).content == PAGE
            servers[1].kill()
            reply = await http.get("/o/q/a?sig=confidential", timeout=30)
        assert reply.status_code in (502, 503)
        wait_for(lambda: "http.log.error" in (tmp_path / "caddy.log").read_text())
    assert "confidential" not in (tmp_path / "caddy.log").read_text()


def test_the_lifecycle_rules_expire_only_uploads_and_counters_and_as_the_key_policy_says():
    *rules, old_versions = json.loads((DEPLOY / "lifecycle.json").read_text())["Rules"]
    assert old_versions["NoncurrentVersionExpiration"] == {"NoncurrentDays": 1}
    assert old_versions["Expiration"] == {"ExpiredObjectDeleteMarker": True}  # No current object.
    lifetimes = {rule["Filter"]["Prefix"]: rule["Expiration"]["Days"] * 86_400 for rule in rules}
    assert lifetimes == {f"{name}/": AREAS[name].lifetime for name in ("up", "q")}
