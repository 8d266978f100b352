"""What is counted, and how the counters stand up to workers, faults and R2's pace."""

import asyncio
import itertools
import json
from collections import Counter

import pytest

from tests.support.api import Publisher, counter_key, operation, refusal, spend_quota
from tests.support.content import ROUND
from tests.support.gateways import running_gateway
from tests.support.stores import fail, get, nothing, put

pytestmark = pytest.mark.anyio

NOTE = {"files": {"index.md": "# Hello"}}
RATE_LIMITED = 429, "RATE_LIMITED"


def ask_for_upload(api):
    return api.call("POST", "/uploads", {"bytes": 1})


async def uploads_left(api):
    granted = 0
    while (reply := await ask_for_upload(api)).is_success:
        granted += 1
    assert refusal(reply) == RATE_LIMITED
    return granted


async def test_deletes_are_counted_but_not_their_repeats(stranger, store, real_store):
    await spend_quota(real_store, f"key8/{stranger.key8}", "operations", 240)
    await spend_quota(real_store, f"key8/{stranger.key8}", "deletes", 118)
    committed = {"operation": operation()}
    assert (await stranger.call("DELETE", "/sites/docs", committed)).is_success
    assert refusal(await stranger.delete(7)) == (409, "REVISION_CONFLICT")
    store.calls.clear()
    assert refusal(await stranger.delete(1)) == RATE_LIMITED
    assert (await stranger.call("DELETE", "/sites/docs", committed)).json()["idempotent"]
    assert store.changes() == []


async def test_an_operation_is_counted_once_even_if_it_fails(stranger, store, real_store):
    await stranger.save_draft({"styleClasses": [ROUND]})
    await stranger.put(committed := NOTE | {"operation": operation()})
    await spend_quota(real_store, f"key8/{stranger.key8}", "operations", 236)
    conflicts = [
        lambda: stranger.put(NOTE | {"operation": operation(7)}),
        lambda: stranger.publish_draft(7),
        lambda: stranger.set_content(7, styleClasses=[]),
        lambda: stranger.restore(1, 7),
    ]
    assert [(await send()).status_code for send in conflicts] == [409] * 4
    store.calls.clear()
    assert {refusal(await send()) for send in conflicts} == {RATE_LIMITED}
    assert (await stranger.put(committed)).json()["idempotent"]
    assert store.changes() == []


@pytest.mark.parametrize("at_once", [1, 8])
async def test_eight_uploads_write_no_key_twice(stranger, store, at_once):
    """R2 makes a key's second write wait for a second."""
    store.calls.clear()
    for _ in range(8 // at_once):
        for reply in await asyncio.gather(*(ask_for_upload(stranger) for _ in range(at_once))):
            assert reply.is_success
    assert set(Counter(store.changes()).values()) == {1}


async def test_a_quota_is_exact_across_workers(stranger, store, clock, tmp_path):
    async with running_gateway(tmp_path / "other", store, clock) as other:
        workers = [stranger, Publisher(other.http, stranger.token)]
        granted = 0
        for _ in range(3):
            replies = await asyncio.gather(*map(ask_for_upload, workers * 6))
            granted += sum(reply.is_success for reply in replies)
        assert granted + await uploads_left(workers[1]) == 40


async def test_the_counter_is_shared_with_another_api_server(stranger, real_store):
    await ask_for_upload(stranger)
    key = counter_key(f"key8/{stranger.key8}", "uploads")
    counter = json.loads(await get(real_store, key))
    await put(real_store, key, json.dumps(counter | {"n": counter["n"] + 25}).encode())
    assert await uploads_left(stranger) == 40 - 1 - 25
    assert json.loads(await get(real_store, key))["n"] == 40


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("nth", [0, 1], ids=["counter", "balance"])
async def test_a_failed_write_or_a_lost_reply_gains_nothing(stranger, store, when, nth):
    writes = itertools.count(-nth)
    hook = lambda method, _: fail() if method == "write" and not next(writes) else nothing()  # noqa: E731
    setattr(store, when, hook)
    lost_block = 11 if (when, nth) == ("after", 0) else 0
    assert await uploads_left(stranger) == 40 - lost_block


async def test_a_block_outlasts_a_spending_that_runs_out_of_tries(stranger, store, monkeypatch):
    monkeypatch.setattr("gateway.concurrency._SWAP_ATTEMPTS", 2)
    store.before = lambda method, key: fail() if method == "write" and "." in key else nothing()
    for _ in range(5):
        assert refusal(await ask_for_upload(stranger)) == (502, "STORAGE_UNAVAILABLE")
    store.before = nothing
    assert await uploads_left(stranger) == 40


async def test_a_block_that_may_be_in_a_balance_is_not_kept_as_well(stranger, store):
    """The balance is written, but its reply is lost and it cannot be read back."""
    store.after = lambda method, key: fail() if method != "keys" and "." in key else nothing()
    assert refusal(await ask_for_upload(stranger)) == (502, "STORAGE_UNAVAILABLE")
    store.after = nothing
    assert await uploads_left(stranger) == 40 - 1
