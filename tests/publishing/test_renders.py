"""The rendering process, and the queue before it."""

import asyncio
import errno
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from gateway.errors import PublishError
from gateway.publishing import renders as rendering
from gateway.render.markdown.options import VaultOptions
from tests.support.api import Publisher, operation, refusal
from tests.support.processes import wait_for

SLOW = {f"{number}.md": "- *a* [[0]]\n" * 10_000 for number in range(30)}


def put(server, files):
    token = server.token()
    return httpx.put(
        f"{server.url}/api/v1/sites/docs",
        json={"operation": operation(), "files": files},
        headers={"authorization": f"Bearer {token}"},
        timeout=60,
    )


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return state.strip()[:1] not in (b"", b"Z")


def test_the_server_answers_during_a_render_and_survives_its_crash(serve):
    server = serve()
    with ThreadPoolExecutor() as threads:
        publication = threads.submit(put, server, SLOW)
        (child,) = wait_for(server.children)
        os.kill(child, signal.SIGSTOP)
        assert httpx.get(f"{server.url}/readyz").status_code == 200
        os.kill(child, signal.SIGKILL)
        assert refusal(publication.result()) == (422, "RENDER_FAILED")
    assert put(server, {"index.md": "# Hi"}).status_code == 201
    assert server.children() == []


@pytest.mark.anyio
@pytest.mark.parametrize("pause", [None, 0, 0.2])
async def test_a_child_that_is_killed_as_it_starts_is_a_failed_render(gateway, monkeypatch, pause):
    start = asyncio.create_subprocess_exec

    async def start_and_kill(*command, **options):
        child = await start(*command, **options)
        child.kill()
        if pause is not None:  # the event loop learns of the death at once, or only later
            await asyncio.sleep(pause)
        return child

    monkeypatch.setattr(asyncio, "create_subprocess_exec", start_and_kill)
    api = await Publisher.new(gateway)
    reply = await api.put({"operation": operation(), "files": {"a.md": "a"}})
    assert refusal(reply) == (422, "RENDER_FAILED")


@pytest.mark.anyio
async def test_a_child_that_cannot_start_is_a_busy_server(gateway, monkeypatch):
    async def no_more_processes(*_, **__):
        raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))

    monkeypatch.setattr(asyncio, "create_subprocess_exec", no_more_processes)
    api = await Publisher.new(gateway)
    reply = await api.put({"operation": operation(), "files": {"a.md": "a"}})
    assert refusal(reply) == (503, "BUSY")


def test_a_render_does_not_outlive_a_killed_worker(serve):
    server = serve()
    with ThreadPoolExecutor() as threads:
        threads.submit(put, server, SLOW)
        (child,) = wait_for(server.children)
        os.kill(*server.workers(), signal.SIGKILL)
    assert wait_for(lambda: not is_running(child))


@pytest.mark.anyio
async def test_a_render_is_stopped_at_its_time_limit(monkeypatch):
    monkeypatch.setattr(rendering, "MAX_SECONDS", 1)
    notes = {f"{n}.md": SLOW["0.md"].encode() for n in range(300)}
    function = "gateway.render.markdown.vault:render_vault"
    with pytest.raises(PublishError, match=f"needed over 1 s .status -{signal.SIGALRM:d}"):
        await rendering.in_child(
            function, [notes, {}, VaultOptions(), "/", "https://sites.example", {}]
        )
