"""One real MinIO for the whole test run, on loopback. Each test gets a prefix of its own."""

import atexit
import functools
import hashlib
import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from base64 import b64encode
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


def ask_minio(method, path, body="", *headers):
    """Sends a signed request that obstore has no call for, and returns the reply's body."""
    need(shutil.which("curl"), "curl")
    headers += (
        "x-amz-content-sha256: UNSIGNED-PAYLOAD",
        f"content-md5: {b64encode(hashlib.md5(body.encode()).digest()).decode()}",
    )
    command = ["curl", "-sS", "--fail-with-body", "-X", method, "-d", body]
    command += ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{ACCESS_KEY}:{SECRET_KEY}"]
    command += [f"-H{header}" for header in headers]
    url = f"http://127.0.0.1:{minio_port()}/{path}"
    done = subprocess.run([*command, url], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def new_bucket(*, locked=False):
    """Returns the name of a new bucket. With `locked`, Object Lock keeps each object for a day."""
    name = uuid.uuid4().hex
    ask_minio("PUT", name, "", f"x-amz-bucket-object-lock-enabled: {str(locked).lower()}")
    if locked:
        rule = "<DefaultRetention><Mode>COMPLIANCE</Mode><Days>1</Days></DefaultRetention>"
        lock = f"<ObjectLockEnabled>Enabled</ObjectLockEnabled><Rule>{rule}</Rule>"
        document = f"<ObjectLockConfiguration>{lock}</ObjectLockConfiguration>"
        ask_minio("PUT", f"{name}?object-lock=", document)
    return name


def set_versioning(bucket, status):
    document = f"<VersioningConfiguration><Status>{status}</Status></VersioningConfiguration>"
    ask_minio("PUT", f"{bucket}?versioning=", document)
