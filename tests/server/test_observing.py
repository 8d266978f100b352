import json
import os
import socket
import subprocess

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from signer import Code, Grant
from tests.support import minio
from tests.support.processes import sitegate, wait_for
from tests.support.sites import write_folder


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "site", {"index.html": b"page"})


@pytest.fixture
def free_port():
    return minio.free_port()


def scrape(port):
    text = httpx.get(f"http://127.0.0.1:{port}/metrics").text
    return {
        (sample.name.removeprefix("sitegate_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def visit_each_worker(server, url, times):
    """While one worker is stopped, the other gets every connection."""
    for pid in server.workers():
        subprocess.run(["kill", "-STOP", str(pid)], check=True)
        try:
            with httpx.Client() as http:
                assert {http.get(url).content for _ in range(times)} == {b"page"}
        finally:
            subprocess.run(["kill", "-CONT", str(pid)], check=True)


def test_metrics_sum_the_workers_and_count_replays(serve, folder, free_port):
    server = serve(folder, "--workers", 2, "--metrics-port", free_port)
    url = server.site_url()
    visit_each_worker(server, url, 20)
    with httpx.Client(base_url=server.url) as http:
        for number in range(5):
            http.get(f"/o/q/{number}")
        http.get("/api/v1/sites")
        assert http.get("/metrics").status_code == 404
    wait_for(lambda: scrape(free_port).get(("requests_total", "other", "404")))
    wait_for(lambda: scrape(free_port).get(("requests_total", "public", "200")) == 40)
    metrics = scrape(free_port)
    assert metrics["sent_bytes_total", "public"] == 160
    assert metrics["cache_hits_total", "replays"] == 36
    assert metrics["cache_misses_total", "files"] == 2
    assert metrics["cache_bytes", "files"] > 0
    assert metrics["head_age_seconds_count",] == metrics["head_age_seconds_bucket", "60"] == 40
    assert metrics["refusals_total", "expired"] == 5
    assert metrics["refusals_total", "UNAUTHORIZED"] == 1
    assert metrics["store_seconds_count", "write"] > 0 == metrics["store_errors_total", "write"]


def test_store_errors_are_counted(serve, tmp_path, free_port):
    folder = write_folder(tmp_path / "site", {"index.html": bytes(500_000)})
    server = serve(folder, "--metrics-port", free_port)
    url = server.site_url()
    next((server.data / "store/files").iterdir()).unlink()
    assert httpx.get(url).status_code == 502
    # The read is tried again once the head has been confirmed.
    wait_for(lambda: scrape(free_port).get(("store_errors_total", "read")) == 2)


def test_the_access_log_has_every_request_and_no_credential(serve, folder, tmp_path):
    server = serve(folder, "--workers", 2, "--access-log", tmp_path / "log")
    visit_each_worker(server, server.site_url() + "?private=1", 4)
    signer, token = server.signer(), server.token()
    signed = signer.sign(Grant("GET", "q/a", signer.expiry()))
    bearer = {"authorization": f"Bearer {token}"}
    with httpx.Client(base_url=server.url, headers=bearer) as http:
        files = [{"path": "a", "size": 1, "sha256": "0" * 64}]
        plan = http.post("/api/v1/sites/a/artifacts", json={"files": files, "byPack": True})
        link = plan.json()["packs"][0]["href"]
        for path in (signed, signed.replace("?", "%3F"), link, f'/{token}/"%0a'):
            http.get(path)
        http.get("/", headers={"x": "a" * 40_000})
    assert server.stop() == 0
    text = (tmp_path / "log").read_text()
    lines = [json.loads(line) for line in text.splitlines()]
    assert sorted(line["status"] for line in lines) == [200] * 9 + [403, 404, 404, 405, 431]
    assert [line["bytes"] for line in lines if line["replayed"]] == [4] * 4
    assert {line["host"] for line in lines} == {server.url.removeprefix("http://"), None}
    for secret in (signed[-64:], token, link[-43:], "private"):
        assert secret not in text + server.stderr


def test_the_access_log_can_go_to_standard_output(serve):
    server = serve("--workers", 2, "--access-log", "/dev/stdout")
    assert httpx.get(f"{server.url}/absent", timeout=30).status_code == 404
    assert server.stop() == 0
    assert json.loads(server.stdout.splitlines()[-1])["path"] == "/absent"


def test_a_log_or_a_port_that_cannot_be_used_stops_the_start(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        for option, value in (("--access-log", "absent/log"), ("--metrics-port", port)):
            done = sitegate("serve", "--port", 0, option, value, cwd=tmp_path)
            assert (done.returncode, done.stderr.count("\n")) == (1, 1)
            assert str(value) in done.stderr


def logged(server, file):
    assert server.stop() == 0
    return [json.loads(line) for line in file.read_text().splitlines()]


def test_health_checks_are_not_logged_but_a_sites_file_of_that_name_is(serve, tmp_path):
    folder = write_folder(tmp_path / "site", {"index.html": b"page", "healthz": b"a file"})
    server = serve(folder, "--access-log", tmp_path / "log")
    host = "{5}--{4}.localhost".format(*server.site_url().split("/"))
    with httpx.Client(base_url=server.url) as http:
        assert [http.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]
        assert http.post("/healthz").is_error
        assert http.get("/healthz", headers={"host": host}).content == b"a file"
    lines = logged(server, tmp_path / "log")
    assert [(line["method"], line["host"] == host) for line in lines] == [("POST", 0), ("GET", 1)]


def test_a_body_that_the_store_cuts_short_is_reported_in_one_line(serve, tmp_path, free_port):
    folder, log = write_folder(tmp_path / "site", {"a": bytes(2**25)}), tmp_path / "log"
    server = serve(folder, "--metrics-port", free_port, "--access-log", log)
    url = server.site_url()
    with httpx.stream("GET", f"{url}a") as reply:
        os.truncate(next((server.data / "store/files").iterdir()), 0)
        with pytest.raises(httpx.RemoteProtocolError):
            reply.read()
    assert wait_for(lambda: scrape(free_port).get(("store_errors_total", "read"))) == 1
    assert [line["error"] for line in logged(server, log)] == [Code.STORE_FAILED.text]
    assert "cut short" in server.stderr
    assert "Traceback" not in server.stderr


def test_a_client_that_leaves_is_no_server_error(serve, folder, tmp_path):
    server = serve(folder, "--access-log", tmp_path / "log")
    server.site_url()
    token = server.token()
    head = f"PUT /api/v1/sites/a HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {token}\r\n"
    head += "content-type: application/json\r\ncontent-length: 9\r\nexpect: 100-continue\r\n\r\n"
    with socket.create_connection(("127.0.0.1", server.port)) as client:
        client.sendall(head.encode())
        assert client.recv(12) == b"HTTP/1.1 100"
    assert [line["status"] for line in logged(server, tmp_path / "log")] == [499]


@pytest.mark.parametrize(("proxy", "client"), [("127.0.0.1", "192.0.2.7"), ("::1", "127.0.0.1")])
def test_the_client_is_whoever_a_trusted_proxy_names(serve, folder, tmp_path, proxy, client):
    server = serve(folder, "--access-log", tmp_path / "log", "--trusted-proxy", proxy)
    for _ in range(3):
        httpx.get(server.site_url(), headers={"X-Forwarded-For": "192.0.2.1, 192.0.2.7"})
    lines = logged(server, tmp_path / "log")
    assert [(line["replayed"], line["client"]) for line in lines] == [(0, client)] * 2 + [
        (1, client)
    ]


def test_a_log_that_nobody_reads_stops_neither_visits_nor_the_shutdown(serve, folder, tmp_path):
    os.mkfifo(pipe := tmp_path / "log")
    with pipe.open("r+b", buffering=0), httpx.Client() as http:
        server = serve(folder, "--access-log", pipe)
        url = server.site_url()
        assert {http.get(url + "a" * 900).status_code for _ in range(200)} == {404}
        assert server.stop() == 0


def test_misses_that_share_a_replay_are_logged_with_their_own_paths(serve, folder, tmp_path):
    server = serve(folder, "--access-log", log := tmp_path / "access.log")
    urls = [httpx.URL(f"{server.site_url()}missing-{number}?q") for number in range(5)]
    with httpx.Client() as http:
        assert {http.get(url).status_code for url in urls} == {404}
    server.stop()
    entries = [json.loads(line) for line in log.read_text().splitlines()][-5:]
    assert [entry["path"] for entry in entries] == [url.path for url in urls]
    assert entries[-1]["replayed"]
