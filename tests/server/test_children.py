import os
import signal
import socket
from contextlib import closing
from functools import partial

import httpx
import pytest

from tests.support.processes import ServerProcess, spawn, wait_for


@pytest.fixture
def serve(serve):
    """Here the process is the subject, so it is not a fork."""
    return partial(serve, start=spawn)


def is_closed(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


@pytest.mark.parametrize("count", [1, 2])
def test_any_dead_worker_is_replaced(serve, count):
    server = serve("--workers", count)
    workers = server.workers()
    assert len(workers) == count
    for worker in workers:
        os.kill(worker, signal.SIGKILL)
        assert httpx.get(f"{server.url}/readyz", timeout=30).status_code == 200
        wait_for(lambda: f"worker {worker} ended" in server.stderr)  # noqa: B023
    wait_for(lambda: len(set(server.workers()) - set(workers)) == count)


def test_workers_that_are_killed_as_they_start_are_replaced(tmp_path):
    with closing(ServerProcess(tmp_path / "data", "--workers", 2)) as server:
        killed = set()
        while len(killed) < 4:
            for worker in set(wait_for(server.workers)) - killed:
                os.kill(worker, signal.SIGKILL)
                killed.add(worker)
        server.wait_until_listening()
        assert httpx.get(f"{server.url}/readyz", timeout=30).status_code == 200
        assert (server.stop(), "Traceback" in server.stderr) == (0, False)


def test_sighup_from_a_tool_is_logged_and_takes_nothing_down(serve):
    server = serve()
    server.process.send_signal(signal.SIGHUP)
    wait_for(lambda: "ignoring SIGHUP" in server.stderr)
    assert httpx.get(f"{server.url}/readyz").status_code == 200


def test_sighup_in_a_terminal_stops_the_server_in_good_order(serve):
    window, terminal = os.openpty()
    with os.fdopen(window), os.fdopen(terminal):
        server = serve(stdin=terminal)
        server.process.send_signal(signal.SIGHUP)
        assert (server.process.wait(30), "stopping on SIGHUP" in server.stderr) == (0, True)


def test_sigterm_stops_every_worker_quietly(serve):
    server = serve("--workers", 3)
    assert server.stop() == 0
    assert is_closed(server.port)
    assert server.stderr.splitlines() == [
        f"To see your sites in a browser: sitegate console --data {server.data}",
        f"Listening on {server.url}",
    ]


def test_no_worker_outlives_a_killed_parent(serve):
    server = serve("--workers", 2)
    server.process.kill()
    assert wait_for(lambda: is_closed(server.port))


def test_a_site_folder_named_gateway_is_not_imported(serve, tmp_path):
    (tmp_path / "gateway").mkdir()
    (tmp_path / "gateway/__init__.py").write_text("raise SystemExit('imported')")
    assert "imported" not in serve("--workers", 2, cwd=tmp_path).stderr
