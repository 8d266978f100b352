"""`retention`, `gc`, `purge` and `layout`, as a user runs them beside a server."""

import asyncio
import json

import httpx

from gateway.storage import open_store
from tests.support.minio import use_minio
from tests.support.processes import sitegate
from tests.support.retention import files_of, noise
from tests.support.sites import write_folder
from tests.support.stores import files_with, get, put

SECRET = noise("secret", 40)


def test_a_secret_is_purged_and_old_versions_are_collected(serve, tmp_path):
    server = serve(data=tmp_path / ".sitegate")

    def run(*arguments):
        return sitegate(*arguments, cwd=tmp_path, stdin="")

    for number, more in enumerate([{"prod.env": SECRET}, {"prod.env": SECRET, "b": b"b"}, {}]):
        folder = write_folder(
            tmp_path / str(number), {"index.html": b"home"} | files_of("a") | more
        )
        url = run("publish", folder, "--slug", "docs").stdout.strip()

    unconfirmed = run("purge", "docs", "1")
    assert unconfirmed.returncode == 1
    assert unconfirmed.stderr.splitlines() == [
        "warning: version 2 still has prod.env",
        "sitegate: a purge cannot be undone: add --yes",
    ]
    purged = run("purge", "docs", "2", "--yes")
    assert (purged.returncode, "the live version also has stays" in purged.stderr) == (0, True)
    assert files_with(server.data, SECRET)

    assert run("retention", "docs", "--last", "1").stdout == "Versions kept: the last 1\n"
    assert json.loads(run("gc", "--grace", "0", "--json").stdout)["expiredVersions"] == 1
    assert run("purge", "docs", "1", "--yes").returncode == 0
    assert files_with(server.data, SECRET) == []
    assert run("layout", "worker").stdout == "worker\n"
    assert httpx.get(url + "a.txt").content == files_of("a")["a.txt"]


def test_a_purge_says_what_the_live_version_still_serves(serve, tmp_path):
    serve(data=tmp_path / ".sitegate")
    for number, assets in enumerate([files_of(*"abcdefghijkl"), {}]):
        folder = write_folder(tmp_path / str(number), {"index.html": b"home"} | assets)
        sitegate("publish", folder, "--slug=docs", "--keep-assets=*.txt", cwd=tmp_path)
    warning = sitegate("purge", "docs", "1", "--yes", cwd=tmp_path).stderr
    assert warning.startswith("warning: the live version 2 still serves a.txt, b.txt, ")
    assert "j.txt and 2 more: publish without --keep-assets" in warning


def test_gc_takes_a_bucket_that_was_never_served_for_a_workers(tmp_path, monkeypatch):
    url, unnamed = use_minio(monkeypatch), f"s/abcd1234/{0:064}/index.html"

    async def in_bucket(action, *arguments):
        async with open_store(url, tmp_path) as store:
            return await action(store, *arguments)

    asyncio.run(in_bucket(put, unnamed, b"home"))
    asyncio.run(in_bucket(put, "m/abcd1234/docs", b'{"digest": "%064d"}' % 1))
    assert sitegate("gc", url, "--grace", "0").returncode == 0
    assert asyncio.run(in_bucket(get, unnamed)) == b"home"
    assert sitegate("layout", "packed", "--store", url).stdout == "packed\n"
    assert "Objects removed: 1 (4 bytes)" in sitegate("gc", url, "--grace", "0").stdout
