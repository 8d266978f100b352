import asyncio
import fcntl

import httpx
import pytest

from gateway.app import create_app, open_gateway
from signer import Unavailable
from tests.support.gateways import eventually, settings_for
from tests.support.stores import fail

pytestmark = pytest.mark.anyio


async def test_health_is_the_process_and_readiness_is_the_store(gateway, store):
    async def statuses():
        return [(await gateway.http.get(path)).status_code for path in ("/healthz", "/readyz")]

    assert await statuses() == [200, 200]
    store.before = fail
    assert await statuses() == [200, 503]


async def test_an_unknown_route_is_a_json_404(gateway):
    assert (await gateway.http.get("/pp")).json() == {"error": "not_found"}


async def test_the_factory_needs_only_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("SITEGATE_DATA", str(tmp_path))
    app = create_app()
    async with (
        app.router.lifespan_context(app),
        httpx.AsyncClient(transport=httpx.ASGITransport(app)) as http,
    ):
        assert (await http.get("http://gateway/readyz")).json() == {"ok": True}


async def test_the_factory_says_when_its_lifespan_has_not_run():
    async with httpx.AsyncClient(transport=httpx.ASGITransport(create_app())) as http:
        with pytest.raises(RuntimeError, match="lifespan"):
            await http.get("http://gateway/readyz")


async def test_a_body_cut_in_process_is_a_storage_error(tmp_path):
    async with open_gateway(settings_for(tmp_path)) as gateway:
        await gateway.storage.put("q/a", bytes(900_000))
        (file,) = (tmp_path / "store/files").iterdir()
        file.write_bytes(bytes(500_000))
        with pytest.raises(Unavailable):
            await gateway.storage.get("q/a")


async def test_a_cancelled_write_still_completes_and_fails_no_other(tmp_path):
    async with open_gateway(settings_for(tmp_path)) as gateway:
        with (tmp_path / "store/lock").open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            writes = [asyncio.create_task(gateway.storage.put("q/first", b""))]
            await asyncio.sleep(0.05)  # so that the next two share a commit
            writes += [
                asyncio.create_task(gateway.storage.put(key, bytes(900_000)))
                for key in ("q/innocent", "q/cancelled")
            ]
            await asyncio.sleep(0.3)
            writes.pop().cancel()
            await asyncio.sleep(0.05)
        assert all(written.identity for written in await asyncio.gather(*writes))
        await eventually(lambda: gateway.storage.get("q/cancelled"))
