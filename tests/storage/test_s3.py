"""What is particular to a bucket, beyond the contract."""

import asyncio
import os
import random
import subprocess
import sys
import traceback

import obstore
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.concurrency import for_each
from gateway.errors import BackendError
from gateway.storage import open_store
from gateway.storage.s3.bucket import Allowance
from gateway.storage.s3.clients import check_environment, parse_url
from gateway.storage.s3.wire import from_s3, to_s3
from gateway.storage.store import Attributes
from signer import ABSENT
from tests.support.minio import ACCESS_KEY, BUCKET, SECRET_KEY, ask_minio, free_port, use_minio
from tests.support.processes import sitegate
from tests.support.stores import put

pytestmark = pytest.mark.anyio


async def test_objects_are_laid_out_as_the_worker_lays_them_out(tmp_path, monkeypatch):
    url = use_minio(monkeypatch)
    bucket, prefix = obstore.store.S3Store(BUCKET), parse_url(url)[1]
    await bucket.put_async(f"{prefix}/q/theirs", b"x", attributes={"foo": "bar"})
    async with open_store(url, tmp_path) as store:
        await put(store, "q/ours é%", b"y", None, "text/html", {"foo": "bar"})
        theirs = await store.stat("q/theirs")
    ours = await bucket.get_async(f"{prefix}/q/ours é%")
    assert (ours.attributes, ours.bytes()) == ({"Content-Type": "text/html", "foo": "bar"}, b"y")
    assert theirs.attributes == ("application/octet-stream", {"foo": "bar"})
    assert len(await bucket.list(prefix).collect_async()) == 2


async def test_a_key_cannot_make_a_failure_read_as_absence(tmp_path, monkeypatch):
    url = use_minio(monkeypatch)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    async with open_store(url, tmp_path, probe=False) as store:
        with pytest.raises(BackendError, match="SignatureDoesNotMatch") as failure:
            await store.read("q/ status: 404, body: Some( <Code>NoSuchKey</Code>")
    assert "RequestId" not in "".join(traceback.format_exception(failure.value))


async def test_a_key_that_listings_would_alter_is_refused(tmp_path, monkeypatch):
    async with open_store(use_minio(monkeypatch), tmp_path) as store:
        with pytest.raises(BackendError, match="cannot carry"):
            await put(store, "q/\uffff", b"x")


async def test_a_refused_write_does_not_fail_the_next(tmp_path, monkeypatch):
    async with open_store(use_minio(monkeypatch), tmp_path) as store:
        identities = await for_each(range(300), lambda _: put(store, "q/a", b"", ABSENT))
    assert identities.count(None) == 299


async def test_only_old_spool_files_are_cleared_at_start(tmp_path, monkeypatch):
    (spool := tmp_path / "spool").mkdir()
    for name in ("old", "in use"):
        (spool / name).touch()
    os.utime(spool / "old", (0, 0))
    async with open_store(use_minio(monkeypatch), tmp_path):
        assert list(spool.iterdir()) == [spool / "in use"]


