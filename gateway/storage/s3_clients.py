"""obstore's clients, each of which keeps a pool of connections to the bucket."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta

from obstore.exceptions import BaseError
from obstore.store import S3Store

from gateway.storage.s3_failures import closes_connection, failure_of
from gateway.storage.s3_settings import allows_http, check_environment, parse_url

Client = S3Store

_NO_LIMIT = timedelta(days=1)  # obstore's own limits would count the time that a visitor takes
_IDLE = timedelta(seconds=15)  # less than S3 waits before it closes an idle connection


def new_client(url: str, *, retries: int, idle_connections: int) -> Client:
    bucket, prefix = parse_url(url)
    check_environment(os.environ)
    try:
        return Client(
            bucket,
            prefix=prefix,
            disable_bulk_delete=True,
            client_options={
                "allow_http": allows_http(os.environ),  # obstore reads it only if given no options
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

    def __init__(self, url: str, size: int) -> None:
        self._url = url
        self._slots = asyncio.Semaphore(size)
        self._idle: list[Client] = []

    @asynccontextmanager
    async def borrow(self) -> AsyncIterator[Client]:
        async with self._slots:
            reusable = True
            if self._idle:
                client = self._idle.pop()
            else:
                client = new_client(self._url, retries=0, idle_connections=1)
            try:
                yield client
            except BaseError as error:
                reusable = not closes_connection(error)
                raise
            finally:
                if reusable:
                    self._idle.append(client)
