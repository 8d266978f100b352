import os
import signal
import socket

import httpx

from tests.support.processes import wait_for


def is_closed(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def test_a_dead_worker_is_replaced(serve):
    server = serve("--workers", 2)
    (first,) = server.children()
    os.kill(first, signal.SIGKILL)
    assert httpx.get(f"{server.url}/readyz").status_code == 200
    wait_for(lambda: server.children() not in ([], [first]))
    assert f"worker {first} ended" in server.stderr


def test_sigterm_stops_every_worker_quietly(serve):
    server = serve("--workers", 3)
    assert server.stop() == 0
    assert is_closed(server.port)
    assert server.stderr == f"Listening on {server.url}\n"


def test_no_worker_outlives_a_killed_parent(serve):
    server = serve("--workers", 2)
    server.process.kill()
    assert wait_for(lambda: is_closed(server.port))


def test_a_site_folder_named_gateway_is_not_imported(serve, tmp_path):
    (tmp_path / "gateway").mkdir()
    (tmp_path / "gateway/__init__.py").write_text("raise SystemExit('imported')")
    assert "imported" not in serve("--workers", 2, cwd=tmp_path).stderr
