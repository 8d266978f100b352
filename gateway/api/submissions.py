"""The bodies that bring new files: a manifest, and a publication or a preview."""

import base64
import math
import unicodedata
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import Discriminator, Field, Tag, ValidateAs, field_validator, model_validator
from pydantic.alias_generators import to_camel

from gateway.api.call import Call
from gateway.api.models import Decorations, InSite, RequestModel
from gateway.concurrency import in_thread
from gateway.errors import Problem, PublishError
from gateway.publishing.actions.publish import Prebuilt, Submission
from gateway.publishing.packs import mismatch
from gateway.publishing.uploads import Manifest
from gateway.publishing.vaults import Vault, check_vault_path
from gateway.render.markdown.options import VaultOptions
from gateway.site.artifact import PACK_BYTES, ArtifactFile, file_of
from gateway.site.content_types import SNIFF_BYTES, content_type_of, sniffed_type
from gateway.site.contract import COMMIT, MAX_REQUEST_FILES, MAX_SITE_FILES
from gateway.site.records import (
    MAX_SAFE_INTEGER,
    MAX_TITLE,
    Digest,
    OperationId,
    Revision,
    check_units,
)
from gateway.site.version import Label, Provenance, decorations_in
from signer.keys import MAX_KEY_UNITS

MAX_GLOBS = 16
MAX_GLOB_LENGTH = 200
MAX_UPLOADS = 32
MAX_INLINE_BYTES = 4 * 2**20

_OPTIONS = tuple(VaultOptions.model_fields)
_VAULT_ONLY = {"files", "vault", *map(to_camel, _OPTIONS)} - {"title"}


class ListedFile(RequestModel):
    path: str = Field(
        max_length=MAX_KEY_UNITS, description="In Unicode NFC, with `/` between its parts"
    )
    size: int = Field(ge=0)
    sha256: Digest
    parts: list[Digest] = Field(
        default_factory=list,
        description="For a file over 8 MiB, the SHA-256 of each 8 MiB. Needed over 64 MiB",
    )

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not unicodedata.is_normalized("NFC", self.path):
            raise ValueError(f"{self.path!a} is not in Unicode NFC")
        if self.parts and len(self.parts) != (count := math.ceil(self.size / PACK_BYTES)):
            raise ValueError(f"{self.path!r} has {count} parts of 8 MiB")
        return self

    def file(self) -> ArtifactFile:
        file = ArtifactFile(self.path, self.size, self.sha256, content_type_of(self.path))
        return file._replace(parts=tuple(self.parts)) if self.size > PACK_BYTES else file


class SentFile(ListedFile):
    base64: str | None = Field(None, description="Its bytes, unless the live version has them")

    def file(self) -> ArtifactFile:
        if self.base64 is None:
            return super().file()
        file = file_of(self.path, body := bytes_of(self.path, Encoded(base64=self.base64)))
        if (file.size, file.sha256) != (self.size, self.sha256):
            raise mismatch(self.path)
        return file._replace(content_type=sniffed_type(self.path, body[:SNIFF_BYTES]))


class Changes(RequestModel):
    """A list of files. With a `base`, the live build's other files are meant too."""

    # Each is converted as soon as it is valid, since a model takes five times a tuple's memory.
    files: list[Annotated[ArtifactFile, ValidateAs(SentFile, SentFile.file)]] = Field(
        max_length=MAX_SITE_FILES, fail_fast=True
    )
    base: Revision | None = Field(None, description="The live revision, if `files` adds to it")
    removed: list[Annotated[int, Field(ge=0)]] = Field(
        [], fail_fast=True, description="The positions of its fingerprints whose files are gone"
    )

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not (self.files or self.base):
            raise PublishError(Problem.BAD_FILES, "files needs at least one file")
        paths: set[str] = set()
        for file in self.files:
            if file.path in paths:
                raise PublishError(Problem.BAD_FILES, f"{file.path!r} is listed twice")
            paths.add(file.path)
        return self

    def manifest(self, call: Call[InSite, object], fresh: bool = False) -> Manifest:
        if self.base:  # Files that are kept unseen could be shown in a preview.
            call.actor.require("sites:read")
            call.service.bases.hand_to(call.site)
        return Manifest(self.files, fresh, self.base, self.removed)


class Encoded(RequestModel):
    base64: str


class Uploaded(RequestModel):
    upload: OperationId = Field(description="The id of an upload")


def _form_of(entry: object) -> str:
    if isinstance(entry, dict):
        return "{upload}" if "upload" in entry else "{base64}"
    return "text"


_File = Annotated[
    Annotated[str, Tag("text")]
    | Annotated[Encoded, Tag("{base64}")]
    | Annotated[Uploaded, Tag("{upload}")],
    Discriminator(_form_of),
]


