"""One real MinIO for the whole test run, on loopback. Each test gets a prefix of its own."""

import atexit
import functools
import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

import httpx

from tests.support.needs import need
from tests.support.processes import wait_for

BUCKET = "sitegate"
ACCESS_KEY, SECRET_KEY = "access-key-of-the-tests", "secret-key-of-the-tests"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def answers(url):
    with suppress(httpx.TransportError):
        return httpx.get(url, verify=False).is_success


def start_minio():
    """Returns the port of a new MinIO, which runs until this process ends."""
    program = shutil.which(os.environ.get("MINIO", "minio"))
    need(program, "minio on the PATH, or named by MINIO")
    folder, port = Path(tempfile.mkdtemp()), free_port()
    atexit.register(shutil.rmtree, folder)
    (folder / "data" / BUCKET).mkdir(parents=True)
    process = subprocess.Popen(
        [program, "server", "--quiet", "--address", f"127.0.0.1:{port}", folder / "data"],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={
            "HOME": folder,
            "MINIO_ROOT_USER": ACCESS_KEY,
            "MINIO_ROOT_PASSWORD": SECRET_KEY,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_CALLHOME_ENABLE": "off",
        },
    )
    atexit.register(process.wait)
    atexit.register(process.kill)
    wait_for(lambda: answers(f"http://127.0.0.1:{port}/minio/health/cluster"))
    return port


minio_port = functools.cache(start_minio)


def minio_settings(port=None):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port or minio_port()}",
        "AWS_ALLOW_HTTP": "true",
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
    }


def use_minio(monkeypatch, port=None):
    """Point this process and its children at MinIO, or a proxy to it. Returns a new store's URL."""
    for name, value in minio_settings(port).items():
        monkeypatch.setenv(name, value)
    return f"s3://{BUCKET}/{uuid.uuid4().hex}"
