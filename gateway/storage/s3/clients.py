"""obstore's clients and their connections, made from a store's URL and the `AWS_*` variables.

No message repeats a value, since a misplaced one may be a secret.
"""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from datetime import timedelta
from functools import partial

from obstore.exceptions import BaseError
from obstore.store import S3Store as Client

from gateway.errors import BackendError
from gateway.storage.s3.wire import closes_connection, failure_of
from signer.keys import is_key

_URL = re.compile(r"s3://([a-z0-9][a-z0-9.-]{1,61}[a-z0-9])(?:/(.+?)?/?)?")
_ENDPOINT = re.compile(r"https?://([\w.-]+|\[[0-9a-f:]+\])(?::(\d+))?(/[\w./-]*)?", re.ASCII)
_ENDPOINTS = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT")
_WORDS = ("AWS_ACCESS_KEY_ID", "AWS_SESSION_TOKEN", "AWS_REGION", "AWS_DEFAULT_REGION")
# Each is a source of credentials: a variable, and any other without which obstore ignores it.
# With no complete source, obstore would ask the cloud's metadata address unbidden.
_CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": (),
    "AWS_WEB_IDENTITY_TOKEN_FILE": ("AWS_ROLE_ARN",),
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI": (),
    "AWS_CONTAINER_CREDENTIALS_FULL_URI": ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",),
    "AWS_METADATA_ENDPOINT": (),
}


def parse_url(url: str) -> tuple[str, str | None]:
    """Returns the bucket, and the prefix if there is one."""
    match = _URL.fullmatch(url)
    if not match or (match[2] and not is_key(f"dev/{match[2]}")):
        raise BackendError("a store's URL is s3://bucket or s3://bucket/prefix")
    if match[1].endswith("--x-s3"):
        raise BackendError("a directory bucket lists keys out of order: use a general purpose one")
    return match[1], match[2]


def allows_http(variables: Mapping[str, str]) -> bool:
    return variables.get("AWS_ALLOW_HTTP", "").lower() in ("true", "1", "yes", "on")


def check_environment(variables: Mapping[str, str]) -> None:
    _check_credentials(variables)
    for name, value in variables.items():
        if name in _WORDS and not re.fullmatch("[!-~]+", value):
            raise BackendError(f"{name} must be one word of ASCII")
        if name in _ENDPOINTS and not _is_endpoint(value):
            raise BackendError(f"{name} must be a URL, such as https://storage.example.com")
        if name in _ENDPOINTS and value.startswith("http:") and not allows_http(variables):
            raise BackendError(f"{name} is not encrypted: use https, or set AWS_ALLOW_HTTP=true")


def _check_credentials(variables: Mapping[str, str]) -> None:
    advice = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
    for name in filter(variables.get, _CREDENTIALS):
        missing = [other for other in _CREDENTIALS[name] if not variables.get(other)]
        if not missing:
            return
        advice = f"{name} works only with {missing[0]}"
    raise BackendError(f"S3 needs credentials: {advice}")


def _is_endpoint(url: str) -> bool:
    match = _ENDPOINT.fullmatch(url)
    return match is not None and int(match[2] or 0) <= 65_535


_NO_LIMIT = timedelta(days=1)  # obstore's own limits would count the time that a visitor takes.
_IDLE = timedelta(seconds=15)  # S3 waits longer than this before it closes an idle connection.


def new_client(url: str, *, retries: int, idle_connections: int, checksums: bool = False) -> Client:
    bucket, prefix = parse_url(url)
    check_environment(os.environ)
    try:
        return Client(
            bucket,
            prefix=prefix,
            config={"checksum_algorithm": "SHA256"} if checksums else {},
            disable_bulk_delete=True,
            client_options={
                # Given any option, obstore ignores the variable.
                "allow_http": allows_http(os.environ),
                "pool_idle_timeout": _IDLE,
                "pool_max_idle_per_host": str(idle_connections),
                "timeout": _NO_LIMIT,
            },
            retry_config={"max_retries": retries, "retry_timeout": _NO_LIMIT},
        )
    except BaseError as error:
        raise failure_of(error, f"the AWS_* settings for {url} are not valid") from None


class WriterPool:
    """Clients that never retry, and that are lent to one change at a time.

    Each has a single connection, so one that the server is about to close can be dropped. In a
    shared pool another change could take it first, and that change's outcome would be unknown.
    """

    def __init__(self, url: str, size: int, checksums: bool) -> None:
        self._new = partial(new_client, url, retries=0, idle_connections=1, checksums=checksums)
        self._slots = asyncio.Semaphore(size)
        self._idle: list[Client] = []

    @asynccontextmanager
    async def borrow(self) -> AsyncIterator[Client]:
        async with self._slots:
            client, reusable = self._idle.pop() if self._idle else self._new(), True
            try:
                yield client
            except BaseError as error:
                reusable = not closes_connection(error)
                raise
            finally:
                if reusable:
                    self._idle.append(client)
