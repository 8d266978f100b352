"""Writes a packed version straight into a store, for tests of what reads one."""

import hashlib

from gateway.site.artifact import Artifact, Extent, file_of
from gateway.site.index import BLOCK_BYTES, Blob, Index, PackName, Page, paginate
from gateway.site.rules import RULE_FILES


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
