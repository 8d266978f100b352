import hashlib
import inspect
from concurrent.futures import ThreadPoolExecutor

import pytest

from signer import (
    ABSENT,
    Copy,
    OutcomeUnknown,
    Refusal,
    StorageClient,
    SyncStorageClient,
    Unavailable,
)


def test_it_has_every_method_of_the_asynchronous_client():
    public = {name for name, _ in inspect.getmembers(StorageClient) if not name.startswith("_")}
    assert public <= set(dir(SyncStorageClient))


def test_round_trip(sitegate):
    storage, body, prefix = sitegate.storage, bytes(range(256)) * 4000, "s/abcd1234/"
    terms = {"size": len(body), "sha256": hashlib.sha256(body).hexdigest(), "content_type": "a/b"}
    written = storage.create_from_stream(prefix + "a", iter([body[:9], body[9:]]), **terms)
    stored = storage.get(prefix + "a")
    assert (stored.body, stored.identity) == (body, written.identity)
    assert storage.get_range(prefix + "a", 1, 3) == b"\1\2"
    assert storage.copy(prefix, [Copy(prefix + "a", prefix + "b", terms["sha256"])]) == []
    assert list(storage.keys(prefix)) == [prefix + "a", prefix + "b"]
    storage.put("q/a", b"")
    storage.delete("q/a")
    assert storage.get("q/a") is None


def test_its_failures_are_told_apart_and_free_their_connections(sitegate):
    with SyncStorageClient(sitegate.url, sitegate.signer, max_connections=1, timeout=5) as storage:
        sitegate.fail("*", "q/a", "lost_reply", times=2)
        with pytest.raises(OutcomeUnknown):
            storage.put("q/a", bytes(10**6))
        with pytest.raises(Unavailable):
            storage.get("q/a")
        with pytest.raises(Refusal, match="too_large"):
            storage.get("q/a", max_bytes=1)
        with pytest.raises(Refusal, match="precondition_failed"):
            storage.put("q/a", b"", condition=ABSENT)


def test_threads_share_one_client(sitegate):
    keys = [f"q/{number:02}" for number in range(40)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda key: sitegate.storage.put(key, key.encode()), keys))
        assert [each.body.decode() for each in pool.map(sitegate.storage.get, keys)] == keys


@pytest.mark.anyio
async def test_it_works_inside_an_event_loop(sitegate):
    sitegate.storage.put("q/a", b"x")
    assert list(sitegate.storage.keys("q/")) == ["q/a"]
