"""What every store must do."""

import asyncio
import hashlib
import os
import random
import time

import pytest

from gateway.errors import BackendError
from gateway.storage import open_store
from gateway.storage.store import Attributes, Copied
from signer import ABSENT, Condition, Copy
from signer.grants import IDENTITY
from tests.support.minio import use_minio
from tests.support.stores import files_with, get, put

pytestmark = pytest.mark.anyio

LARGE = random.Random(1).randbytes(700_000)
bodies = pytest.mark.parametrize("body", [b"small body", LARGE], ids=["small", "large"])


@pytest.fixture(params=["embedded", "minio"])
def url(request, monkeypatch):
    return use_minio(monkeypatch) if request.param == "minio" else None


@pytest.fixture
async def store(url, tmp_path):
    async with open_store(url, tmp_path / "store") as store:
        yield store


def sha256(body):
    return hashlib.sha256(body).hexdigest()


@pytest.mark.parametrize("body", [b"", b"small", LARGE], ids=["empty", "small", "large"])
async def test_what_is_written_is_read(store, body):
    identity = await put(store, "q/a", body, None, "image/png", {"from": "a test"})
    stored = await store.read("q/a")
    assert IDENTITY.fullmatch(identity)
    assert stored.info == (identity, len(body), Attributes("image/png", {"from": "a test"}))
    assert await stored.body() == body
    assert await store.stat("q/a") == stored.info


@pytest.mark.parametrize("when", ["arriving", "finished"])
@pytest.mark.parametrize("harm", ["removed", "cut", "changed"])
async def test_a_body_is_stored_only_if_it_is_what_was_hashed(store, harm, when):
    def do_harm(path):
        content = path.read_bytes()
        if harm == "removed":
            path.unlink()
        else:
            path.write_bytes(content[:-1] if harm == "cut" else content[::-1])

    await put(store, "s/theirs", LARGE)
    async with store.spool() as body:
        await body.add(LARGE[:400_000])
        if when == "arriving":
            do_harm(body.path)
        await body.add(LARGE[400_000:])
        await body.finish()
        if when == "finished":
            do_harm(body.path)
        with pytest.raises(BackendError, match="spool"):
            await store.write("s/ours", body, Attributes("a/b", {}))
    assert (await get(store, "s/ours"), await get(store, "s/theirs")) == (None, LARGE)


async def test_a_sweep_takes_an_abandoned_spool_file_and_never_one_in_use(store, url, tmp_path):
    async with store.spool() as body:
        await body.add(LARGE)
        (abandoned := body.path.with_name("abandoned")).touch()
        for path in (body.path, abandoned):
            os.utime(path, (0, 0))
        async with open_store(url, tmp_path / "store") as other:  # a bucket's sweep runs at start
            if url is None:
                await other.sweep()
        assert list(body.path.parent.iterdir()) == [body.path]
        await body.finish()
        await store.write("q/a", body, Attributes("a/b", {}))
    assert await get(store, "q/a") == LARGE


async def test_an_upload_that_is_cancelled_at_any_point_leaves_no_file(store, tmp_path):
    async def upload():
        async with store.spool() as body:
            while True:
                await body.add(LARGE)

    for turns in range(1, 30):
        task = asyncio.create_task(upload())
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
    assert list((tmp_path / "store/spool").iterdir()) == []


async def test_an_absent_key_is_none(store):
    await put(store, "q/a/b", b"x")
    assert (await store.read("q/a"), await store.stat("q/a")) == (None, None)


@bodies
async def test_a_span_is_read_with_the_whole_objects_info(store, body):
    await put(store, "q/a", body)
    for span in (range(1), range(3, len(body) - 2), range(len(body) - 1, len(body))):
        stored = await store.read("q/a", span)
        assert (stored.info.size, await stored.body()) == (len(body), body[span.start : span.stop])


@bodies
async def test_conditions(store, body):
    assert await put(store, "q/a", body, Condition('"none"')) is None
    assert await get(store, "q/a") is None
    first = await put(store, "q/a", body, ABSENT)
    assert await put(store, "q/a", body + b"2", ABSENT) is None
    second = await put(store, "q/a", body + b"3", Condition(first))
    assert second not in (None, first)
    assert await put(store, "q/a", body + b"4", Condition(first)) is None
    assert await get(store, "q/a") == body + b"3"


@pytest.mark.parametrize("exists", [False, True])
async def test_racing_writers_have_one_winner(store, exists):
    condition = Condition(await put(store, "q/a", b"start") if exists else None)
    racers = (put(store, "q/a", b"%d" % number, condition) for number in range(16))
    (winner,) = [number for number, won in enumerate(await asyncio.gather(*racers)) if won]
    assert await get(store, "q/a") == b"%d" % winner


@bodies
async def test_delete_is_idempotent_and_spares_other_keys_with_the_same_bytes(store, body):
    for key in ("q/a", "q/a0"):
        await put(store, key, body)
    for _ in range(2):
        await store.delete("q/a")
    assert (await get(store, "q/a"), await get(store, "q/a0")) == (None, body)


@pytest.mark.parametrize("name", ["a b", "a+b", "100%", "a%2Fb", "a#?&", "é漢😀", "[...a]", "a\\b"])
async def test_keys_are_kept_exactly(store, name):
    await put(store, f"q/{name}", b"x")
    assert (await get(store, f"q/{name}"), await store.keys("q/", 9)) == (b"x", [f"q/{name}"])


