"""An upload by manifest: placing its files, planning the packs to be sent, and collecting those.

A manifest builds on the live version by content, so neither an unchanged file nor a renamed one is
sent again. It may list only how it differs from the live build.
"""

import asyncio
import hashlib
import json
import sys
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from cachetools import TTLCache

from gateway.concurrency import for_each, in_thread, swap_attempts, together
from gateway.errors import BackendError, DamagedObject, Problem, PublishError
from gateway.publishing.commit import check_admitted, check_layout, unless_overtaken
from gateway.publishing.packs import Findings, Pack, Piece, mismatch, pieces_of, read_findings
from gateway.publishing.site import OpenSite
from gateway.publishing.writer import PackWriter
from gateway.site.artifact import Artifact, ArtifactFile, Extent, checked_artifact, fingerprint
from gateway.site.content_types import SNIFF_BYTES, is_note, sniffed_type
from gateway.site.contract import MAX_SITE_FILES
from gateway.site.index import PackName, Plan, PlanKind
from gateway.site.keys import PLAN, Address
from gateway.site.version import Json
from gateway.versions.packed import PackedVersion
from gateway.versions.packs import PackReader
from gateway.versions.version import Version

_EMPTY_SHA256 = hashlib.sha256().hexdigest()
_BASE_SECONDS = 60
_OVERHEAD_FILES = 100  # An open version takes as much memory as this many more files would.


class Manifest(NamedTuple):
    files: Sequence[ArtifactFile]  # a small one may have its bytes with it
    fresh: bool = False  # reuse nothing that is stored
    base: int | None = None  # the live version, if the files of its build are meant too,
    removed: Collection[int] = ()  # apart from those at these positions


class Wanted(NamedTuple):
    pack: Pack
    listing: Extent | None  # where its pieces are listed, if it has several


async def live_build(site: OpenSite) -> PackedVersion | None:
    """Returns the live version, if a manifest of prebuilt files may name it as its base."""
    live = await site.live()
    return live if isinstance(live, PackedVersion) and live.record.kind == "prebuilt" else None


class Bases:
    """Tells publishers of the live builds, and keeps each open for the change that will follow."""

    def __init__(self) -> None:
        self._opened: TTLCache[Address, Version] = TTLCache(
            MAX_SITE_FILES + _OVERHEAD_FILES, _BASE_SECONDS, getsizeof=_weight
        )

    async def fingerprints(self, site: OpenSite) -> str | None:
        """Returns the fingerprints of the live build, if it can be read and can be a base."""
        self._opened.pop(site.address, None)
        with suppress(DamagedObject):
            if live := await live_build(site):
                files = await live.files("build")
                self._opened[site.address] = live
                asyncio.get_running_loop().call_later(_BASE_SECONDS + 1, self._opened.expire)
                return await in_thread(lambda: "".join(map(fingerprint, files)))
        return None

    def hand_to(self, site: OpenSite) -> None:
        """Gives a request what an earlier one has read, if that version is still the live one."""
        if (opened := self._opened.pop(site.address, None)) and opened.head == site.seen.head:
            site.remember(opened)
            site.packs = opened.packs


def _weight(version: Version) -> int:
    return version.site.files + _OVERHEAD_FILES


async def place(site: OpenSite, manifest: Manifest) -> Artifact:
    """Returns all the files of a prebuilt site. Those with stored content have their extents."""
    live, base = None if manifest.fresh else await site.live(), await live_build(site)
    unchanged: list[ArtifactFile] = []
    if manifest.base is not None:
        if not (live and base and base.number == manifest.base):
            raise PublishError(Problem.UPLOAD_MISSING, "The base is not live: list every file")
        removed, listed = set(manifest.removed), {file.path for file in manifest.files}
        old = enumerate(await base.files("build"))
        unchanged = [file for at, file in old if at not in removed and file.path not in listed]
    stored = await live.files("source") if isinstance(live, PackedVersion) else ()
    files, untyped = await in_thread(_reusing, manifest.files, stored, base is not None)

    async def retype(number: int) -> None:
        file = files[number]
        start = (await site.packs.join(file.extents[:1]))[:SNIFF_BYTES]
        files[number] = file._replace(content_type=sniffed_type(file.path, start))

    await for_each(untyped, retype)
    return await in_thread(checked_artifact, files, unchanged)


