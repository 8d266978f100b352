"""An upload by manifest: planning which packs the publisher sends, and collecting them afterwards.

The plan has the whole tree, with the places that the new files will have. It builds on the live
version, by content, so neither an unchanged file nor a renamed one is sent again.
"""

import asyncio
import hashlib
import json
import secrets
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from gateway.concurrency import Progress, for_each, in_thread
from gateway.errors import Problem, PublishError
from gateway.publishing.commit.operations import Site
from gateway.publishing.commit.versions import Version, Versions
from gateway.publishing.files.packs import (
    Findings,
    Pack,
    Packs,
    Piece,
    grouped,
    mismatch,
    pieces_of,
)
from gateway.publishing.files.writer import PackWriter, check_admitted
from gateway.publishing.records import Records
from gateway.site.artifact import Artifact, ArtifactFile, Extent
from gateway.site.content_types import SNIFF_BYTES, sniffed_type
from gateway.site.index import BLOCK_BYTES, MAX_INDEX_BYTES, PackName
from gateway.site.keys import PLAN
from gateway.site.ledger import Ledger
from gateway.site.plan import Plan, PlanKind
from gateway.site_folder import changed, read_spans

PAGE_FILES = 500  # Grants for single files are asked for in pages of this many.

_EMPTY_SHA256 = hashlib.sha256().hexdigest()


class Planned(NamedTuple):
    wanted: list[Pack]  # These are not stored yet.
    listings: dict[str, Extent]  # This has the list of pieces of each pack that has several.


