import hashlib
import json
import random
import shutil
import string
import subprocess

import pytest

from gateway.errors import DamagedObject
from gateway.maintenance.check import Verdict
from gateway.site.artifact import ArtifactFile, Extent, digest_of_files
from gateway.site.index import BLOCK_BYTES, Index, TreePage, encode_page
from gateway.site.keys import INDEX, PACK, Address
from gateway.site.records import SiteRecord, timestamp
from gateway.versions import direct
from gateway.versions.flat import collation_key
from gateway.versions.site import SiteReader
from tests.support.api import Publisher
from tests.support.maintenance import check_sites, set_layout, verdicts
from tests.support.needs import need
from tests.support.sites import delete, new_site, publish, publish_flat
from tests.support.stores import damage_bodies, fail, get, nothing, put, query

pytestmark = pytest.mark.anyio

FILES = {"index.html": b"home", "a/b.css": b"style", "漢.html": b"han"}


def sha256(body):
    return hashlib.sha256(body).hexdigest()


async def written_elsewhere(store, paths, key8="abcd1234", slug="a"):
    """A site as the Worker's API server leaves it, with its files digested in the order given."""
    hashes = {path: sha256(path.encode()) for path in paths}
    lines = "".join(f"{path}\0{hashes[path]}\n" for path in paths)
    digest, moment = sha256(lines.encode()), timestamp(0)
    assert paths != sorted(paths)
    for path in paths:
        await put(store, f"s/{key8}/{digest}/{path}", path.encode())
    counts = {"notes": 0, "files": len(paths), "bytes": len("".join(paths).encode())}
    names = {"slug": slug, "key8": key8, "digest": digest, "source_digest": f"sha256:{0:064}"}
    head = SiteRecord(v=1, revision=1, created_at=moment, updated_at=moment, **counts, **names)
    await put(store, f"sites/{key8}/{slug}.json", head.encode())
    return f"s/{key8}/{digest}/"


async def test_live_and_deleted_sites_pass_and_nothing_is_written(gateway, store, monkeypatch):
    monkeypatch.setattr(direct, "_PAGE", 2)
    live, gone = (new_site(gateway.storage, slug, "a" * 64) for slug in "ab")
    await publish_flat(live, FILES)
    await delete(gone)
    store.calls.clear()
    assert await verdicts(store) == [Verdict.WHOLE, Verdict.DELETED]
    assert store.changes() == []


@pytest.mark.parametrize(
    ("path", "body"), [("a/b.css", None), ("a/b.css", b"STYLE"), ("extra", b""), ("a/b.css", b"s")]
)
async def test_any_change_to_an_artifact_is_damage(gateway, store, path, body):
    site = (await publish_flat(new_site(gateway.storage), FILES)).head.site
    key = f"s/{site.key8}/{site.digest}/{path}"
    await (store.delete(key) if body is None else put(store, key, body))
    assert await verdicts(store) == [Verdict.DAMAGED]


async def test_a_changed_byte_in_our_own_markdown_site_is_damage(gateway, store):
    api = await Publisher.new(gateway)
    await set_layout(store, "worker")
    vault = {"index.md": b"home", "café.md": b"coffee"}
    site = (await api.publish(vault, kind="vault")).json()["site"]
    assert await verdicts(store) == [Verdict.WHOLE]
    key = f"s/{api.key8}/{site['digest']}/index.html"
    await put(store, key, b"X" + (await get(store, key))[1:])
    assert await verdicts(store) == [Verdict.DAMAGED]


async def test_restoring_another_servers_version_does_not_make_its_digest_ours(gateway, store):
    api = await Publisher.new(gateway)
    await written_elsewhere(store, ["😀", "a", "b"], api.key8, "docs")
    await api.publish({"index.html": b"ours"}, 1)
    assert (await api.restore(1, 2)).is_success
    assert await verdicts(store) == [Verdict.UNCONFIRMED]


async def test_the_embedded_store_knows_a_changed_byte_whoever_wrote_the_site(store, tmp_path):
    await written_elsewhere(store, ["😀", "a", "b"])
    damage_bodies(tmp_path / "store", b"a", b"x")
    assert await verdicts(store) == [Verdict.DAMAGED]


