"""Registration, trust, revocation, quotas, and whose address a request has."""

import asyncio
import hashlib
import json
import socket
import tempfile
from ipaddress import ip_address, ip_network

import httpx
import pytest
import uvicorn
from hypothesis import given
from hypothesis import strategies as st

from gateway.api.call import client_address
from gateway.app import open_gateway
from signer import ABSENT
from tests.support.api import (
    Publisher,
    counter_key,
    manifest_of,
    operation,
    refusal,
    spend_quota,
    tokens_of,
)
from tests.support.gateways import running_gateway, settings_for
from tests.support.stores import fail, get

pytestmark = pytest.mark.anyio

NOTE = {"files": {"index.md": "# Hello"}}
LOOPBACK = "ip/" + hashlib.sha256(b"127.0.0.1").hexdigest()[:16]


@pytest.fixture
def start(tmp_path, store, clock):
    return lambda **options: running_gateway(tmp_path / "other", store, clock, **options)


async def mint(gateway, **options):
    return await gateway.http.post("/api/v1/tokens", **options)


async def test_registration_is_closed_by_default(gateway, store):
    reply = await mint(gateway)
    assert (refusal(reply), store.changes()) == ((403, "REGISTRATION_CLOSED"), [])
    assert "sitegate token create" in reply.text


async def test_open_registration_gives_a_markdown_token(start, store):
    async with start(open_registration=True) as gateway:
        minted = (await mint(gateway, json={"label": "ci"})).json()
        api = Publisher(gateway.http, minted["token"])
        assert minted.keys() == {"ok", "token", "key8", "sites", "urlBase", "note"}
        assert (minted["key8"], minted["urlBase"]) == (api.key8, f"{gateway.url}/p/{api.key8}/")
        assert (await api.put(NOTE | {"operation": operation()})).status_code == 201
        assert refusal(await api.call("POST", "/sites/a/artifacts")) == (403, "MARKDOWN_ONLY")
        store.before = fail
        error = (await mint(gateway)).json()["error"]
        assert (error["code"], error["retryable"]) == ("TOKEN_STORE_FAILED", True)


@pytest.mark.parametrize(("proxies", "ninth"), [([], 429), (["127.0.0.0/8"], 200)])
async def test_forwarded_addresses_count_only_from_a_trusted_proxy(start, proxies, ninth):
    async with start(open_registration=True, trusted_proxy=proxies) as gateway:
        replies = [
            await mint(gateway, headers={"x-forwarded-for": f"192.0.2.{n}"}) for n in range(9)
        ]
    assert [reply.status_code for reply in replies] == [200] * 8 + [ninth]


@given(invented=st.text(), client=st.ip_addresses(network="192.0.2.0/24"), hops=st.integers(0, 3))
def test_nothing_that_a_client_forwards_changes_its_address(invented, client, hops):
    forwarded = ", ".join([invented, str(client), *["10.0.0.2"] * hops])
    proxies = [ip_network("10.0.0.0/8")]
    assert ip_address(client_address("::ffff:10.0.0.1", forwarded, proxies)) == client
    assert client_address(str(client), invented, proxies) == str(client)


@pytest.mark.parametrize(
    ("scope", "name", "limit", "action"),
    [
        ("key8/{}", "publishes", 60, "publish"),
        (LOOPBACK, "publishes", 120, "publish"),
        ("key8/{}", "emitted_bytes", 512 * 2**20, "publish"),
        ("key8/{}", "uploads", 40, "upload"),
        ("key8/{}", "members", 20, "member"),
        ("key8/{}", "vaults", 60, "vault"),
        ("key8/{}", "vault_bytes", 1280 * 2**20, "vault"),
    ],
)
async def test_a_spent_quota_stops_a_stranger(stranger, real_store, scope, name, limit, action):
    await spend_quota(real_store, scope.format(stranger.key8), name, limit)
    request = {
        "publish": ("PUT", "/sites/docs", NOTE | {"operation": operation()}),
        "upload": ("POST", "/uploads", {"bytes": 1}),
        "member": ("POST", "/members", {"label": "a", "scopes": ["sites:read"]}),
        "vault": ("POST", "/sites/docs/vaults", manifest_of({"a.md": b"a"})),
    }
    reply = await stranger.call(*request[action])
    assert (*refusal(reply), reply.json()["error"]["retryable"]) == (429, "RATE_LIMITED", True)
    assert await real_store.keys("pack/", 1) == []