class Plans:
    def __init__(self, site: Site, kind: PlanKind) -> None:
        self.packs = Packs(site.namespace.storage, site.address)
        self._site = site
        self._kind = kind
        self._records = Records(site.namespace.storage, MAX_INDEX_BYTES)

    async def make(self, manifest: Artifact, *, by_pack: bool, fresh: bool = False) -> Planned:
        """Without `by_pack`, each file is a pack of its own, and `page` says which are wanted."""
        ledger, state = await asyncio.gather(self._site.ledger(), self._site.state())
        salt = secrets.token_hex(8) if fresh else ""
        # Only the commit knows how much of a pack of pages is still live.
        writer = PackWriter(self.packs, ledger.epoch, salt, compacts=False)
        live = None if fresh else await Versions(self._site).of(state.head)
        stored = await self._reusable(live, ledger, writer)
        files, uploads = await in_thread(self._place, manifest, stored, writer, by_pack)
        del stored  # With many files, each list of them takes tens of megabytes.
        if self._kind == "prebuilt":
            await self._retype(files)
        else:
            await self._count_vault(manifest, uploads, fresh)

        if by_pack:
            listed = [pack for pack in uploads if len(pack.pieces) > 1]
            listings = await in_thread(lambda: [_encode([pack]) for pack in listed])
        else:
            listed, listings = [], await in_thread(_pages_of, manifest, uploads)
        ([tree], _), extents, are_stored = await asyncio.gather(
            writer.write_trees([files]),
            PackWriter(self.packs, writer.epoch, writer.salt).write_records(listings),
            for_each((pack.name for pack in uploads if by_pack), self.packs.is_stored),
        )
        plan = Plan(
            v=1,
            epoch=writer.oldest_epoch,
            bases=list(writer.bases),
            salt=writer.salt,
            tree=tree,
            uploads=[pack.name for pack in uploads],
            pages=[] if by_pack else extents,
        )
        await self._records.overwrite(self._key(manifest.digest), plan)
        return Planned(
            [pack for pack, is_stored in zip(uploads, are_stored, strict=False) if not is_stored],
            {pack.name: extent for pack, extent in zip(listed, extents, strict=False)},
        )

    async def find(self, digest: str) -> Plan | None:
        return (await self._records.read_with(self._key(digest), Plan.decode)).record

    async def page(self, digest: str, number: int) -> list[Pack]:
        """The packs of one file each that a page of the manifest still needs."""
        plan, ledger = await asyncio.gather(self.find(digest), self._site.ledger())
        if not (plan and plan.pages):
            raise no_manifest(self._kind, digest)
        check_admitted(ledger, plan.epoch, plan.bases)
        if number >= len(plan.pages):
            raise PublishError(Problem.BAD_REQUEST, f"page: the last is {len(plan.pages) - 1}")
        packs = await read_listing(self.packs, plan.pages[number])
        are_stored = await for_each((pack.name for pack in packs), self.packs.is_stored)
        return [pack for pack, is_stored in zip(packs, are_stored, strict=True) if not is_stored]

    async def collect(self, plan: Plan) -> Artifact:
        """Confirms the packs that were sent, and adds to the files what was found in them."""
        files, tables = await asyncio.gather(
            self.packs.files(plan.tree), for_each(plan.uploads, self.packs.contents)
        )
        return await in_thread(self._completed, files, dict(zip(plan.uploads, tables, strict=True)))

    async def upload(self, artifact: Artifact, progress: Progress) -> None:
        """Takes the publisher's steps for files that are at hand."""
        wanted, by_path = (await self.make(artifact, by_pack=True)).wanted, artifact.by_path()
        advance = progress("Uploading", sum(pack.size for pack in wanted))

        async def send(pack: Pack) -> None:
            spans = [(by_path[path], start, length) for path, start, length, _ in pack.pieces]
            await self.packs.store_bytes(pack, await in_thread(read_spans, spans), changed)
            advance(pack.size)

        await for_each(wanted, send, at_once=3)

    async def _reusable(
        self, live: Version | None, ledger: Ledger, writer: PackWriter
    ) -> list[ArtifactFile]:
        """Files that are stored already. One has no content type if its type must not be taken."""
        if not (live and live.index):
            return []
        writer.rely_on([live.number], live.index.records())
        files = await self.packs.files(live.index.tree("source"))
        if live.record.kind != "prebuilt" or self._kind != "prebuilt":
            files = [file._replace(content_type="") for file in files]
        # No version keeps a vault's notes, but its last upload has them until it is collected.
        earlier = live.index.vault and self._kind == "vault" and await self.find(live.index.vault)
        if earlier and ledger.admits(earlier.epoch, earlier.bases):
            if not all(await for_each(earlier.uploads, self.packs.is_stored)):
                return files
            pages = (page.extent for page in earlier.tree if _all_since(earlier.epoch, page[1:]))
            writer.rely_on([], pages, earlier.epoch)
            notes = (await self.collect(earlier)).files
            files += (file for file in notes if _all_since(earlier.epoch, file.extents))
        return files

    def _place(
        self, manifest: Artifact, stored: Sequence[ArtifactFile], writer: PackWriter, by_pack: bool
    ) -> tuple[list[ArtifactFile], list[Pack]]:
        """Every file with its extents, and the packs that the new ones make up."""
        by_path = {file.path: file for file in stored}
        differing = {file.sha256 for file in manifest.files if not _is_in(by_path, file)}
        by_content = {(file.sha256, file.size): file for file in stored if file.sha256 in differing}
        new: dict[tuple[str, int, str], ArtifactFile] = {}
        files = []
        for file in manifest.files:
            old = (
                by_path[file.path]
                if _is_in(by_path, file)
                else by_content.get((file.sha256, file.size))
            )
            if file.size == 0 and file.sha256 != _EMPTY_SHA256:
                raise mismatch(file.path)
            if old is None:
                new.setdefault(_twin_key(file), file if by_pack else file._replace(parts=()))
            elif self._kind == "vault":
                file = file._replace(extents=old.extents)
            elif old.path == file.path and old.content_type:
                file = old
            else:
                same_type = _type_key(old.path) == _type_key(file.path)
                file = old._replace(
                    path=file.path, content_type=old.content_type if same_type else ""
                )
            files.append(file)

        pieces = chain(*map(pieces_of, new.values()))
        uploads = writer.plan(grouped(pieces) if by_pack else grouped(pieces, max_files=1))
        places = defaultdict(list)
        for pack in uploads:
            for piece, extent in zip(pack.pieces, pack.extents(), strict=True):
                places[piece.path].append(extent)
        for number, file in enumerate(files):
            if file.size and not file.extents:
                files[number] = file._replace(extents=tuple(places[new[_twin_key(file)].path]))
        return files, uploads

    async def _retype(self, files: list[ArtifactFile]) -> None:
        """Stored bytes under another kind of name have to be looked at again."""

        async def retype(number: int) -> None:
            file = files[number]
            start = (await self.packs.body(file.extents[:1]))[:SNIFF_BYTES]
            files[number] = file._replace(content_type=sniffed_type(file.path, start))

        await for_each([n for n, file in enumerate(files) if not file.content_type], retype)

    async def _count_vault(self, vault: Artifact, uploads: Sequence[Pack], fresh: bool) -> None:
        """An upload that is only being resumed is not counted again."""
        earlier = await self.find(vault.digest)
        if fresh or not (earlier and {pack.name for pack in uploads} <= set(earlier.uploads)):
            await self._site.spend("vaults")
            await self._site.spend("vault_bytes", vault.size)

    def _completed(
        self, files: list[ArtifactFile], tables: dict[str, list[Findings] | None]
    ) -> Artifact:
        rows = {(name, row.offset): row for name, table in tables.items() for row in table or ()}
        for number, file in enumerate(files):
            if not (file.extents and file.extents[0].pack in tables):
                continue
            if any(tables.get(extent.pack, ()) is None for extent in file.extents):
                raise PublishError(Problem.UPLOAD_MISSING, f"{file.path!r} was not uploaded")
            extents: list[Extent] = []
            for each in file.extents:
                extents += rows[each[:2]].split(each) if each.length > BLOCK_BYTES else [each]
            sniffed = rows[file.extents[0][:2]].content_type
            content_type = sniffed if self._kind == "prebuilt" else file.content_type
            files[number] = ArtifactFile(*file[:3], content_type, None, tuple(extents))
        return Artifact(files)

    def _key(self, digest: str) -> str:
        return PLAN(*self._site.address, self._kind, digest)


