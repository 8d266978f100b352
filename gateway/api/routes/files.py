"""Listing, comparing and downloading the files of versions and previews."""

import base64
import re
from contextlib import aclosing, suppress
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from gateway.api.bodies import PUBLICATION
from gateway.api.call import Call
from gateway.api.endpoint import Routes
from gateway.api.models import InSite, RequestModel, Success
from gateway.concurrency import in_thread, together
from gateway.errors import Problem, PublishError
from gateway.site.artifact import MAX_FILE_BYTES, ArtifactFile
from gateway.site.contract import MAX_LISTED, MAX_READ_BYTES, MAX_READ_PIECES, OPERATION_ID
from gateway.site.index import Stage
from gateway.site.records import OMITTABLE, Digest, Record
from gateway.versions.version import FileDifference, FileSpan, Version, differences
from signer.keys import MAX_KEY_UNITS

_NAMES = "A version's number or id, or a preview's name. `version:` or `preview:` may come first"
_OF_A_VERSION = re.compile(rf"version:|[0-9]|{OPERATION_ID}\Z")
_CONTROL = re.compile(rb"[\x00-\x08\x0b\x0e-\x1f]")

_Name = Annotated[str, Field(min_length=1, max_length=200)]
_Text = Annotated[str | None, *OMITTABLE]

routes = Routes()


class AtStage(InSite):
    stage: Stage = Field(
        "served",
        description="`build` is what was published, `source` has the kept assets too, and "
        "`served` has the snippets and styles too",
    )


class OfVersion(AtStage):
    version: _Name | None = Field(None, description=f"{_NAMES}. By default the live version")


class Paged(AtStage):
    after: str = Field("", max_length=MAX_KEY_UNITS, description="The last reply's `nextAfter`")
    limit: int = Field(1000, ge=1, le=MAX_LISTED, strict=False, description="The most to list")


class PageOfFiles(OfVersion, Paged):
    pass


class PageOfChanges(Paged):
    old: _Name = Field(description=_NAMES)
    new: _Name | None = Field(None, description=f"{_NAMES}. By default the live version")


class WantedPiece(RequestModel):
    path: str = Field(max_length=MAX_KEY_UNITS)
    start: int = Field(0, ge=0, le=MAX_FILE_BYTES)
    length: int = Field(65_536, ge=1, description="Fewer bytes come if the file ends first")


class WantedPieces(RequestModel):
    pieces: list[WantedPiece] = Field(min_length=1, max_length=MAX_READ_PIECES, fail_fast=True)

    @model_validator(mode="after")
    def _fit_a_reply(self) -> Self:
        if sum(piece.length for piece in self.pieces) > MAX_READ_BYTES:
            raise ValueError(f"asks for over {MAX_READ_BYTES // 2**20} MiB")
        return self


class StoredFile(Record):
    path: str
    size: int
    sha256: Digest

    @classmethod
    def of(cls, file: ArtifactFile) -> Self:
        return cls(path=file.path, size=file.size, sha256=file.sha256)


class FileList(Success):
    """In the order of their paths, without regard to letter case."""

    files: list[StoredFile]
    next_after: str | None = Field(description="The `after` of the next page, if there is one")


class FileChange(Record):
    path: str
    change: Literal["added", "changed", "removed"]
    old_size: int | None
    new_size: int | None

    @classmethod
    def of(cls, difference: FileDifference) -> Self:
        path, old, new = difference
        return cls(
            path=path,
            change="changed" if old and new else "added" if new else "removed",
            old_size=old.size if old else None,
            new_size=new.size if new else None,
        )


class ChangeList(Success):
    """In the order of their paths, without regard to letter case."""

    changes: list[FileChange]
    next_after: str | None = Field(description="The `after` of the next page, if there is one")


class ReadPiece(Record):
    """It has `text` if its bytes are UTF-8 text, and otherwise `base64`."""

    text: _Text = None
    base64: _Text = None


class PiecesRead(Success):
    """In the order that they were asked for."""

    pieces: list[ReadPiece]


@routes.add("GET", "/sites/{slug}/files", scope="sites:read")
async def list_files(call: Call[PageOfFiles, None]) -> FileList:
    """List the files of a version or a preview, with their sizes and hashes."""
    await call.caller.hold(call.service.downloads)
    params, found = call.params, list[ArtifactFile]()
    version = await _open(call, params.version)
    async with aclosing(version.walk(params.stage, params.after)) as following:
        while len(found) <= params.limit and (file := await anext(following, None)):
            found.append(file)
    files = await in_thread(lambda: list(map(StoredFile.of, found[: params.limit])))
    return FileList(files=files, next_after=files[-1].path if found[params.limit :] else None)


@routes.add("GET", "/sites/{slug}/diff", scope="sites:read")
async def diff_files(call: Call[PageOfChanges, None]) -> ChangeList:
    """List the files that differ between two versions or previews."""
    await call.caller.hold(call.service.downloads)
    params = call.params
    old, new = await together(_open(call, params.old), _open(call, params.new))
    found = await differences(old, new, params.stage, params.limit + 1, params.after)
    changes = await in_thread(lambda: list(map(FileChange.of, found[: params.limit])))
    last = changes[-1].path if found[params.limit :] else None
    return ChangeList(changes=changes, next_after=last)


@routes.add("POST", "/sites/{slug}/files/read", scope="sites:read", limits=PUBLICATION)
async def read_files(call: Call[OfVersion, WantedPieces]) -> PiecesRead:
    """Read pieces of the files of a version or a preview, up to 4 MiB in all. Nothing changes."""
    await call.caller.hold(call.service.downloads)
    spans = [FileSpan(piece.path, piece.start, piece.length) for piece in call.body.pieces]
    bodies = await (await _open(call, call.params.version)).read(spans, call.params.stage)
    return PiecesRead(pieces=await in_thread(lambda: list(map(_piece, spans, bodies))))


async def _open(call: Call[InSite, object], name: str | None) -> Version:
    site = call.site
    if name is None:
        if live := await site.live():
            return live
        raise PublishError(Problem.NOT_FOUND, "No site is live at this slug")
    if _OF_A_VERSION.match(name):
        return await site.find(site.seen, name.removeprefix("version:"))
    return await site.open_index((await site.preview(name.removeprefix("preview:"))).index_id)


def _piece(span: FileSpan, body: bytes | None) -> ReadPiece:
    if body is None:
        raise PublishError(Problem.NOT_FOUND, f"There is no file {span.path!r}")
    # JSON would take six bytes for each control character.
    if not _CONTROL.search(body):
        with suppress(UnicodeDecodeError):
            return ReadPiece(text=body.decode())
    return ReadPiece(base64=base64.b64encode(body).decode())
