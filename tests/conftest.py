import asyncio
import gc
import hashlib
import os
from functools import cache
from types import SimpleNamespace

import httpx
import pytest
import uvicorn.server
from hypothesis import settings

from gateway.storage.embedded.store import EmbeddedStore
from tests.support.api import Publisher
from tests.support.browser import chromium
from tests.support.gateways import Clock, running_gateway
from tests.support.processes import ServerProcess, fork_or_spawn
from tests.support.stores import WatchedStore

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Where bytecode may not be written, every process that a test starts compiles the package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def pytest_collection_finish():
    gc.set_threshold(20_000, 20, 20)  # as in a server


@pytest.fixture(scope="session", autouse=True)
def quick_libraries():
    """Removes two fixed costs from this process."""
    with pytest.MonkeyPatch.context() as patch:
        # uvicorn pauses twice, for 0.1 s, whenever a server stops.
        hurried = vars(asyncio) | {"sleep": lambda seconds: asyncio.sleep(seconds / 10)}
        patch.setattr(uvicorn.server, "asyncio", SimpleNamespace(**hurried))
        # httpx loads every authority's certificate for each client, and so for each `httpx.get`.
        transports = httpx._transports.default
        patch.setattr(transports, "create_ssl_context", cache(transports.create_ssl_context))
        yield


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("SITEGATE_", "OBJECT_PROXY_", "AWS_", "GITHUB_", "CI_", "GIT_")):
            monkeypatch.delenv(name)


@pytest.fixture
def anyio_backend():
    return "asyncio", {"use_uvloop": True}


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def real_store(tmp_path):
    async with EmbeddedStore.open(tmp_path / "store") as store:
        yield store


@pytest.fixture
def store(real_store):
    """The store under `gateway`. Changes made to `real_store` happen behind its back."""
    return WatchedStore(real_store)


@pytest.fixture
async def gateway(tmp_path, store, clock):
    async with running_gateway(tmp_path / "data", store, clock) as gateway:
        yield gateway


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def serve(tmp_path):
    """Starts `sitegate serve` as a process of its own, and stops it after the test."""
    servers = []

    def start(*arguments, data=tmp_path / "data", **options):
        servers.append(ServerProcess(data, *arguments, **{"start": fork_or_spawn} | options))
        return servers[-1].wait_until_listening()

    yield start
    for server in servers:
        server.close()


@pytest.fixture
async def api(gateway):
    """Holds a token that the operator made."""
    return await Publisher.new(gateway)


@pytest.fixture
async def stranger(gateway):
    """Holds a self-registered token."""
    return await Publisher.new(gateway, trusted=False)


@pytest.fixture
def scrypts(monkeypatch):
    """Lowers scrypt's cost, and lists the passwords that it is given."""
    scrypt, calls = hashlib.scrypt, []

    def cheap(password, salt, **_):
        calls.append(password)
        return scrypt(password, salt=salt, n=16, r=1, p=1)

    monkeypatch.setattr(hashlib, "scrypt", cheap)
    return calls
