"""How many connections a store keeps to its bucket, and who may have to wait for one."""

import asyncio
import random

import pytest

from gateway.concurrency import for_each
from gateway.errors import BackendError
from gateway.storage.s3.store import S3Store
from gateway.storage.s3.wire import closes_connection
from gateway.storage.store import MAX_DESCRIPTORS
from signer import ABSENT
from tests.support.faults import counting_relay
from tests.support.gateways import eventually
from tests.support.minio import minio_port, use_minio
from tests.support.stores import get, put

pytestmark = pytest.mark.anyio

LARGE = random.Random(1).randbytes(3_000_000)


@pytest.fixture
async def relay():
    async with counting_relay(minio_port()) as relay:
        yield relay


@pytest.fixture
async def store(tmp_path, monkeypatch, relay):
    async with S3Store.open(use_minio(monkeypatch, relay.port), tmp_path, deadline=60) as store:
        yield store


async def stalled_downloads(store, count):
    downloads = [(await store.read("q/large")).content for _ in range(count)]
    return downloads, [await anext(download) for download in downloads]


async def test_600_misses_and_100_writes_at_once_share_a_few_connections(store, relay):
    misses = (store.read(f"q/absent{number}") for number in range(600))
    writes = (put(store, f"q/{number}", b"x", ABSENT) for number in range(100))
    outcomes = await asyncio.gather(*misses, *writes)
    assert list(map(bool, outcomes)) == [False] * 600 + [True] * 100
    assert relay.peak <= MAX_DESCRIPTORS


async def test_stalled_downloads_hold_up_nobody_and_all_finish(store, relay):
    await put(store, "q/large", LARGE)
    await put(store, "sites/head", b"head")
    downloads, starts = await stalled_downloads(store, 100)
    assert (await get(store, "sites/head"), await get(store, "q/large")) == (b"head", LARGE)
    assert relay.peak <= MAX_DESCRIPTORS

    async def finish(number):
        return starts[number] + b"".join([chunk async for chunk in downloads[number]]) == LARGE

    opened = relay.opened
    assert all(await for_each(range(0, 100, 4), finish, at_once=25))
    assert relay.opened - opened < 50  # they do not keep closing each other's connections


async def test_a_download_resumes_its_span_and_never_another_object(store):
    await put(store, "q/large", LARGE)
    part, whole = await store.read("q/large", range(7, 900_001)), await store.read("q/large")
    others = [await store.read("q/large") for _ in range(20)]
    assert await part.body() == LARGE[7:900_001]
    await put(store, "q/large", LARGE[::-1])
    with pytest.raises(BackendError, match="412"):
        await whole.body()
    assert await others[-1].body() == LARGE


async def test_an_abandoned_download_closes_its_connection(store, relay):
    await put(store, "q/large", LARGE * 10)
    before = relay.open
    await stalled_downloads(store, 5)

    async def closed():
        return relay.open <= before

    await eventually(closed)


async def test_listings_that_look_at_empty_objects_do_not_wait_for_each_other(store):
    await put(store, "q/empty", b"")
    assert await asyncio.gather(*(store.keys("q/", 9) for _ in range(80))) == [["q/empty"]] * 80


async def test_writes_reuse_their_connection(store, relay):
    opened = relay.opened
    for number in range(40):
        assert await put(store, f"q/{number}", b"x", ABSENT)
        await store.delete(f"q/{number}")
    assert relay.opened - opened < 10


def test_only_minios_refusal_costs_a_connection():
    def refusal(more):
        body = f"<Error><Code>PreconditionFailed</Code>{more}</Error>"
        return Exception(f'\n    status: 412,\n    body: Some(\n        "{body}",')

    assert closes_connection(refusal("<BucketName>b</BucketName><Resource>/b/a</Resource>"))
    assert not closes_connection(refusal("<Condition>If-Match</Condition>"))
    assert not closes_connection(refusal(""))
