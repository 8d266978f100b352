"""Buckets that keep what is deleted: versioning and Object Lock, on MinIO."""

import pytest

from gateway.errors import BackendError
from gateway.storage import open_store
from tests.support.faults import answer, fault_proxy
from tests.support.minio import minio_port, new_bucket, set_versioning, use_minio
from tests.support.processes import sitegate
from tests.support.sites import write_folder
from tests.support.stores import get, put

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("kind", ["plain", "versioned", "locked"])
def test_a_purge_fails_with_the_remedy_if_the_bucket_keeps_old_versions(
    serve, tmp_path, monkeypatch, kind
):
    use_minio(monkeypatch)
    bucket = new_bucket(locked=kind == "locked")
    serve("--store", f"s3://{bucket}", data=tmp_path / ".sitegate")
    for files in ({"prod.env": b"a secret"}, {}):
        folder = write_folder(tmp_path / str(len(files)), {"index.html": b"home"} | files)
        assert sitegate("publish", folder, "--slug=docs", cwd=tmp_path).returncode == 0
    if kind == "versioned":
        set_versioning(bucket, "Enabled")
    purge = sitegate("purge", "docs", 1, "--yes", cwd=tmp_path)
    failed = kind != "plain"
    assert (purge.returncode, "lifecycle.json" in purge.stderr) == (failed, failed), purge.stderr
    assert sitegate("gc", f"s3://{bucket}", "--grace", 0).returncode == 0


async def test_versions_are_noticed_when_new_and_when_suspended(tmp_path, monkeypatch):
    use_minio(monkeypatch)
    bucket = new_bucket()
    async with open_store(f"s3://{bucket}", tmp_path) as store:
        await store.compact(True)
        set_versioning(bucket, "Enabled")
        with pytest.raises(BackendError, match="has versioning"):
            await store.compact(True)
        assert await store.keys("q/", 9) == []
        await put(store, "q/a", b"a secret")
    set_versioning(bucket, "Suspended")
    async with open_store(f"s3://{bucket}", tmp_path) as store:
        assert await get(store, "q/a") == b"a secret"
        await store.delete("q/a")
        with pytest.raises(BackendError, match="has versioning"):
            await store.compact(True)


async def test_the_version_id_that_r2_gives_a_write_is_no_sign_of_versions(tmp_path, monkeypatch):
    async def like_r2(request, forward):
        return (await forward(request)).replace(b"\r\n", b"\r\nx-amz-version-id: 7e6a\r\n", 1)

    async with fault_proxy(minio_port()) as network:
        network.inject(like_r2, "^PUT")
        async with open_store(use_minio(monkeypatch, network.port), tmp_path) as store:
            await store.compact(True)
        assert not any(b"x-amz-checksum" in request.head for request in network.requests)


@pytest.mark.parametrize("strict", [False, True], ids=["as MinIO", "as S3"])
async def test_a_bucket_with_object_lock_takes_writes(tmp_path, monkeypatch, strict):
    async def like_s3(request, forward):
        if strict and b"\nx-amz-checksum-sha256:" not in request.head:
            return await answer(400, "InvalidRequest")(request, forward)
        return await forward(request)

    async with fault_proxy(minio_port()) as network:
        network.inject(like_s3, "^PUT")
        use_minio(monkeypatch, network.port)
        async with open_store(f"s3://{new_bucket(locked=True)}", tmp_path) as store:
            for body in (b"", b"small", bytes(300_000)):
                await put(store, "q/a", body)
                assert await get(store, "q/a") == body
