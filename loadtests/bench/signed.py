"""Signed reads and writes, beside MinIO's presigned ones on the same core."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import cache

import httpx
import obstore
from obstore.store import S3Store

from loadtests.bench.servers import SERVER_CORE, on_core
from loadtests.bench.wrk import Load, Request
from signer import Grant
from tests.support.minio import ACCESS_KEY, BUCKET, SECRET_KEY, start_minio
from tests.support.processes import ServerProcess

BODY = b"x" * 4096

_WRITTEN_KEYS = 200_000

# A server's URL, and a function that signs a method for some keys and returns their paths.
_Target = tuple[str, Callable[[str, Sequence[str]], list[str]]]


def signed_gets(gateway: ServerProcess) -> dict[str, Load]:
    loads = {}
    for name, (url, sign) in _targets(gateway).items():
        httpx.put(url + sign("PUT", ["dev/read"])[0], content=BODY).raise_for_status()
        loads[name] = Load(url, [Request(sign("GET", ["dev/read"])[0], body=BODY)]).checked()
    return loads


def signed_puts(gateway: ServerProcess) -> dict[str, Load]:
    keys = [f"dev/{number}" for number in range(_WRITTEN_KEYS)]
    return {
        name: Load(url, list(map(Request, sign("PUT", keys))), method="PUT", connections=8)
        for name, (url, sign) in _targets(gateway).items()
    }


def _targets(gateway: ServerProcess) -> dict[str, _Target]:
    signer = gateway.signer()

    def sign(method: str, keys: Sequence[str]) -> list[str]:
        cap = len(BODY) if method == "PUT" else None
        return [signer.sign(Grant(method, key, signer.expiry(3600), cap)) for key in keys]

    return {"Sitegate": (gateway.url, sign), "MinIO": _minio()}


@cache
def _minio() -> _Target:
    with on_core(SERVER_CORE):
        url = f"http://127.0.0.1:{start_minio()}"
    bucket = S3Store(
        BUCKET,
        endpoint=url,
        region="us-east-1",
        access_key_id=ACCESS_KEY,
        secret_access_key=SECRET_KEY,
        client_options={"allow_http": True},
    )

    def presign(method: str, keys: Sequence[str]) -> list[str]:
        urls = obstore.sign(bucket, method, keys, timedelta(hours=1))
        return [each.removeprefix(url) for each in urls]

    return url, presign