def no_manifest(kind: str, digest: str) -> PublishError:
    message = f"No {kind} manifest of this site has the digest {digest}: send it first"
    return PublishError(Problem.UPLOAD_MISSING, message)


async def read_listing(packs: Packs, listing: Extent) -> list[Pack]:
    rows = json.loads(await packs.body([listing]))
    return [Pack(name, [Piece(*piece) for piece in pieces]) for name, pieces in rows]


def _encode(packs: Sequence[Pack]) -> bytes:
    return json.dumps(packs, ensure_ascii=False, separators=(",", ":")).encode()


def _pages_of(manifest: Artifact, uploads: Iterable[Pack]) -> list[bytes]:
    by_path, files = {pack.pieces[0].path: pack for pack in uploads}, manifest.files
    pages = (files[start : start + PAGE_FILES] for start in range(0, len(files), PAGE_FILES))
    return [_encode([by_path[f.path] for f in page if f.path in by_path]) for page in pages]


def _is_in(by_path: Mapping[str, ArtifactFile], file: ArtifactFile) -> bool:
    old = by_path.get(file.path)
    return old is not None and old.sha256 == file.sha256 and old.size == file.size


def _type_key(path: str) -> str:
    """Equal bytes have equal content types if their names agree from the first dot on."""
    name = path.rpartition("/")[2]
    return sys.intern(name[max(0, name.find(".")) :])


def _twin_key(file: ArtifactFile) -> tuple[str, int, str]:
    return file.sha256, file.size, _type_key(file.path)


def _all_since(epoch: int, extents: Iterable[Extent]) -> bool:
    return all(PackName.parse(extent.pack).epoch >= epoch for extent in extents)
