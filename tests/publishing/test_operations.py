import asyncio
import hashlib
import itertools
import json

import httpx
import pytest

from gateway import concurrency
from gateway.errors import BackendError, Problem, PublishError
from gateway.proxy.uploads import Uploads
from gateway.publishing.operations import Receipt, request_digest
from gateway.site.records import new_operation
from signer import Code, Refusal
from tests.support.api import refusal
from tests.support.sites import OwnedSite, delete, new_site, publish
from tests.support.stores import fail, get, nothing, packed_bytes, put

pytestmark = pytest.mark.anyio

ONE, TWO = {"index.html": b"one"}, {"index.html": b"two"}


@pytest.fixture
def site(gateway):
    return new_site(gateway.storage)


async def problem_of(work):
    with pytest.raises((PublishError, BackendError)) as failure:
        await work
    return failure.value.problem


async def fail_head_writes(method, key):
    if method == "write" and key.startswith("sites/"):
        await fail()


async def test_an_exact_retry_after_later_publications_writes_nothing(site, store):
    operation = new_operation(0)
    first = await publish(site, ONE, operation)
    await publish(site, TWO)
    store.calls.clear()
    assert first == Receipt(first.head, idempotent=False, created=True)
    assert await publish(site, ONE, operation) == Receipt(first.head, idempotent=True)
    assert store.changes() == []


async def test_an_id_belongs_to_one_request(site):
    operation = new_operation(0)
    await publish(site, ONE, operation)
    assert await problem_of(publish(site, TWO, operation)) is Problem.OPERATION_ID_REUSED
    assert await problem_of(delete(site, operation)) is Problem.OPERATION_ID_REUSED


async def test_a_look_up_tells_the_four_states_apart(api, store):
    async def status(request):
        return (await api.get(operation=request["operation"]["id"])).json()["operation"]["status"]

    stuck, other = await api.staged(ONE), await api.staged(TWO)
    assert await status(stuck) == "unknown"
    store.before = fail_head_writes
    assert refusal(await api.put(stuck)) == (502, "OPERATION_UNCERTAIN")
    store.before = nothing
    assert await status(stuck) == "pending"
    await api.put(other)
    assert (await status(stuck), await status(other)) == ("conflict", "committed")
    store.before = lambda _, key: fail() if key.startswith("ops/") else nothing()
    assert refusal(await api.get(operation=stuck["operation"]["id"])) == (
        502,
        "STORAGE_UNAVAILABLE",
    )


async def test_a_prepared_operation_resumes_without_building(site, store):
    operation, store.before = new_operation(0), fail_head_writes
    await problem_of(publish(site, ONE, operation))
    store.before = nothing
    store.calls.clear()
    assert not (await publish(site, ONE, operation)).created
    assert [key.rpartition("/")[2] for _, key in store.changes()] == ["intent.json", "docs.json"]


async def test_a_lost_reply_is_recognised_even_after_the_head_has_moved_on(site, store):
    async def overtake(method, key):
        if (method, key) == ("write", site.address.head_key):
            store.after = nothing
            await publish(site, TWO)
            await fail()

    store.after = overtake
    assert (await publish(site, ONE)).head.revision == 1
    assert (await site.state()).revision == 2


async def test_only_changed_files_are_uploaded(site, store):
    await publish(site, {"same": bytes(10_000), "changed": b"1"})
    store.calls.clear()
    await publish(site, {"same": bytes(10_000), "changed": b"2"})
    assert sum(packed_bytes(store)) < 1000


async def test_creation_time_carries_over_from_a_live_site_only(site, clock):
    site.clock, times = clock, []
    for step in (ONE, ONE, None, TWO):
        clock.now += 1
        head = (await (publish(site, step) if step else delete(site))).head
        times.append((head.revision, head.site and head.site.created_at[-7:]))
    assert times == [(1, "41.000Z"), (2, "41.000Z"), (3, None), (4, "44.000Z")]


async def test_deleting_what_never_existed_leaves_a_tombstone_and_uses_a_slot(site, real_store):
    assert (await delete(site)).head.revision == 1
    assert json.loads(await get(real_store, f"cap/{site.namespace.owner}"))["slugs"] == ["docs"]


