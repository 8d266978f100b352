"""Real reverse proxies on loopback, in front of gateways. Each yields its URL."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.minio import answers, free_port
from tests.support.needs import need
from tests.support.processes import wait_for

_NGINX = """
daemon off; master_process off; pid pid; events {{}}
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path unused; scgi_temp_path unused; uwsgi_temp_path unused;
    gzip on; gzip_types *; gzip_proxied any; gzip_min_length 1;
    server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass {upstream}; }} }}
}}
"""
_CADDYFILE = Path(__file__).parents[2] / "deploy/Caddyfile"
_CADDY_OPTIONS = """admin off
default_bind {bind}
http_port {http}
https_port {https}
local_certs
skip_install_trust
ocsp_stapling off"""
# Debian's is old, and Compose runs a current one.
CADDIES = [
    pytest.param("caddy", id="installed"),
    pytest.param(os.environ.get("CURRENT_CADDY", "$CURRENT_CADDY"), id="current"),
]


@contextmanager
def compressing_nginx(folder, upstream):
    """It compresses every reply that it can, which weakens the `etag`."""
    port, config = free_port(), folder / "nginx.conf"
    config.write_text(_NGINX.format(port=port, upstream=upstream))
    with _running(folder, port, "nginx", "-e", "stderr", "-p", folder, "-c", config) as url:
        yield url


@contextmanager
def caddy(folder, upstreams, https_port=None, program="caddy", bind="127.0.0.1", **settings):
    """It runs the Caddyfile of `deploy/`, with certificates from its own authority alone."""
    port, config = free_port(), folder / "Caddyfile"
    options = _CADDY_OPTIONS.format(bind=bind, http=free_port(), https=https_port or free_port())
    config.write_text(_CADDYFILE.read_text().replace("admin off", options))
    variables = {"PUBLIC_URL": "https://gateway.test", "GATEWAYS": " ".join(upstreams)}
    variables["SITE_HOSTS"] = f"http://127.0.0.1:{port} http://*.localhost:{port}"
    variables["ASK_PORT"] = str(free_port())
    with _running(folder, port, program, "run", "--config", config, **variables | settings) as url:
        yield url


def caddy_authority(folder):
    return folder / ".local/share/caddy/pki/authorities/local/root.crt"


@contextmanager
def _running(folder, port, name, *arguments, **variables):
    need(program := shutil.which(name), f"the program {name}")
    url, env = f"http://127.0.0.1:{port}", {"HOME": folder, **variables}
    with (
        (folder / f"{Path(name).name}.log").open("w") as log,
        subprocess.Popen([program, *arguments], stderr=log, env=env) as process,
    ):
        try:
            wait_for(lambda: answers(f"{url}/healthz"))
            yield url
        finally:
            process.kill()
