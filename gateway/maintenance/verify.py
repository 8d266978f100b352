"""Whether a version's stored files are what its digest says, be it flat or packed."""

import hashlib
import unicodedata
from collections.abc import Mapping
from enum import Enum
from itertools import chain

from pydantic import ValidationError

from gateway.concurrency import for_each
from gateway.errors import DamagedObject
from gateway.maintenance.indexes import (
    PageSummaries,
    file_pages,
    own_extents,
    pack_reader,
    pages_of,
)
from gateway.maintenance.inventory import keys_under
from gateway.pack_reader import GAP_BYTES, RUN_BYTES
from gateway.publishing.commit.versions import VersionRecord
from gateway.site.artifact import ArtifactFile, artifact_digest
from gateway.site.index import Index, Run, runs_of
from gateway.site.keys import VERSION, Address, artifact_prefix
from gateway.site.records import Head, SiteRecord, decode
from gateway.storage.store import Store, Stored, sha256_of
from signer import Refusal


class Verdict(Enum):
    WHOLE = "whole"
    DELETED = "deleted"
    UNCONFIRMED = "unconfirmed"  # Nothing is seen to be wrong, but the digest does not match.
    DAMAGED = "damaged"
    UNREADABLE = "unreadable"


async def verify_packed(store: Store, site: SiteRecord, index: Index) -> None:
    """Reads every byte that the version has, and raises `DamagedObject` if any is wrong."""
    reader, extents = pack_reader(store, Address(site.key8, site.slug)), set(own_extents(index))

    def note(files: list[ArtifactFile]) -> list[ArtifactFile]:
        extents.update(extent for file in files for extent in file.extents)
        return files

    pages = PageSummaries(reader, note)
    await pages.of(pages_of(index))
    hashes = {file.path: file.sha256 for file in chain(*await pages.of(index.tree("served")))}
    if (
        index.digest != site.digest
        or len(hashes) != site.files
        or (
            site.digest not in (artifact_digest(hashes), collated_digest(hashes))
            and all(map(str.isascii, hashes))
        )
    ):
        raise DamagedObject(f"the index of version {site.revision} does not give its digest")
    if unlisted := {extent.pack for extent in extents}.difference(index.packs):
        raise DamagedObject(f"the index of version {site.revision} omits the pack {min(unlisted)}")

    # The hashes of a file's extents do not prove its own, which may be only the publisher's word.
    unproven = {
        (file.sha256, file.extents): file
        for file in chain(*await pages.of(file_pages(index)))
        if [extent.sha256 for extent in file.extents] != [file.sha256]
    }

    async def verify_file(file: ArtifactFile) -> None:
        digest = hashlib.sha256()
        async for block in reader.stream(file.extents):
            digest.update(block)
        if digest.hexdigest() != file.sha256:
            raise DamagedObject(f"{file.path!r} does not have the SHA-256 that its index gives")

    async def verify_run(run: Run) -> None:
        await reader.run(run)

    await for_each(unproven.values(), verify_file)
    extents.difference_update(*(file.extents for file in unproven.values()))
    await for_each(runs_of(sorted(extents), RUN_BYTES, GAP_BYTES), verify_run)


async def judge_artifact(
    store: Store, key8: str, digest: str, head: Head | SiteRecord | None
) -> tuple[Verdict, str]:
    """`head` is the one that names the artifact, or None for a legacy pointer."""

    async def measure(key: str) -> tuple[str, int, str]:
        stored = await _listed(store, key)
        stored.verify(key, sha256 := await sha256_of(stored))
        return key.removeprefix(prefix), stored.info.size, sha256

    prefix, site = artifact_prefix(key8, digest), head.site if head else None
    try:
        files = await for_each(await keys_under(store, prefix), measure)
    except DamagedObject as error:
        return Verdict.DAMAGED, str(error)
    hashes, size = {path: sha256 for path, _, sha256 in files}, sum(size for _, size, _ in files)
    if digest in (artifact_digest(hashes), collated_digest(hashes)):
        return Verdict.WHOLE, ""
    found = f"{prefix} has {len(files):,} files and {size:,} bytes"
    if site and (site.files, site.bytes) != (len(files), size):
        return Verdict.DAMAGED, f"{found}, but its head says {site.files:,} and {site.bytes:,}"
    if len(files) < 2 or all(path.isascii() for path in hashes) or await _is_ours(store, head):
        return Verdict.DAMAGED, f"{found}, and they do not give its digest"
    return Verdict.UNCONFIRMED, (
        f"{found}{', as its head says' if site else ''}, and all can be read. Its digest did not "
        "match: either bytes changed, or its writer sorted the non-ASCII names in another order"
    )


async def _is_ours(store: Store, head: Head | SiteRecord | None) -> bool:
    """Whether Sitegate computed the digest, which is then in code point order."""
    if head is None or (site := head.site) is None:
        return False
    if site.source_digest == f"sha256:{site.digest}":
        return True
    if not isinstance(head, Head):
        return False
    key = VERSION(head.owner_digest, head.slug, head.operation.id, site.digest)
    try:
        if (stored := await store.read(key)) is None:
            return False
        record = VersionRecord.from_wire(decode(await stored.body()))
    except (DamagedObject, Refusal, ValidationError):
        return True  # No other server writes such a record.
    # Restoring another server's version writes a record, but keeps that server's digest.
    return record.kind != "foreign" or record.source != site.digest


async def _listed(store: Store, key: str) -> Stored:
    if stored := await store.read(key):
        return stored
    raise DamagedObject(f"{key} is listed, but is not there")


_BEFORE_LETTERS = " _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$0123456789"
_RANKS = {char: rank - len(_BEFORE_LETTERS) for rank, char in enumerate(_BEFORE_LETTERS)}


def collation_key(path: str) -> tuple[list[int], str, list[bool]]:
    """This imitates ICU, by which the Worker's API server sorts: letters, then accents, then case.

    It is exact for ASCII paths. For others it is a guess, which a matching digest then proves.
    """
    decomposed = unicodedata.normalize("NFD", path)
    bare = "".join(char for char in decomposed if not unicodedata.combining(char))
    letters = [_RANKS.get(char, ord(char)) for char in bare.casefold()]
    return letters, decomposed.casefold(), [char.isupper() for char in bare]


def collated_digest(sha256_by_path: Mapping[str, str]) -> str:
    digest = hashlib.sha256()
    for path in sorted(sha256_by_path, key=collation_key):
        digest.update(f"{path}\0{sha256_by_path[path]}\n".encode())
    return digest.hexdigest()