@pytest.mark.parametrize("key", ["sites/%/a.json", "s/%/only-a"])
async def test_invalid_metadata_is_named_and_spares_other_sites(gateway, store, tmp_path, key):
    for slug in "ab":
        await publish_flat(new_site(gateway.storage, slug, "a" * 64), {f"only-{slug}": b"x"})
    query(tmp_path / "store", "UPDATE objects SET metadata = '{' WHERE key LIKE ?", key)
    bad, good = await check_sites(store)
    assert (bad.verdict, good.verdict) == (Verdict.DAMAGED, Verdict.WHOLE)
    assert bad.reason.endswith(f"{key.partition('%')[2]} has invalid metadata")


async def test_invalid_heads_and_dangling_pointers_are_damage(store):
    await put(store, "sites/abcd1234/a.json", b"{")
    await put(store, "sites/stray", b"{}")
    await put(store, "m/abcd1234/a", b"hidden by the head")
    await put(store, "m/abcd1234/b", json.dumps({"digest": "0" * 64}).encode())
    assert await verdicts(store) == [Verdict.DAMAGED] * 3


async def test_a_lost_index_is_named(gateway, store):
    await publish(new_site(gateway.storage), FILES)
    (key,) = await store.keys("index/", 2)
    await store.delete(key)
    (finding,) = await check_sites(store)
    assert finding.verdict is Verdict.DAMAGED
    assert finding.reason.startswith(f"version 1: its index {key} is missing")


@pytest.mark.parametrize("size", [10, BLOCK_BYTES + 10])
async def test_a_file_must_have_the_hash_that_its_index_gives(store, size):
    address, body = Address("abcd1234", "docs"), bytes(size)
    blocks = {at: body[at : at + BLOCK_BYTES] for at in range(0, size, BLOCK_BYTES)}
    extents = tuple(Extent("0-1-a", at, len(each), sha256(each)) for at, each in blocks.items())
    await put(store, PACK(*address, "0-1-a"), body)

    async def verify(claimed):
        file = ArtifactFile("a", size, claimed, "", None, extents)
        page = encode_page((file,))
        await put(store, PACK(*address, "0-1-b"), page)
        tree = [TreePage("a", Extent("0-1-b", 0, len(page), sha256(page)))]
        parts = {"trees": {"served": tree}, "rule_files": {}, "contents": {}}
        index = Index(
            v=1, digest=digest_of_files([file]), epoch=0, packs=["0-1-a", "0-1-b"], **parts
        )
        await put(store, INDEX(*address, "id"), index.encode())
        version = await SiteReader(direct.StoreRecords(store), address).open_index("id")
        await version.verify(set())

    await verify(sha256(body))
    with pytest.raises(DamagedObject, match="'a' does not have the SHA-256"):
        await verify(sha256(b"another"))


async def test_a_failing_store_is_not_damage(gateway, store):
    await publish_flat(new_site(gateway.storage), FILES)
    store.before = lambda _, key: fail() if key.endswith(".css") else nothing()
    assert await verdicts(store) == [Verdict.UNREADABLE]


@pytest.mark.parametrize(
    ("paths", "intact", "altered"),
    [
        (["_a", "a", "B", "b-c"], Verdict.WHOLE, Verdict.DAMAGED),
        (["a", "é", "F"], Verdict.WHOLE, Verdict.UNCONFIRMED),
        (["😀", "a", "b"], Verdict.UNCONFIRMED, Verdict.UNCONFIRMED),
    ],
)
async def test_collated_digests_are_judged_as_far_as_they_can_be(store, paths, intact, altered):
    prefix = await written_elsewhere(store, paths)
    assert await verdicts(store) == [intact]
    await put(store, prefix + "a", b"x")
    assert await verdicts(store) == [altered]
    await store.delete(prefix + "a")
    assert await verdicts(store) == [Verdict.DAMAGED]


def test_ascii_paths_are_ordered_exactly_as_icu_orders_them():
    need(shutil.which("node"), "node on the PATH")
    dice = random.Random(5)
    alphabets = [string.printable[:95], "aAbB1-_./"] * 2000
    paths = list({"".join(dice.choices(each, k=dice.randint(1, 5))) for each in alphabets})
    program = """const paths = JSON.parse(require("fs").readFileSync(0));
        console.log(JSON.stringify(paths.sort((a, b) => a.localeCompare(b, "en"))))"""
    by_icu = subprocess.check_output(["node", "-e", program], input=json.dumps(paths).encode())
    assert sorted(paths, key=collation_key) == json.loads(by_icu)
