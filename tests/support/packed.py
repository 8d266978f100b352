"""Writes a packed version straight into a store, for tests of what reads one."""

import hashlib
import time

from gateway.emulator.sites import head_for
from gateway.site.artifact import Artifact, Extent, file_of
from gateway.site.index import BLOCK_BYTES, Blob, Index, PackName, Page, index_id, paginate
from gateway.site.keys import INDEX, PACK, VERSION, Address
from gateway.site.ledger import Preview
from gateway.site.records import timestamp
from gateway.site.rules import RULE_FILES
from tests.support.stores import put

ADDRESS = Address("abcd1234", "docs")
ROOT = ADDRESS.path


def preview_of(index_id, expires_at="2999-01-01T00:00:00.000Z", revision=0):
    """The ledger's entry for a named preview."""
    facts = {"updated_at": timestamp(time.time()), "files": 1, "bytes": 1, "revision": revision}
    return Preview(index_id=index_id, dns_label=index_id[:32], expires_at=expires_at, **facts)


def packed(files, *, epoch=0, **fields):
    """The index of `files`, and the bytes of its packs by name."""
    artifact, packs = Artifact(file_of(*each) for each in files.items()), {}

    def pack(bodies, block):
        whole, offset, placed = b"".join(bodies), 0, []
        name = str(PackName(epoch, len(whole), hashlib.sha256(whole).hexdigest()[:32]))
        packs[name] = whole
        for body in bodies:
            parts = {offset + at: body[at : at + block] for at in range(0, len(body), block)}
            placed.append(
                tuple(
                    Extent(name, at, len(part), hashlib.sha256(part).hexdigest())
                    for at, part in parts.items()
                )
            )
            offset += len(body)
        return placed

    places = pack([file.source for file in artifact.files], BLOCK_BYTES)
    stored = [file._replace(extents=at) for file, at in zip(artifact.files, places, strict=True)]
    pages = dict(paginate(stored))
    tree = [
        Page(first, at[0]) for first, at in zip(pages, pack(pages.values(), 2**30), strict=True)
    ]
    rules = {
        file.path: Blob(file.sha256, file.extents) for file in stored if file.path in RULE_FILES
    }
    parts = {"trees": {"served": tree}, "rule_files": rules, "contents": {}, "packs": list(packs)}
    return Index(v=1, digest=artifact.digest, epoch=epoch, **parts, **fields), packs


async def go_live(gateway, store, files, *arguments, **options):
    """Makes a packed version of `files` live at `ADDRESS`, and returns its head."""
    head = await put_version(store, ADDRESS, files, *arguments, **options)
    await gateway.storage.get(ADDRESS.head_key)  # Reading it through the proxy renews the stamp.
    return head


async def put_version(store, address, files, revision=1, kind="prebuilt", **fields):
    """`address.key8` must be hex."""
    owner = address.key8 * 8
    index, packs = packed(files, **fields)
    size = sum(map(len, files.values()))
    head = head_for(owner, address.slug, index.digest, revision, len(files), size, time.time())
    objects = {PACK(*address, name): body for name, body in packs.items()}
    objects[INDEX(*address, index_id(head))] = index.encode()
    objects[VERSION(owner, address.slug, head.operation.id, index.digest)] = (
        b'{"kind": "%s"}' % kind.encode()
    )
    for key, body in objects.items():
        await put(store, key, body)
    await put(store, address.head_key, head.encode())
    return head