async def make_plan(site: OpenSite, kind: PlanKind, manifest: Manifest) -> tuple[str, list[Wanted]]:
    """Stores a plan. Returns the manifest's digest, and the packs that are still to be sent."""
    base = None if manifest.fresh else await site.live()
    writer = PackWriter(
        site, base if isinstance(base, PackedVersion) else None, fresh=manifest.fresh
    )
    async with unless_overtaken(site):
        if kind == "vault":
            artifact, groups = await _place_vault(site, manifest)
        else:
            artifact = await place(site, manifest)
            groups = [artifact.files]
            if site.actor.may_publish:
                await check_layout(site, artifact.files)
    files, uploads = await in_thread(_assign_packs, groups, writer, kind == "vault")

    # The sizes are in the fingerprint because a manifest's digest leaves them out.
    basis = [writer.epoch, writer.salt, [p.name for p in uploads], [f.size for f in artifact.files]]
    plan_id = hashlib.sha256(await in_thread(lambda: json.dumps(basis).encode())).hexdigest()
    key, names = _plan_key(site, kind, artifact.digest), [pack.name for pack in uploads]
    earlier, are_stored = await together(
        site.records.read(key, Plan), for_each(names, site.packs.has)
    )
    # Only the exact repeat of a plan is free, because it stores nothing more.
    is_repeat = earlier is not None and earlier.fingerprint == plan_id
    if kind == "vault" and not is_repeat:
        await site.spend("vaults")
        await site.spend("vault_bytes", artifact.size)

    lacking = [pack for pack, is_stored in zip(uploads, are_stored, strict=True) if not is_stored]
    listed = [pack for pack in lacking if len(pack.pieces) > 1]
    # The listings get a pack of their own, which no version will need.
    listings = await writer.write_records(await in_thread(lambda: list(map(_encode, listed))))
    # Only the commit knows how much of a pack of pages is still live.
    [tree], _ = await writer.write_trees([[] if is_repeat else files], compacts=False)
    await writer.flush()
    if not is_repeat:
        facts: Json = {"epoch": writer.epoch, "bases": [*writer.bases], "fresh": manifest.fresh}
        await _save(site, key, Plan(v=1, **facts, fingerprint=plan_id, tree=tree, uploads=names))
    places = {pack.name: extent for pack, extent in zip(listed, listings, strict=True)}
    return artifact.digest, [Wanted(pack, places.get(pack.name)) for pack in lacking]


async def find_plan(site: OpenSite, kind: PlanKind, digest: str) -> Plan:
    if (plan := await site.records.read(_plan_key(site, kind, digest), Plan)) is None:
        message = f"No {kind} manifest of this site has the digest {digest}: send it first"
        raise PublishError(Problem.UPLOAD_MISSING, message)
    check_admitted(site.seen.ledger, plan.epoch, plan.bases)
    return plan


async def collect(packs: PackReader, kind: PlanKind, plan: Plan) -> list[ArtifactFile]:
    """Confirms the packs that were sent, and returns the files with what was found in them."""
    files, tables = await together(
        packs.files(plan.tree), for_each(plan.uploads, lambda name: read_findings(packs, name))
    )
    spanning = await in_thread(_complete, files, dict(zip(plan.uploads, tables, strict=True)), kind)

    async def check_whole(file: ArtifactFile) -> None:
        # Content is reused by its hash, so the publisher's word for that is not enough.
        if await packs.sha256(file.extents) != file.sha256:
            raise mismatch(file.path)

    await for_each(spanning, check_whole, at_once=2)
    return files


async def read_listing(packs: PackReader, listing: Extent) -> Pack:
    [(name, pieces)] = json.loads(await packs.join([listing]))
    return Pack(name, [Piece(*piece) for piece in pieces])


def _encode(pack: Pack) -> bytes:
    return json.dumps([pack], ensure_ascii=False, separators=(",", ":")).encode()


def _plan_key(site: OpenSite, kind: PlanKind, digest: str) -> str:
    # Plans are overwritten, so a token that cannot publish is kept away from the others'.
    return PLAN(*site.address, kind if site.actor.may_publish else f"preview-{kind}", digest)


async def _save(site: OpenSite, key: str, plan: Plan) -> None:
    """Stores a plan. R2 takes one write a second to a key, so a twin's write has to do as well."""
    async for _ in swap_attempts():
        if await site.records.swap(key, plan, None):
            return
        stored = await site.records.read(key, Plan)
        if stored and stored.fingerprint == plan.fingerprint:
            return
    raise BackendError(f"Storage failed to write {key}")


async def _place_vault(
    site: OpenSite, manifest: Manifest
) -> tuple[Artifact, list[list[ArtifactFile]]]:
    """Returns the vault, and its notes apart from its attachments, which a version may keep."""
    vault = await in_thread(checked_artifact, manifest.files)
    earlier: Sequence[ArtifactFile] = ()
    published: Sequence[ArtifactFile] = ()
    if not manifest.fresh and isinstance(live := await site.live(), PackedVersion):
        earlier, published = await together(_sent_before(site, live), live.files("source"))
    notes = [file for file in vault.files if is_note(file.path)]
    attachments = [file for file in vault.files if not is_note(file.path)]
    return vault, [
        (await in_thread(_reusing, wanted, stored, False))[0]
        for wanted, stored in ((notes, earlier), (attachments, [*earlier, *published]))
    ]


