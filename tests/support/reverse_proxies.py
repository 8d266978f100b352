"""Real reverse proxies on loopback, in front of gateways. Each yields its URL."""

import shutil
import subprocess
from contextlib import contextmanager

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


@contextmanager
def compressing_nginx(folder, upstream):
    """It compresses every reply that it can, which weakens the `etag`."""
    port, config = free_port(), folder / "nginx.conf"
    config.write_text(_NGINX.format(port=port, upstream=upstream))
    with _running(folder, port, "nginx", "-e", "stderr", "-p", folder, "-c", config) as url:
        yield url


@contextmanager
def caddy(folder, caddyfile, upstreams):
    port, config = free_port(), folder / "Caddyfile"
    config.write_text(caddyfile.replace("admin off", "admin off\ndefault_bind 127.0.0.1"))
    variables = {"PUBLIC_URL": f"http://127.0.0.1:{port}", "GATEWAYS": " ".join(upstreams)}
    variables["SITE_HOSTS"] = f"http://*.localhost:{port}"
    with _running(folder, port, "caddy", "run", "--config", config, **variables) as url:
        yield url


@contextmanager
def _running(folder, port, name, *arguments, **variables):
    need(program := shutil.which(name), f"{name} on the PATH")
    url, env = f"http://127.0.0.1:{port}", {"HOME": folder, **variables}
    with (
        (folder / f"{name}.log").open("w") as log,
        subprocess.Popen([program, *arguments], stderr=log, env=env) as process,
    ):
        try:
            wait_for(lambda: answers(f"{url}/healthz"))
            yield url
        finally:
            process.kill()
