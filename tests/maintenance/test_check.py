import hashlib
import json
import random
import shutil
import string
import subprocess

import pytest

from gateway.maintenance import inventory
from gateway.maintenance.check import check_sites
from gateway.maintenance.layout import set_layout
from gateway.maintenance.verify import Verdict, collation_key
from gateway.site.artifact import artifact_digest
from gateway.site.records import SiteRecord, timestamp
from tests.support.api import Publisher
from tests.support.needs import need
from tests.support.sites import delete, new_site, publish_flat
from tests.support.stores import damage_bodies, fail, get, nothing, put, query

pytestmark = pytest.mark.anyio

FILES = {"index.html": b"home", "a/b.css": b"style", "漢.html": b"han"}


async def verdicts(store):
    return [finding.verdict for finding in await check_sites(store)]


async def written_elsewhere(store, paths, key8="abcd1234", slug="a"):
    """A site as the Worker's API server leaves it, with its files digested in the order given."""
    hashes = {path: hashlib.sha256(path.encode()).hexdigest() for path in paths}
    lines = "".join(f"{path}\0{sha256}\n" for path, sha256 in hashes.items())
    digest, moment = hashlib.sha256(lines.encode()).hexdigest(), timestamp(0)
    assert digest != artifact_digest(hashes)
    for path in paths:
        await put(store, f"s/{key8}/{digest}/{path}", path.encode())
    counts = {"notes": 0, "files": len(paths), "bytes": len("".join(paths).encode())}
    names = {"slug": slug, "key8": key8, "digest": digest, "source_digest": f"sha256:{0:064}"}
    head = SiteRecord(v=1, revision=1, created_at=moment, updated_at=moment, **counts, **names)
    await put(store, f"sites/{key8}/{slug}.json", head.encode())
    return f"s/{key8}/{digest}/"


async def test_live_and_deleted_sites_pass_and_nothing_is_written(gateway, store, monkeypatch):
    monkeypatch.setattr(inventory, "_PAGE", 2)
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
