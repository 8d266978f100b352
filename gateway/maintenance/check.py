"""Whether every head parses, and every live artifact is what its digest says. Writes nothing.

It is exact for ASCII paths. For others it is a guess, which a matching digest then proves.
"""

import hashlib
import unicodedata
from collections.abc import Mapping
from enum import Enum
from typing import NamedTuple

from pydantic import ValidationError

from gateway.concurrency import Progress, for_each, silently
from gateway.errors import BackendError, DamagedObject
from gateway.maintenance.inventory import keys_under
from gateway.publishing.commit.versions import VersionRecord
from gateway.site.artifact import artifact_digest
from gateway.site.keys import HEAD, POINTER, VERSION, artifact_prefix, site_decided_by
from gateway.site.records import Head, SiteRecord, decode, parse_head, parse_pointer
from gateway.storage.store import Store, Stored, sha256_of
from signer import Refusal
from signer.keys import AREAS


class Verdict(Enum):
    WHOLE = "whole"
    DELETED = "deleted"
    UNCONFIRMED = "unconfirmed"  # nothing is seen to be wrong, but the digest cannot be reproduced
    DAMAGED = "damaged"
    UNREADABLE = "unreadable"


class Finding(NamedTuple):
    key: str  # of the head or the legacy pointer
    verdict: Verdict
    reason: str = ""


async def count_objects(store: Store) -> dict[str, int]:
    """For each area that has any."""
    counts = {area: len(await keys_under(store, f"{area}/")) for area in AREAS}
    return {area: count for area, count in counts.items() if count}


async def check_sites(store: Store, progress: Progress = silently) -> list[Finding]:
    heads = await keys_under(store, HEAD.prefix())
    headed = set(map(site_decided_by, heads)) | {None}
    pointers = [
        key
        for key in await keys_under(store, POINTER.prefix())
        if site_decided_by(key) not in headed
    ]
    advance, findings = progress("Sites", len(heads) + len(pointers)), []
    for key in heads + pointers:
        try:
            findings.append(Finding(key, *await _judge_site(store, key)))
        except Refusal as invalid:
            findings.append(Finding(key, Verdict.DAMAGED, invalid.code.text))
        except DamagedObject as error:
            findings.append(Finding(key, Verdict.DAMAGED, str(error)))
        except BackendError as error:
            findings.append(Finding(key, Verdict.UNREADABLE, str(error)))
        advance(1)
    return findings


async def _judge_site(store: Store, key: str) -> tuple[Verdict, str]:
    if (address := site_decided_by(key)) is None:
        return Verdict.DAMAGED, "this key is no site's head"
    body = await (await _listed(store, key)).body()
    if key == address.pointer_key:
        return await judge_artifact(store, address.key8, parse_pointer(body), None)
    head = parse_head(body, address)
    if head.site:
        return await judge_artifact(store, address.key8, head.site.digest, head)
    return Verdict.DELETED, ""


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
        return True  # no other server writes such a record
    # Restoring another server's version writes a record, but keeps that server's digest.
    return record.kind != "foreign" or record.source != site.digest


async def _listed(store: Store, key: str) -> Stored:
    if stored := await store.read(key):
        return stored
    raise BackendError(f"{key} is listed, but is not there")


_BEFORE_LETTERS = " _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$0123456789"
_RANKS = {char: rank - len(_BEFORE_LETTERS) for rank, char in enumerate(_BEFORE_LETTERS)}


def collation_key(path: str) -> tuple[list[int], str, list[bool]]:
    """Letters decide first, then accents, then case."""
    decomposed = unicodedata.normalize("NFD", path)
    bare = "".join(char for char in decomposed if not unicodedata.combining(char))
    letters = [_RANKS.get(char, ord(char)) for char in bare.casefold()]
    return letters, decomposed.casefold(), [char.isupper() for char in bare]


def collated_digest(sha256_by_path: Mapping[str, str]) -> str:
    digest = hashlib.sha256()
    for path in sorted(sha256_by_path, key=collation_key):
        digest.update(f"{path}\0{sha256_by_path[path]}\n".encode())
    return digest.hexdigest()
