"""An upload by manifest: planning which packs the publisher sends, and collecting them afterwards.

The plan has the whole tree, with the places that the new files will have. It builds on the live
version, by content, so neither an unchanged file nor a renamed one is sent again.
"""

import hashlib
import json
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

from gateway.concurrency import Progress, for_each, in_thread, together
from gateway.errors import Problem, PublishError
from gateway.publishing.commit.operations import Site
from gateway.publishing.commit.versions import Version, Versions
from gateway.publishing.files.flat import check_sizes
from gateway.publishing.files.packs import (
    MAX_PACK_FILES,
    Findings,
    Pack,
    Packs,
    Piece,
    grouped,
    mismatch,
)
from gateway.publishing.files.placement import place
from gateway.publishing.files.writer import PackWriter, check_admitted
from gateway.publishing.records import Records
from gateway.site.artifact import Artifact, ArtifactFile, Extent
from gateway.site.content_types import SNIFF_BYTES, is_note, sniffed_type
from gateway.site.index import MAX_INDEX_BYTES, PackName
from gateway.site.keys import LAYOUT, PLAN
from gateway.site.ledger import Layout, Ledger
from gateway.site.plan import Plan, PlanKind
from gateway.site_folder import changed, read_spans
from signer.grants import MAX_OBJECT_BYTES

PAGE_FILES = 500  # Grants for single files are asked for in pages of this many.


class Wanted(NamedTuple):
    pack: Pack
    listing: Extent | None  # If the pack has several pieces, this is where they are listed.


class _Draft(NamedTuple):
    """A plan of which nothing is stored yet."""

    digest: str
    files: list[ArtifactFile]
    uploads: list[Pack]
    writer: PackWriter
    fresh: bool
    fingerprint: str