async def _sent_before(site: OpenSite, live: PackedVersion) -> list[ArtifactFile]:
    """Returns the files of the live version's upload, unless a collection could remove them."""
    ledger, key = site.seen.ledger, PLAN(*site.address, "vault", live.index.vault)
    plan = await site.records.read(key, Plan) if live.index.vault else None
    if not (plan and plan.epoch == ledger.epoch and ledger.admits(plan.epoch, plan.bases)):
        return []
    if not all(await for_each(plan.uploads, site.packs.has)):
        return []  # The same manifest has been sent again since, but its packs have not.
    return [
        file
        for file in await collect(site.packs, "vault", plan)
        if all(PackName.parse(extent.pack).epoch == ledger.epoch for extent in file.extents)
    ]


def _reusing(
    files: Sequence[ArtifactFile], stored: Sequence[ArtifactFile], trusts_types: bool
) -> tuple[list[ArtifactFile], list[int]]:
    """Gives files the extents of stored ones with their content, at their own path if possible.

    Also returns the positions of those that have stored content, but no type yet for their name.
    """
    sought = {file.sha256 for file in files}
    matching = [old for old in stored if old.sha256 in sought]
    by_path = {old.path: old for old in matching}
    by_content = {(old.sha256, old.size): old for old in matching}
    placed, untyped = [], []
    for file in files:
        if file.size == 0 and file.sha256 != _EMPTY_SHA256:
            raise mismatch(file.path)
        old = by_path.get(file.path)
        if not (old and (old.sha256, old.size) == (file.sha256, file.size)):
            old = by_content.get((file.sha256, file.size))
        if old is None:
            placed.append(file)
        elif trusts_types and old.path == file.path:
            placed.append(old)
        elif trusts_types and _ending(old.path) == _ending(file.path):
            placed.append(old._replace(path=file.path))
        else:
            untyped.append(len(placed))
            placed.append(file._replace(extents=old.extents))
    return placed, untyped


def _assign_packs(
    groups: Sequence[Sequence[ArtifactFile]], writer: PackWriter, is_private: bool
) -> tuple[list[ArtifactFile], list[Pack]]:
    """Gives each file that is not stored a place in a pack to be sent. Groups share no pack."""
    placed, uploads = [], []
    for files in groups:
        new: dict[tuple[str, int, str], ArtifactFile] = {}
        for file in files:
            if not file.extents:
                new.setdefault(_twin_key(file), file)
        packs = writer.cut(chain.from_iterable(map(pieces_of, new.values())), is_private=is_private)
        extents: dict[str, tuple[Extent, ...]] = defaultdict(tuple)
        for pack in packs:
            for piece, extent in zip(pack.pieces, pack.extents(), strict=True):
                extents[piece.path] += (extent,)
        uploads += packs
        placed += [
            file if file.extents else file._replace(extents=extents[new[_twin_key(file)].path])
            for file in files
        ]
    return placed, uploads


def _complete(
    files: list[ArtifactFile], tables: Mapping[str, list[Findings] | None], kind: PlanKind
) -> list[ArtifactFile]:
    """Gives each new file its blocks and its type. Returns those that span packs."""
    rows = {(name, row.offset): row for name, table in tables.items() for row in table or ()}
    spanning = []
    for number, file in enumerate(files):
        if not (file.extents and file.extents[0].pack in tables):
            continue
        try:
            found = [rows[extent.pack, extent.offset] for extent in file.extents]
        except KeyError:
            raise not_uploaded(file.path) from None
        blocks = chain.from_iterable(map(Findings.split, found, file.extents))
        content_type = found[0].content_type if kind == "prebuilt" else file.content_type
        files[number] = file._replace(content_type=content_type, extents=tuple(blocks))
        if len(found) > 1:
            spanning.append(files[number])
    return spanning


def not_uploaded(path: str) -> PublishError:
    return PublishError(Problem.UPLOAD_MISSING, f"{path!r} was not uploaded, or has expired")


def _ending(path: str) -> str:
    """Returns the name from its first dot on, which with the bytes decides the content type."""
    name = path.rpartition("/")[2]
    return sys.intern(name[max(0, name.find(".")) :])


def _twin_key(file: ArtifactFile) -> tuple[str, int, str]:
    return file.sha256, file.size, _ending(file.path)