async def test_a_v1_record_migrates_on_its_first_write(site, real_store):
    legacy = (await publish(site, ONE)).head.site.model_copy(update={"revision": 7})
    await put(real_store, site.address.head_key, legacy.encode())
    head = (await publish(site, TWO, new_operation(7))).head
    assert (head.v, head.revision, head.site.created_at) == (2, 8, legacy.created_at)


async def test_another_owners_head_is_left_alone(site, gateway):
    await publish(site, ONE)
    twin = new_site(gateway.storage, owner=site.namespace.key8 + "0" * 56)
    assert await problem_of(publish(twin, TWO, new_operation(1))) is Problem.SITE_OWNER_CONFLICT


@pytest.mark.parametrize("record", ["sites/", "cap/", "intent", "prepared", "receipt"])
@pytest.mark.parametrize("junk", [b"{}", b"\xff", b" " * 20_000], ids=["schema", "text", "size"])
async def test_an_invalid_record_is_never_repaired(site, store, real_store, record, junk):
    await publish(site, ONE)
    operation, store.before = new_operation(1), fail_head_writes
    await problem_of(publish(site, TWO, operation))
    store.before = nothing
    for key in await real_store.keys("", 99):
        if record in key:
            await put(real_store, key, junk)
    assert await problem_of(publish(site, TWO, operation)) is Problem.STORAGE_INVALID


async def test_two_new_slugs_racing_for_the_last_slot(site, real_store):
    for number in range(49):
        await put(real_store, f"sites/{site.namespace.key8}/s{number}.json", b"")
    racers = (
        publish(OwnedSite(site.records, site.namespace.owner, slug), ONE) for slug in ("a", "b")
    )
    ends = await asyncio.gather(*racers, return_exceptions=True)
    assert [end.problem for end in ends if not isinstance(end, Receipt)] == [Problem.SITE_LIMIT]


async def test_of_racing_publishers_on_two_workers_exactly_one_wins(serve):
    server = serve("--workers", 2)
    async with server.storage() as storage, httpx.AsyncClient(base_url=server.url) as http:
        site = new_site(storage)
        for revision in range(5):
            racers = (
                publish(site, {"index.html": b"%d" % number}, new_operation(revision))
                for number in range(8)
            )
            ends = await asyncio.gather(*racers, return_exceptions=True)
            (winner,) = [number for number, end in enumerate(ends) if isinstance(end, Receipt)]
            del ends[winner]
            assert {end.problem for end in ends} == {Problem.REVISION_CONFLICT}
            assert (await http.get(site.address.path)).content == b"%d" % winner


async def test_racing_copies_of_one_request_commit_once(site):
    operation = new_operation(0)
    receipts = await asyncio.gather(*(publish(site, ONE, operation) for _ in range(8)))
    assert {receipt.head for receipt in receipts} == {(await site.state()).head}
    assert [receipt.idempotent for receipt in receipts].count(False) == 1


def test_a_request_digest_is_over_the_canonical_form():
    canonical = '{"body":{"a":[1,"é"],"b":null},"kind":"publish"}'.encode()
    digest = request_digest("publish", {"b": None, "a": [1.0, "é"]})
    assert digest == hashlib.sha256(canonical).hexdigest()


@pytest.mark.parametrize(
    "body",
    [json.loads("[" * 13 + "]" * 13), [0] * 513, [[0] * 500] * 17, 2**53, float("nan")],
    ids=["depth", "members", "values", "integer", "nan"],
)
def test_a_request_past_a_limit_is_refused(body):
    with pytest.raises(PublishError) as failure:
        request_digest("publish", body)
    assert failure.value.problem is Problem.BAD_REQUEST


async def test_a_busy_proxy_is_waited_for_but_not_for_ever(site, gateway, monkeypatch):
    admit, answers = Uploads.admit, itertools.cycle([False, True])

    def every_other(*arguments):
        if not next(answers):
            raise Refusal(Code.BUSY)
        return admit(*arguments)

    monkeypatch.setattr(Uploads, "admit", every_other)
    monkeypatch.setattr(concurrency, "PAUSES", (0, 0))
    await publish(site, ONE, inline=True)
    assert (await gateway.http.get(site.address.path)).content == b"one"
    answers = itertools.repeat(False)
    assert await problem_of(publish(site, TWO)) is Problem.BUSY