class Plans:
    def __init__(self, site: Site, kind: PlanKind) -> None:
        self.packs = Packs(site.namespace.storage, site.address)
        self._site = site
        self._kind = kind
        self._records = Records(site.namespace.storage, MAX_INDEX_BYTES)

    async def by_pack(self, manifest: Artifact, *, fresh: bool = False) -> list[Wanted]:
        """Stores a plan, and returns the packs that are still to be sent."""
        draft = await self._draft(manifest, MAX_PACK_FILES, fresh)
        listed = [pack for pack in draft.uploads if len(pack.pieces) > 1]
        listings = await in_thread(lambda: [_encode([pack]) for pack in listed])
        extents, lacking, _ = await together(
            self._write_listings(draft, listings), self._lacking(draft.uploads), self._save(draft)
        )
        places = {pack.name: extent for pack, extent in zip(listed, extents, strict=True)}
        return [Wanted(pack, places.get(pack.name)) for pack in lacking]

    async def by_file(self, manifest: Artifact, *, fresh: bool = False) -> int:
        """Stores a plan in which each file is a pack of its own, and counts its pages."""
        manifest.files = [
            file._replace(parts=()) if file.parts else file for file in manifest.files
        ]
        draft = await self._draft(manifest, 1, fresh)
        pages = await self._write_listings(draft, await in_thread(_pages_of, draft))
        await self._save(draft, pages)
        return len(pages)

    async def find(self, digest: str) -> Plan | None:
        return await self._read(self._key(digest))

    async def page(self, digest: str, number: int) -> list[Pack]:
        """The packs of one file each that a page of the manifest still needs."""
        plan, ledger = await together(self.find(digest), self._site.ledger())
        if not (plan and plan.pages):
            raise no_manifest(self._kind, digest)
        check_admitted(ledger, plan.epoch, plan.bases)
        if number >= len(plan.pages):
            raise PublishError(Problem.BAD_REQUEST, f"page: the last is {len(plan.pages) - 1}")
        return await self._lacking(await read_listing(self.packs, plan.pages[number]))

    async def upload(self, artifact: Artifact, progress: Progress) -> None:
        """Takes the publisher's steps for files that are at hand."""
        wanted, by_path = [each.pack for each in await self.by_pack(artifact)], artifact.by_path()
        advance = progress("Uploading", sum(pack.size for pack in wanted))

        async def send(pack: Pack) -> None:
            spans = [(by_path[path], start, length) for path, start, length, _ in pack.pieces]
            await self.packs.store_bytes(pack, await in_thread(read_spans, spans), changed)
            advance(pack.size)

        await for_each(wanted, send, at_once=3)

    async def collect(self, plan: Plan) -> Artifact:
        """Confirms the packs that were sent, and adds to the files what was found in them."""
        files, tables = await together(
            self.packs.files(plan.tree), for_each(plan.uploads, self.packs.contents)
        )
        by_pack = dict(zip(plan.uploads, tables, strict=True))
        spanning = await in_thread(self._complete, files, by_pack)
        await for_each(spanning, self._check_whole, at_once=2)
        return await in_thread(Artifact, files)

    async def _draft(self, manifest: Artifact, max_pack_files: int, fresh: bool) -> _Draft:
        ledger, state = await together(self._site.ledger(), self._site.state())
        await self._check_layout(manifest)
        live = None if fresh else await Versions(self._site).of(state.head)
        salt = secrets.token_hex(8) if fresh else str(state.revision)
        # Only the commit knows how much of a pack of pages is still live.
        writer = PackWriter(self.packs, ledger.epoch, salt, compacts=False)
        stored = []
        if live and live.index:
            writer.rely_on([live.number], live.index.records())
            stored = await self.packs.files(live.index.tree("source"))

        def cut(pieces: Iterable[Piece]) -> list[Pack]:
            groups, is_private = grouped(pieces, max_pack_files), self._kind == "vault"
            return [Pack.of(each, ledger.epoch, salt, is_private=is_private) for each in groups]

        if self._kind == "prebuilt":
            trusts_types = live is not None and live.record.kind == "prebuilt"
            placing = partial(place, manifest.files, stored, cut, trusts_types=trusts_types)
            files, uploads, untyped = await in_thread(placing)
            await for_each(untyped, partial(self._retype, files))
        else:
            files, uploads = await self._place_vault(manifest, live, ledger, stored, cut)
        basis = [ledger.epoch, salt, max_pack_files, [pack.name for pack in uploads]]
        fingerprint = await in_thread(_fingerprint, basis, manifest)
        if self._kind == "vault":
            await self._count_vault(manifest, fingerprint)
        return _Draft(manifest.digest, files, uploads, writer, fresh, fingerprint)

    async def _place_vault(
        self,
        vault: Artifact,
        live: Version | None,
        ledger: Ledger,
        published: Sequence[ArtifactFile],
        cut: Callable[[Iterable[Piece]], list[Pack]],
    ) -> tuple[list[ArtifactFile], list[Pack]]:
        """Notes and attachments get separate packs, since a version keeps only attachments."""
        notes = [file for file in vault.files if is_note(file.path)]
        attachments = [file for file in vault.files if not is_note(file.path)]
        earlier = await self._sent_before(live, ledger)
        files, uploads = [], []
        for wanted, stored in ((notes, earlier), (attachments, [*earlier, *published])):
            placement = await in_thread(partial(place, wanted, stored, cut, trusts_types=False))
            files += placement.files
            uploads += placement.uploads
        return files, uploads

    async def _sent_before(self, live: Version | None, ledger: Ledger) -> list[ArtifactFile]:
        """The files of the live version's upload, unless the next collection could remove them."""
        if not (live and live.index and live.index.vault):
            return []
        plan = await self._read(PLAN(*self._site.address, self._kind, live.index.vault))
        if not (plan and plan.epoch == ledger.epoch and ledger.admits(plan.epoch, plan.bases)):
            return []
        if not all(await for_each(plan.uploads, self.packs.is_stored)):
            return []  # The same manifest has been sent again since, but its packs have not.
        return [
            file
            for file in (await self.collect(plan)).files
            if all(PackName.parse(extent.pack).epoch == ledger.epoch for extent in file.extents)
        ]

    async def _check_layout(self, manifest: Artifact) -> None:
        if any(file.size > MAX_OBJECT_BYTES for file in manifest.files):
            layout = await self._records.read(LAYOUT, Layout)
            if layout and layout.layout == "worker":
                check_sizes(manifest)

    async def _retype(self, files: list[ArtifactFile], number: int) -> None:
        file = files[number]
        start = (await self.packs.body(file.extents[:1]))[:SNIFF_BYTES]
        files[number] = file._replace(content_type=sniffed_type(file.path, start))

    async def _count_vault(self, vault: Artifact, fingerprint: str) -> None:
        """Only the exact repeat of a plan is free, because it stores nothing more."""
        earlier = await self.find(vault.digest)
        if not (earlier and earlier.fingerprint == fingerprint):
            await self._site.spend("vaults")
            await self._site.spend("vault_bytes", vault.size)

    async def _write_listings(self, draft: _Draft, listings: Sequence[bytes]) -> list[Extent]:
        """They get a pack of their own, which no version will need."""
        writer = PackWriter(self.packs, draft.writer.epoch, draft.writer.salt)
        return await writer.write_records(listings)

    async def _save(self, draft: _Draft, pages: Sequence[Extent] = ()) -> None:
        [tree], _ = await draft.writer.write_trees([draft.files])
        plan = Plan(
            v=1,
            epoch=draft.writer.epoch,
            bases=list(draft.writer.bases),
            fresh=draft.fresh,
            fingerprint=draft.fingerprint,
            tree=tree,
            uploads=[pack.name for pack in draft.uploads],
            pages=pages,
        )
        await self._records.overwrite(self._key(draft.digest), plan)

    async def _lacking(self, packs: Sequence[Pack]) -> list[Pack]:
        are_stored = await for_each((pack.name for pack in packs), self.packs.is_stored)
        return [pack for pack, is_stored in zip(packs, are_stored, strict=True) if not is_stored]

    def _complete(
        self, files: list[ArtifactFile], tables: Mapping[str, list[Findings] | None]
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
                raise PublishError(
                    Problem.UPLOAD_MISSING, f"{file.path!r} was not uploaded"
                ) from None
            blocks = chain.from_iterable(map(Findings.split, found, file.extents))
            content_type = found[0].content_type if self._kind == "prebuilt" else file.content_type
            files[number] = file._replace(content_type=content_type, extents=tuple(blocks))
            if len(found) > 1:
                spanning.append(files[number])
        return spanning

    async def _check_whole(self, file: ArtifactFile) -> None:
        """Content is reused by its hash, so the publisher's word for that is not enough."""
        whole = hashlib.sha256()
        async for block in self.packs.stream(file.extents):
            await in_thread(whole.update, block)
        if whole.hexdigest() != file.sha256:
            raise mismatch(file.path)

    async def _read(self, key: str) -> Plan | None:
        return (await self._records.read_with(key, Plan.decode)).record

    def _key(self, digest: str) -> str:
        """Plans are overwritten, so a token that cannot publish is kept away from the others'."""
        kind = self._kind if self._site.may_publish else f"preview-{self._kind}"
        return PLAN(*self._site.address, kind, digest)


def no_manifest(kind: str, digest: str) -> PublishError:
    message = f"No {kind} manifest of this site has the digest {digest}: send it first"
    return PublishError(Problem.UPLOAD_MISSING, message)


async def read_listing(packs: Packs, listing: Extent) -> list[Pack]:
    rows = json.loads(await packs.body([listing]))
    return [Pack(name, [Piece(*piece) for piece in pieces]) for name, pieces in rows]


def _encode(packs: Sequence[Pack]) -> bytes:
    return json.dumps(packs, ensure_ascii=False, separators=(",", ":")).encode()


def _pages_of(draft: _Draft) -> list[bytes]:
    by_path = {pack.pieces[0].path: pack for pack in draft.uploads}
    paths = sorted(file.path for file in draft.files)
    pages = (paths[start : start + PAGE_FILES] for start in range(0, len(paths), PAGE_FILES))
    return [_encode([by_path[path] for path in page if path in by_path]) for page in pages]


def _fingerprint(basis: object, manifest: Artifact) -> str:
    """The sizes are in it because a manifest's digest leaves them out."""
    sizes = [file.size for file in manifest.files]
    return hashlib.sha256(json.dumps([basis, sizes]).encode()).hexdigest()
