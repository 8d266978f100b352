"""Collecting, and reading back every version that a store has promised to keep."""

import hashlib
import json
import random
import secrets

from gateway.publishing.actions import publish as actions
from gateway.publishing.actions.settings import set_policy
from gateway.publishing.commit import NO_GUARDS
from gateway.publishing.operations import Request
from gateway.site.index import Index, decode_page, index_id
from gateway.site.keys import INDEX, LEDGER, PACK, VERSION, Address, artifact_prefix
from gateway.site.ledger import Ledger, Retention
from gateway.site.records import Head, new_operation
from gateway.site.version import VersionRecord
from signer.keys import AREAS
from tests.support.maintenance import keys_under
from tests.support.sites import artifact_of, publish_flat, upload, write_flat
from tests.support.stores import get


def noise(seed, size=2000):
    """These bytes are text, so that a search of a folder can find them."""
    return random.Random(seed).randbytes(size // 2).hex().encode()


def files_of(*names):
    """Equal names have equal bodies, so versions share exactly the files that they both name."""
    return {f"{name}.txt": noise(name) for name in names}


async def keep(site, **rules):
    await site.do(set_policy, Retention(**rules))


async def roll_back(site, number, operation=None):
    opened = await site.request()
    request = Request(operation or new_operation(opened.seen.revision), {"to": number})
    return await actions.restore(opened, await opened.find(opened.seen, str(number)), request, None)


async def preview(site, name, files):
    submission = await upload(site, files)
    return await site.do(actions.publish_preview, name, submission, secrets.token_hex(16))


async def promote_now(site, name, operation=None):
    request = Request(operation or await site.next_operation(), {})
    return await site.do(actions.promote, name, request, None, None, NO_GUARDS)


async def publish_as_before_packs(site, served, source):
    """A flat version of Sitegate's own, whose files without snippets are a second artifact."""
    source, operation = await write_flat(site, source), await site.next_operation()
    record = VersionRecord(kind="prebuilt", build=source.digest, source=source.digest)
    key = VERSION(site.namespace.owner, site.address.slug, operation.id, artifact_of(served).digest)
    await site.records.create(key, record)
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
        index, served = Index.decode(objects[INDEX(*address, name)]), {}
        for blob in index.contents.values():
            read(blob.extents)
        for role, tree in index.trees.items():
            for file in (file for page in tree for file in decode_page(read([page.extent]))):
                body = read(file.extents)
                served |= {file.path: body} if role == "served" else {}
    except KeyError:
        return None
    return artifact_of(served).digest