async def test_seeded_names_are_listed_and_resumed_after_exactly(store):
    dice = random.Random(3)
    words = ("".join(dice.choices(" %25+#?&*[]{}~^|<>\"'`=;:,é\u0301😀", k=3)) for _ in range(24))
    keys = sorted({f"q/{word}/{word}" for word in words})
    await asyncio.gather(*(put(store, key, key.encode()) for key in keys))
    for index, key in enumerate(keys):
        assert await get(store, key) == key.encode()
        assert await store.keys("q/", 99, key) == keys[index + 1 :]
        for prefix in (key[:3], key[:6], key):
            assert await store.keys(prefix, 99) == [key for key in keys if key.startswith(prefix)]


@pytest.mark.parametrize(
    "attributes",
    [
        Attributes("text/é; a=漢", {"title": "café  😀", "empty": "", "word": "=?UTF-8?B?w6k=?="}),
        Attributes("a/b", {"content-type": "c/d", "contentencoding": "gzip", "x-meta-a": "b"}),
        Attributes("a/b", {"": "unnamed", "storage-class": "a", "cache-control": "a\tb"}),
    ],
)
async def test_attributes_are_kept_exactly(store, attributes):
    await put(store, "q/a", b"x", None, *attributes)
    assert (await store.stat("q/a")).attributes == attributes


async def test_a_very_long_name_is_absent_not_a_failure(store):
    key = "q/" + "a" * 500
    await store.delete(key)
    assert (await store.read(key), await store.stat(key)) == (None, None)


async def test_listing_matches_any_string_prefix_in_code_point_order(store):
    names = ["a", "a-b", "a.b/c", "a0", "ab/c", "ab/d", "a\uff21", "a😀", "b"]
    keys = [f"q/{name}" for name in names]
    await asyncio.gather(*(put(store, key, b"") for key in [*keys, "m/a", "s/a"]))
    for prefix in ("q/", "q/a", "q/ab", "q/ab/", "q/ab/c", "q/c"):
        for after in ("", "m/a", *keys):
            wanted = [key for key in keys if key.startswith(prefix) and key > after]
            assert await store.keys(prefix, 99, after) == wanted
            assert await store.keys(prefix, 2, after) == wanted[:2]


@bodies
async def test_copy_checks_digests_and_never_replaces(store, body):
    await put(store, "s/source", body, None, "image/png", {"a": "b"})
    await put(store, "s/taken", b"other")
    copies = [
        Copy("s/source", "s/new", sha256(body)),
        Copy("s/absent", "s/source", sha256(body)),
        Copy("s/absent", "s/none", sha256(body)),
        Copy("s/source", "s/none", sha256(b"other")),
        Copy("s/source", "s/taken", sha256(body)),
    ]
    outcomes = [Copied.PRESENT] * 2 + [Copied.MISSING] * 2 + [Copied.CONFLICT]
    assert [await store.copy(copies) for _ in range(2)] == [outcomes] * 2
    assert [await get(store, f"s/{key}") for key in ("new", "none", "taken")] == [
        body,
        None,
        b"other",
    ]
    assert (await store.stat("s/new")).attributes == ("image/png", {"a": "b"})


async def test_a_seeded_history_agrees_with_a_dictionary(store):
    dice, model = random.Random(7), {}
    for _ in range(150):
        key, body = f"q/{dice.randrange(4)}", dice.choice([b"", b"a", b"b", LARGE])
        if (move := dice.randrange(4)) == 0:
            await store.delete(key)
            model.pop(key, None)
        elif move == 1:
            assert bool(await put(store, key, body, ABSENT)) == (key not in model)
            model.setdefault(key, body)
        else:
            await put(store, key, body)
            model[key] = body
        assert {key: await get(store, key) for key in await store.keys("q/", 9)} == model


async def test_entries_have_sizes_and_times(store):
    for key, body in {"q/a/1": b"", "q/a/2": LARGE, "q/a/3": b"small", "q/b": b"other"}.items():
        await put(store, key, body)
    entries = [*await store.entries("q/a/", 2), *await store.entries("q/a/", 2, "q/a/2")]
    assert [each[:2] for each in entries] == [("q/a/1", 0), ("q/a/2", len(LARGE)), ("q/a/3", 5)]
    assert all(each.written_at == pytest.approx(time.time(), abs=600) for each in entries)


async def test_erasing_leaves_no_trace_in_local_files_and_spares_uploads(store, tmp_path):
    secret = b"a secret that was published by mistake"
    for number, body in enumerate([secret, secret * 1000, secret + LARGE] * 2):
        await put(store, f"q/{number}", body + bytes([number]))
        await put(store, f"q/kept{number}", b"kept")
    (tmp_path / "store/spool/left-by-a-crash").write_bytes(secret)
    for number in range(6):
        await (store.delete(f"q/{number}") if number < 3 else put(store, f"q/{number}", b"new"))
    async with store.spool() as upload:
        await upload.add(LARGE)
        await store.compact(True)
        await upload.finish()
        await store.write("q/upload", upload, Attributes("image/png", {}))
    assert files_with(tmp_path, secret) == []
    assert [await get(store, key) for key in ("q/kept0", "q/upload")] == [b"kept", LARGE]