async def test_only_strangers_are_counted(api, stranger, real_store):
    await api.put(NOTE | {"operation": operation()})
    await api.upload(b"a")
    assert await real_store.keys("q/", 1) == []
    await stranger.upload(b"a")
    key = counter_key(f"key8/{stranger.key8}", "uploads")
    one_and_a_block = 1 + 10
    assert json.loads(await get(real_store, key)) == {"n": one_and_a_block, "d": key.split("/")[3]}


@pytest.mark.parametrize(("trusted", "status"), [(True, 200), (False, 403)])
async def test_a_replacement_takes_over_a_revoked_tokens_sites_and_trust(gateway, trusted, status):
    tokens, first = tokens_of(gateway.storage), await Publisher.new(gateway, trusted)
    await first.delete(0)
    await tokens.revoke(first.owner)
    assert refusal(await first.get()) == (401, "UNAUTHORIZED")
    second = Publisher(gateway.http, await tokens.replace(first.key8))
    assert (await second.delete(1)).json()["revision"] == 2
    declared = await second.call("POST", "/sites/docs/artifacts", manifest_of({"a": b""}))
    assert declared.status_code == status
    assert not await tokens.register(second.token, trusted=True)
    await tokens.revoke(second.owner)
    assert refusal(await second.get()) == (401, "UNAUTHORIZED")


async def test_a_delegate_has_only_its_scopes_and_no_more_than_its_owners_trust(stranger, gateway):
    token = await tokens_of(gateway.storage).replace(stranger.key8)
    stored = await gateway.storage.get(f"delegate/{Publisher(None, token).owner}")
    reader = Publisher(gateway.http, "wc_pub_" + "2" * 48)
    record = json.loads(stored.body) | {"scopes": ["sites:read"], "trusted": True}
    await gateway.storage.put(
        f"delegate/{reader.owner}", json.dumps(record).encode(), condition=ABSENT
    )
    assert (await reader.call("GET", "/sites")).is_success
    assert refusal(await reader.delete(0)) == (403, "FORBIDDEN")
    assert not (await tokens_of(gateway.storage).authenticate(reader.token)).trusted


@pytest.mark.parametrize("public_url", [None, "https://sites.example"])
async def test_urls_never_come_from_the_host_header(start, public_url):
    async with start(public_url=public_url) as gateway:
        api, host = await Publisher.new(gateway), {"host": "elsewhere.example"}
        receipt = await api.call("PUT", "/sites/docs", await api.staged({"a": b""}), host)
        upload = await api.call("POST", "/uploads", {"bytes": 1}, host)
    for url in (receipt.json()["site"]["url"], upload.json()["url"]):
        assert url.startswith(f"{public_url or gateway.url}/")


async def test_addresses_on_a_unix_socket(tmp_path, store):
    settings = settings_for(tmp_path, open_registration=True, trusted_proxy=["127.0.0.1"])
    # The path of a socket must be shorter than `tmp_path` may be.
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path := f"{folder}/gateway.sock")
        listener.listen()
        transport = httpx.AsyncHTTPTransport(uds=path, verify=False)
        async with (
            open_gateway(settings, store) as gateway,
            httpx.AsyncClient(base_url="http://elsewhere.example", transport=transport) as http,
        ):
            server = uvicorn.Server(uvicorn.Config(gateway.app, log_config=None, ws="none"))
            serving = asyncio.create_task(server.serve([listener]))
            try:
                replies = [
                    await http.post("/api/v1/tokens", headers={"x-forwarded-for": f"192.0.2.{n}"})
                    for n in range(9)
                ]
            finally:
                server.should_exit = True
                await serving
    minted = replies[0].json()
    assert minted["urlBase"] == f"http://localhost/p/{minted['key8']}/"
    assert replies[-1].is_success


async def test_health_says_whether_storage_answers(gateway, store):
    health = (await gateway.http.get("/api/v1/health")).json()
    assert health.keys() == {"ok", "service", "version", "storage", "artifact"}
    assert health["storage"]
    store.before = fail
    assert (await gateway.http.get("/api/v1/health")).json() == health | {"storage": False}


async def test_the_api_can_be_left_out(start):
    async with start(no_api=True) as gateway:
        assert (await gateway.http.get("/api/v1/health")).json() == {"error": "not_found"}