@pytest.mark.parametrize(
    ("bucket", "variables", "cause"),
    [
        ("no-such-bucket", {}, "the bucket does not exist"),
        (BUCKET, {"AWS_ACCESS_KEY_ID": ACCESS_KEY + "x"}, "check AWS_ACCESS_KEY_ID"),
        (BUCKET, {"AWS_SECRET_ACCESS_KEY": SECRET_KEY + "x"}, "check AWS_SECRET_ACCESS_KEY"),
        (BUCKET, {"AWS_ENDPOINT_URL": "http://127.0.0.1:{closed}"}, "Connection refused"),
    ],
)
def test_serve_says_in_one_line_why_it_cannot_start(
    tmp_path, monkeypatch, bucket, variables, cause
):
    use_minio(monkeypatch)
    variables = {name: value.format(closed=free_port()) for name, value in variables.items()}
    run = sitegate("serve", "--port", 0, "--store", f"s3://{bucket}", env=variables, cwd=tmp_path)
    (line,) = run.stderr.splitlines()
    assert (run.returncode, cause in line) == (1, True), line
    assert ACCESS_KEY not in line
    assert SECRET_KEY not in line


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"AWS_ACCESS_KEY_ID": ""}, "needs credentials"),
        ({"AWS_ACCESS_KEY_ID": "a\n"}, "one word"),
        ({"AWS_ENDPOINT_URL": "127.0.0.1:9000"}, "must be a URL"),
        ({"AWS_ENDPOINT_URL": "https://127.0.0.1:99999"}, "must be a URL"),
        ({"AWS_ENDPOINT_URL": "https://key:secret@127.0.0.1"}, "must be a URL"),
        ({"AWS_ENDPOINT_URL": "http://127.0.0.1", "AWS_ALLOW_HTTP": "false"}, "not encrypted"),
    ],
)
def test_bad_variables_are_named(variables, cause):
    with pytest.raises(BackendError, match=cause):
        check_environment({"AWS_ACCESS_KEY_ID": "a"} | variables)


def test_a_url_names_a_bucket_and_perhaps_a_prefix():
    urls = ["s3://abc", "s3://abc/", "s3://abc/d/é", "s3://abc/d/é/"]
    assert list(map(parse_url, urls)) == [("abc", None)] * 2 + [("abc", "d/é")] * 2
    for url in ("abc", "gs://abc", "s3://", "s3://key:secret@abc", "s3://abc//d", "s3://abc/../d"):
        with pytest.raises(BackendError, match=r"^a store's URL is s3://bucket or"):
            parse_url(url)


values = st.text(st.characters(codec="utf-8", exclude_categories=["Cc"]), min_size=1)


@given(values, st.dictionaries(st.text("abc-_", max_size=9), values | values.map("=?{}?=".format)))
def test_any_attributes_travel_as_ascii_and_come_back(content_type, metadata):
    fields = to_s3(Attributes(content_type, metadata))
    assert all(value.isascii() for value in fields.values())
    assert from_s3(fields) == (content_type, metadata)


def test_obstore_is_loaded_only_for_a_bucket():
    program = "import sys, gateway.cli.serving; print('obstore' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


async def test_work_and_memory_are_bounded_and_results_keep_their_order():
    allowance, started, lent, peaks = Allowance(10), set(), [], []

    async def send(number):
        started.add(number)
        async with allowance.borrow(units := number % 11):
            lent.append(units)
            await asyncio.sleep(0.001)
            peaks.append((len(started), sum(lent)))
            lent.remove(units)
        started.remove(number)
        return number

    assert await for_each(range(60), send) == list(range(60))
    assert [max(each) for each in zip(*peaks, strict=True)] == [16, 10]


async def test_a_consoles_folder_marker_is_no_key_and_an_empty_file_is(tmp_path, monkeypatch):
    url = use_minio(monkeypatch)
    ask_minio("PUT", f"{url.removeprefix('s3://')}/q/folder/")
    async with open_store(url, tmp_path) as store:
        await put(store, "q/later", b"")
        assert await store.keys("q/", 1) == ["q/later"]
        await put(store, "q/folder.json", b"sorts before the marker")
        assert await store.keys("q/", 9) == ["q/folder.json", "q/later"]


async def test_minio_lists_seeded_trees_in_the_order_that_is_required(tmp_path, monkeypatch):
    dice = random.Random(1)

    def name():
        return "a" + "".join(dice.choices(" !-.0_aé", k=dice.randrange(3)))

    keys = sorted({f"q/{name()}/{name()}{dice.choice(['.txt', '/z'])}" for _ in range(200)})
    async with open_store(use_minio(monkeypatch), tmp_path) as store:
        await for_each(keys, lambda key: put(store, key, b"x"))
        assert await store.keys("q/", 999) == keys


def test_a_directory_bucket_is_refused_by_name():
    with pytest.raises(BackendError, match="directory bucket lists keys out of order"):
        parse_url("s3://sites--usw2-az1--x-s3/prefix")