class NewFiles(Decorations, VaultOptions):
    """Has exactly one of `files`, `vault` and `artifact`. Of a vault's options, the last takes
    only `title`.
    """

    problems: ClassVar = {
        **Decorations.problems,
        "files": Problem.BAD_FILES,
        "selection": Problem.BAD_SELECTION,
    }

    files: (
        Annotated[
            dict[str, _File], Field(min_length=1, max_length=MAX_REQUEST_FILES, fail_fast=True)
        ]
        | None
    ) = Field(None, description="Markdown notes and their attachments, by path")
    vault: Digest | None = Field(None, description="The digest of an uploaded vault")
    artifact: Digest | None = Field(None, description="The digest of an uploaded prebuilt site")
    changes: Changes | None = Field(None, description="The artifact's files, in place of an upload")
    keep_assets: list[Annotated[str, Field(min_length=1, max_length=MAX_GLOB_LENGTH)]] = Field(
        [], max_length=MAX_GLOBS, description="Globs for files of the live build to keep this once"
    )
    label: Label | None = Field(None, description="For the list of versions or previews")
    commit: Annotated[str, Field(pattern=f"^{COMMIT}$")] | None = Field(
        None, description="The commit that it was built from"
    )
    sequence: Annotated[int, Field(ge=0, le=MAX_SAFE_INTEGER)] | None = Field(
        None, description="The build's number. It is refused if a higher one has been published"
    )
    project: Digest | None = Field(None, description="Any digest that stands for its project")

    @model_validator(mode="before")
    @classmethod
    def _has_one_source(cls, body: Any) -> Any:
        if isinstance(body, dict):
            if sum(body.get(name) is not None for name in ("files", "vault", "artifact")) != 1:
                raise ValueError("needs exactly one of files, vault and artifact")
            if body.get("artifact") and (unused := body.keys() & _VAULT_ONLY):
                raise ValueError(f"cannot have {min(unused)[:80]!r} beside artifact")
            if body.get("changes") and not body.get("artifact"):
                raise ValueError("can have changes only beside artifact")
        return body

    @field_validator("title")
    @classmethod
    def _fits_a_head(cls, title: str | None) -> str | None:
        return check_units(title, MAX_TITLE)

    @field_validator("selection", mode="before")
    @classmethod
    def _without_empty_scopes(cls, selection: Any) -> Any:
        """Drops an empty `repositoryScopes`, which asks for nothing. Any other is refused."""
        if isinstance(selection, dict) and selection.get("repositoryScopes") == []:
            return {name: value for name, value in selection.items() if name != "repositoryScopes"}
        return selection

    @field_validator("files", mode="before")
    @classmethod
    def _has_usable_paths(cls, files: Any) -> Any:
        """Paths are checked first, because each error in an entry holds a copy of its path."""
        for path in files if isinstance(files, dict) else ():
            check_vault_path(path)
        return files

    @model_validator(mode="after")
    def _files_fit(self) -> Self:
        _sent_files(self.files or {})
        return self


async def submission_in(call: Call[InSite, NewFiles], *, is_preview: bool = False) -> Submission:
    body = call.body
    files: Prebuilt | Vault
    if body.artifact:
        call.actor.require_trust()
        manifest = body.changes.manifest(call) if body.changes else None
        files = Prebuilt(body.artifact, manifest, body.title)
    else:
        options = VaultOptions.model_construct(**{name: getattr(body, name) for name in _OPTIONS})
        sent = await in_thread(_sent_files, body.files or {})
        files = Vault(body.vault, sent, options, call.caller.origin)
    # Kept files may be behind a password or a rule, and a preview or its report would show them.
    if body.keep_assets and is_preview and "sites:read" not in call.actor.scopes:
        message = "Keeping the live site's files in a preview needs the scope sites:read too"
        raise PublishError(Problem.FORBIDDEN, message)
    provenance = Provenance(commit=body.commit, sequence=body.sequence, project=body.project)
    return Submission(files, decorations_in(call.raw), body.keep_assets, body.label, provenance)


def _sent_files(files: Mapping[str, _File]) -> dict[str, bytes | str]:
    uploads = {path: it.upload for path, it in files.items() if isinstance(it, Uploaded)}
    inline = ((path, it) for path, it in files.items() if not isinstance(it, Uploaded))
    bodies = {path: bytes_of(path, it, Problem.BAD_FILES) for path, it in inline}
    if len(uploads) > MAX_UPLOADS:
        raise PublishError(Problem.BAD_FILES, f"files has over {MAX_UPLOADS} uploads")
    if sum(map(len, bodies.values())) > MAX_INLINE_BYTES:
        message = f"files has over {MAX_INLINE_BYTES // 2**20} MiB inline: use uploads"
        raise PublishError(Problem.BAD_FILES, message)
    return {**bodies, **uploads}


def bytes_of(name: str, entry: str | Encoded, problem: Problem = Problem.BAD_REQUEST) -> bytes:
    """Returns an entry's bytes. Base64 may be wrapped, unpadded or URL-safe, as for the Worker."""
    try:
        if isinstance(entry, str):
            return entry.encode()
        digits = entry.base64.encode("ascii").translate(None, b" \t\r\n").rstrip(b"=")
        return base64.b64decode(digits + b"=" * (-len(digits) % 4), b"-_", validate=True)
    except ValueError:
        form = "Unicode" if isinstance(entry, str) else "base64"
        raise PublishError(problem, f"{name!r} is not valid {form}") from None
