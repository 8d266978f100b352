"""Collecting, and reading back every version that a store has promised to keep."""

import hashlib
import json
import random
import secrets

from gateway.concurrency import silently
from gateway.maintenance.gc.old_versions import collect_store
from gateway.maintenance.gc.purge import purge
from gateway.maintenance.gc.run import Run
from gateway.maintenance.inventory import keys_under
from gateway.publishing.actions.preview import promote, publish_preview
from gateway.publishing.actions.publish import Prebuilt, Submission
from gateway.publishing.actions.restore import restore
from gateway.publishing.actions.retention import set_policy
from gateway.publishing.build.builder import Builder
from gateway.publishing.commit.versions import VersionRecord, Versions
from gateway.publishing.files.flat import store_artifact
from gateway.publishing.files.plans import Plans
from gateway.site.artifact import artifact_digest
from gateway.site.index import Index, decode_page, index_id
from gateway.site.keys import INDEX, LEDGER, PACK, VERSION, Address, artifact_prefix
from gateway.site.ledger import Ledger, Retention
from gateway.site.records import Head, new_operation
from signer.keys import AREAS
from tests.support.sites import artifact_of, publish_flat
from tests.support.stores import get


def noise(seed, size=2000):
    """These bytes are text, so that a search of a folder can find them."""
    return random.Random(seed).randbytes(size // 2).hex().encode()


def files_of(*names):
    """Equal names have equal bodies, so versions share exactly the files that they both name."""
    return {f"{name}.txt": noise(name) for name in names}


async def keep(site, **rules):
    await set_policy(site, Retention(**rules))


async def gc(store, layout="packed", grace=0, **options):
    run = Run(store, grace, **options)
    await collect_store(run, layout)
    return run.report


async def purge_now(store, site, *revisions, layout="packed", **options):
    run = Run(store, 0, **options)
    await purge(run, site.address, revisions, layout)
    return run.report


async def roll_back(site, number):
    builder, state = Builder(site), await site.state()
    version = await builder.versions.find(state, str(number))
    return await restore(builder, version, new_operation(state.revision), {"to": number}, None)


async def preview(site, name, files):
    artifact = artifact_of(files)
    await Plans(site, "prebuilt").upload(artifact, silently)
    submission = Submission(Prebuilt(artifact.digest))
    return await publish_preview(Builder(site), name, {}, submission, secrets.token_hex(16))


async def promote_now(site, name):
    return await promote(Builder(site), name, new_operation((await site.state()).revision), {})


async def publish_as_before_packs(site, served, source):
    """A flat version of Sitegate's own, whose files without snippets are a second artifact."""
    source, operation = artifact_of(source), new_operation((await site.state()).revision)
    await store_artifact(site.namespace.storage, site.namespace.key8, source)
    digests = {"build": source.digest, "source": source.digest}
    record = VersionRecord(v=1, action="publish", kind="prebuilt", **digests)
    await Versions(site).save(operation.id, artifact_of(served).digest, record)
    return await publish_flat(site, served, operation)


async def objects_in(store):
    keys = [key for area in AREAS for key in await keys_under(store, f"{area}/")]
    return {key: await get(store, key) for key in keys}


def losses(objects):
    """What the kept versions lack. This shares no logic with the collector."""
    found = []
    for key, body in objects.items():
        if key.startswith("sites/") or key.endswith(("/receipt.json", "/prepared.json")):
            head = Head.from_wire(json.loads(body))
            if head.site and _is_promised(objects, key, head) and not _is_whole(objects, head):
                found.append(key)
        elif site := LEDGER.parse(key):
            for name, preview in Ledger.decode(body).previews.items():
                if not _packed_digest(objects, Address(*site), preview.index_id):
                    found.append(f"preview {name}")
    return found


def _record_of(objects, head):
    return objects.get(VERSION(head.owner_digest, head.slug, head.operation.id, head.site.digest))


def _is_promised(objects, key, head):
    address = Address(head.key8, head.slug)
    live = json.loads(objects.get(address.head_key, '{"revision": 0}'))["revision"]
    is_kept = not Ledger.decode(objects.get(LEDGER(*address), "{}")).has_expired(head.revision)
    if key.endswith("/prepared.json"):
        # An outside server's prepared operation may be refused, but ours can always finish.
        return is_kept and head.revision > live and _record_of(objects, head) is not None
    return is_kept or head.revision == live


def _is_whole(objects, head):
    address, digests = Address(head.key8, head.slug), {head.site.digest}
    if INDEX(*address, index_id(head)) in objects:
        return _packed_digest(objects, address, index_id(head)) == head.site.digest
    if record := _record_of(objects, head):
        digests.add(json.loads(record)["source"])
    return all(flat_digest(objects, head.key8, digest) == digest for digest in digests)


def flat_digest(objects, key8, digest):
    prefix = artifact_prefix(key8, digest)
    files = {key[len(prefix) :]: body for key, body in objects.items() if key.startswith(prefix)}
    return artifact_of(files).digest


def _packed_digest(objects, address, name):
    """The digest of the served files, or None if any byte of any tree or blob is wrong."""

    def read(extents):
        parts = [objects[PACK(*address, pack)][at : at + size] for pack, at, size, _ in extents]
        if [hashlib.sha256(part).hexdigest() for part in parts] != [e.sha256 for e in extents]:
            raise KeyError
        return b"".join(parts)

    try:
        index, hashes = Index.decode(objects[INDEX(*address, name)]), {}
        for blob in index.contents.values():
            read(blob.extents)
        for role, tree in index.trees.items():
            for file in (file for page in tree for file in decode_page(read([page.extent]))):
                body = read(file.extents)
                hashes |= {file.path: hashlib.sha256(body).hexdigest()} if role == "served" else {}
    except KeyError:
        return None
    return artifact_digest(hashes)
