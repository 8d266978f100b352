"""Each server as one process, pinned to one core, on loopback."""

import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import httpx

from gateway.server.limits import raise_descriptor_limit
from loadtests.bench.content import MANUAL_SITE, MOVED
from tests.support.minio import BUCKET, free_port, minio_settings
from tests.support.processes import ServerProcess, wait_for
from tests.support.reverse_proxies import caddy

PEERS = ("nginx", "Caddy", "StaticFiles")
CADDY = os.environ.get("CURRENT_CADDY", "caddy")
SERVER_CORE, LOAD_CORE = sorted(os.sched_getaffinity(0))[:2]

# It is tuned for this work: it has no log, cached descriptors, files that are compressed already,
# and no limit on a connection's requests. Whether sendfile is quicker depends on the kernel and on
# the size of a file, so both are tried.
_NGINX = """
daemon off; master_process off; pid {scratch}/{port}.pid; error_log stderr crit;
events {{ worker_connections 4096; }}
http {{
    types {{ text/html html; }}
    default_type application/octet-stream;
    access_log off; log_not_found off; keepalive_requests 1000000000; open_file_cache max=4000;
    gzip_static on; gzip_vary on; output_buffers 1 1m; sendfile {sendfile}; tcp_nopush on;
    client_body_temp_path {scratch}; proxy_temp_path {scratch}; fastcgi_temp_path {scratch};
    uwsgi_temp_path {scratch}; scgi_temp_path {scratch};
    server {{
        listen 127.0.0.1:{port}; root {root};
        add_header Cache-Control "public, max-age=60";
        {redirects}
    }}
}}
"""
_CADDY = """{{
    admin off
    auto_https off
}}
http://:{port} {{
    bind 127.0.0.1
    root * {root}
    file_server
}}
"""
_CADDY_WITH_TLS = """{{
    admin off
    auto_https disable_redirects
    skip_install_trust
    ocsp_stapling off
}}
https://localhost:{port} {{
    bind 127.0.0.1
    tls internal
    root * {root}
    header Cache-Control "public, max-age=60"
    @moved path_regexp ^{site}lib/module-[0-9]+[.]html$
    redir @moved {site}library/index.html 301
    file_server {{
        precompressed gzip
    }}
}}
"""
_STATIC_FILES = """
import sys, uvicorn
from starlette.staticfiles import StaticFiles
app = StaticFiles(directory=sys.argv[1])
uvicorn.run(app, port=int(sys.argv[2]), access_log=False, lifespan="off")
"""


@contextmanager
def on_core(core: int) -> Iterator[None]:
    """Processes started in this block inherit the pinning."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


@contextmanager
def sitegate(data: Path, *arguments: object, **options: object) -> Iterator[ServerProcess]:
    with on_core(SERVER_CORE):
        server = ServerProcess(data, *arguments, **options)
    with closing(server):
        yield server.wait_until_listening()


@contextmanager
def sitegate_on_minio(data: Path) -> Iterator[ServerProcess]:
    with on_core(LOAD_CORE):
        settings = minio_settings()
    with sitegate(data, "--store", f"s3://{BUCKET}", env=settings) as server:
        yield server


@contextmanager
def behind_caddy(gateway: ServerProcess, folder: Path) -> Iterator[str]:
    """Yields the gateway's HTTPS address through the Caddyfile of `deploy/`, on the same core."""
    folder.mkdir()
    url = f"https://localhost:{(port := free_port())}"
    with ExitStack() as running:
        with on_core(SERVER_CORE):
            upstream = gateway.url.removeprefix("http://")
            running.enter_context(caddy(folder, [upstream], port, CADDY, PUBLIC_URL=url))
        wait_for(lambda: _has_certificate(url))
        yield url


@contextmanager
def peer(
    name: str, root: Path, scratch: Path, *, sendfile: bool = False, tls: bool = False
) -> Iterator[str]:
    """Yields the peer's URL."""
    port = free_port()
    config = scratch / f"{port}.conf"
    template, command = {
        "nginx": (_NGINX, ["nginx", "-e", "stderr", "-c", config]),
        "Caddy": (
            _CADDY_WITH_TLS if tls else _CADDY,
            [CADDY, "run", "--adapter", "caddyfile", "--config", config],
        ),
        "StaticFiles": (_STATIC_FILES, [sys.executable, config, root, str(port)]),
    }[name]
    site = MANUAL_SITE.path
    rules = (f"location = {site}{old} {{ return 301 {site}{new}; }}" for old, new in MOVED.items())
    nginx = {"sendfile": "on" if sendfile else "off", "redirects": "\n".join(rules)}
    config.write_text(template.format(scratch=scratch, root=root, port=port, site=site, **nginx))
    raise_descriptor_limit()
    home = dict.fromkeys(["XDG_CONFIG_HOME", "XDG_DATA_HOME"], str(scratch))
    with on_core(SERVER_CORE), (scratch / f"{port}.log").open("w") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | home)
    try:
        url = f"https://localhost:{port}" if tls else f"http://127.0.0.1:{port}"
        wait_for(lambda: _has_certificate(url) if tls else _accepts(port))
        yield url
    finally:
        process.terminate()
        process.wait()


def _has_certificate(url: str) -> bool:
    with suppress(httpx.TransportError):
        return bool(httpx.get(url, verify=False))
    return False


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
