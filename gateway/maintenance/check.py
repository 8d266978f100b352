"""Whether every head parses, and every live artifact is what its digest says. Writes nothing."""

from enum import Enum
from typing import NamedTuple

from gateway.fan_out import for_each
from gateway.maintenance.collation import collated_digest
from gateway.maintenance.inventory import keys_under
from gateway.publishing.artifact import artifact_digest
from gateway.publishing.progress import Progress, silently
from gateway.site.address import Address, artifact_prefix, site_decided_by
from gateway.site.records import SiteRecord, parse_head, parse_pointer
from gateway.storage.errors import StoreError
from gateway.storage.store import Store, Stored
from gateway.storage.transfer import sha256_of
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
    heads = await keys_under(store, "sites/")
    headed = set(map(site_decided_by, heads)) | {None}
    pointers = [key for key in await keys_under(store, "m/") if site_decided_by(key) not in headed]
    advance, findings = progress("Sites", len(heads) + len(pointers)), []
    for key in heads + pointers:
        try:
            findings.append(Finding(key, *await _judge_site(store, key)))
        except Refusal as invalid:
            findings.append(Finding(key, Verdict.DAMAGED, invalid.code.text))
        except StoreError as error:
            findings.append(Finding(key, Verdict.UNREADABLE, str(error)))
        advance(1)
    return findings


async def _judge_site(store: Store, key: str) -> tuple[Verdict, str]:
    if (address := site_decided_by(key)) is None:
        return Verdict.DAMAGED, "this key is no site's head"
    body = await (await _listed(store, key)).body()
    if key == address.pointer_key:
        return await _judge_artifact(store, address, parse_pointer(body), None)
    if site := parse_head(body, address).site:
        return await _judge_artifact(store, address, site.digest, site)
    return Verdict.DELETED, ""


async def _judge_artifact(
    store: Store, address: Address, digest: str, site: SiteRecord | None
) -> tuple[Verdict, str]:
    async def measure(key: str) -> tuple[str, int, str]:
        stored = await _listed(store, key)
        return key.removeprefix(prefix), stored.info.size, await sha256_of(stored)

    prefix = artifact_prefix(address.key8, digest)
    files = await for_each(await keys_under(store, prefix), measure)
    hashes, size = {path: sha256 for path, _, sha256 in files}, sum(size for _, size, _ in files)
    if digest in (artifact_digest(hashes), collated_digest(hashes)):
        return Verdict.WHOLE, ""
    found = f"{prefix} has {len(files):,} files and {size:,} bytes"
    if site and (site.files, site.bytes) != (len(files), size):
        return Verdict.DAMAGED, f"{found}, but its head says {site.files:,} and {site.bytes:,}"
    # Only a folder published by Sitegate is its own source, and that is in code point order.
    is_ours = site is not None and site.source_digest == f"sha256:{digest}"
    if is_ours or len(files) < 2 or all(path.isascii() for path in hashes):
        return Verdict.DAMAGED, f"{found}, and they do not give its digest"
    return Verdict.UNCONFIRMED, (
        f"{found}{', as its head says' if site else ''}, and all can be read. Its digest did not "
        "match: either bytes changed, or its writer sorted the non-ASCII names in another order"
    )


async def _listed(store: Store, key: str) -> Stored:
    if stored := await store.read(key):
        return stored
    raise StoreError(f"{key} is listed, but is not there")
