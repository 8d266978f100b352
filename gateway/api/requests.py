"""What requests may hold. The same models validate them and describe them."""

import base64
import unicodedata
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    ValidateAs,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_camel

from gateway.errors import Problem, PublishError
from gateway.publishing.access.tokens import MAX_LABEL
from gateway.publishing.build.sources import MAX_GLOB_LENGTH, MAX_GLOBS
from gateway.publishing.commit.snapshots import DECORATIONS
from gateway.publishing.commit.versions import Label
from gateway.publishing.files.vaults import MAX_UPLOAD_BYTES, check_vault_path
from gateway.render.content import MAX_SNIPPETS, MAX_STYLE_CLASSES, Snippet, StyleClass
from gateway.render.markdown.options import VaultOptions
from gateway.site.artifact import Artifact, ArtifactFile, SiteSize
from gateway.site.content_types import content_type_of
from gateway.site.contract import MAX_REQUEST_FILES, MAX_SITE_FILES
from gateway.site.records import Digest, Operation, OperationId, Slug
from signer.keys import MAX_KEY_UNITS

MAX_UPLOADS = 32
MAX_INLINE_BYTES = 4 * 2**20

_BESIDE_ARTIFACT = {"operation", "artifact", "title", "keepAssets", *DECORATIONS}


class RequestModel(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, extra="forbid", alias_generator=to_camel)

    # What a fault in a member is called. The entry for "" covers the others.
    problems: ClassVar[Mapping[str, Problem]] = {}
    in_headers: ClassVar[Mapping[str, str]] = {}  # parameters that REST takes from a header


class InSite(RequestModel):
    problems = {"slug": Problem.BAD_SLUG, "operation": Problem.BAD_OPERATION}

    slug: Slug = Field(description="The site's name in its address")


class Lookup(InSite):
    operation: OperationId | None = Field(None, description="An operation's id, to learn its fate")


class InManifest(InSite):
    digest: Digest = Field(description="From the reply to the manifest")


class NewToken(RequestModel):
    label: str | None = Field(None, min_length=1, max_length=MAX_LABEL)


class NewUpload(RequestModel):
    bytes: int = Field(ge=1, le=MAX_UPLOAD_BYTES, description="The file's size")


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


class Decorations(RequestModel):
    problems = {"codeSnippets": Problem.BAD_CONTENT, "styleClasses": Problem.BAD_CONTENT}

    code_snippets: (
        Annotated[list[Snippet], Field(max_length=MAX_SNIPPETS, fail_fast=True)] | None
    ) = Field(None, description="In place of the live ones, which otherwise stay")
    style_classes: (
        Annotated[list[StyleClass], Field(max_length=MAX_STYLE_CLASSES, fail_fast=True)] | None
    ) = Field(None, description="In place of the live ones, which otherwise stay")


class Release(RequestModel):
    problems = {"operation": Problem.OPERATION_REQUIRED}

    operation: Operation = Field(description="A new id, and the site's present revision or 0")
    label: Label | None = Field(None, description="For the list of versions")


class Publish(Decorations, VaultOptions):
    """Has exactly one of `files`, `vault` and `artifact`. Of a vault's options, the last takes
    only `title`.
    """

    problems = {
        **Decorations.problems,
        "files": Problem.BAD_FILES,
        "selection": Problem.BAD_SELECTION,
        "operation": Problem.OPERATION_REQUIRED,
    }

    operation: Operation = Field(description="A new id, and the site's present revision or 0")
    files: (
        Annotated[
            dict[str, _File], Field(min_length=1, max_length=MAX_REQUEST_FILES, fail_fast=True)
        ]
        | None
    ) = Field(None, description="Markdown notes and their attachments, by path")
    vault: Digest | None = Field(None, description="The digest of an uploaded vault")
    artifact: Digest | None = Field(None, description="The digest of an uploaded prebuilt site")
    keep_assets: list[Annotated[str, Field(min_length=1, max_length=MAX_GLOB_LENGTH)]] = Field(
        [], max_length=MAX_GLOBS, description="Globs for files of the live build to keep this once"
    )

    @model_validator(mode="before")
    @classmethod
    def _has_one_source(cls, body: Any) -> Any:
        if isinstance(body, dict):
            if sum(body.get(name) is not None for name in ("files", "vault", "artifact")) != 1:
                raise ValueError("needs exactly one of files, vault and artifact")
            if body.get("artifact") and (unused := body.keys() - _BESIDE_ARTIFACT):
                raise ValueError(f"cannot have {min(unused)[:80]!r} beside artifact")
        return body

    @field_validator("files", mode="before")
    @classmethod
    def _has_usable_paths(cls, files: Any) -> Any:
        """First, because every error in an entry would hold a copy of its path, however long."""
        for path in files if isinstance(files, dict) else ():
            check_vault_path(path)
        return files

    @field_validator("files")
    @classmethod
    def _files_fit(cls, files: dict[str, _File] | None) -> dict[str, _File] | None:
        entries = files or {}
        if sum(isinstance(entry, Uploaded) for entry in entries.values()) > MAX_UPLOADS:
            raise ValueError(f"has over {MAX_UPLOADS} uploads")
        if sum(map(len, _inline(entries).values())) > MAX_INLINE_BYTES:
            raise ValueError(f"has over {MAX_INLINE_BYTES // 2**20} MiB inline: use uploads")
        return files

    def options(self) -> VaultOptions:
        return VaultOptions.model_construct(
            **{name: getattr(self, name) for name in VaultOptions.model_fields}
        )

    def inline_files(self) -> dict[str, bytes]:
        return _inline(self.files or {})

    def uploads(self) -> dict[str, str]:
        entries = (self.files or {}).items()
        return {path: entry.upload for path, entry in entries if isinstance(entry, Uploaded)}


def _inline(files: Mapping[str, _File]) -> dict[str, bytes]:
    bodies = {}
    for path, entry in files.items():
        try:
            if isinstance(entry, str):
                bodies[path] = entry.encode()
            elif isinstance(entry, Encoded):
                bodies[path] = base64.b64decode(entry.base64, validate=True)
        except ValueError:
            form = "Unicode" if isinstance(entry, str) else "base64"
            raise PublishError(Problem.BAD_FILES, f"{path!r} is not valid {form}") from None
    return bodies


class Delete(RequestModel):
    problems = {"": Problem.OPERATION_REQUIRED}

    operation: Operation = Field(description="A new id, and the site's present revision")


class ListedFile(RequestModel):
    path: str = Field(
        max_length=MAX_KEY_UNITS, description="In Unicode NFC, with `/` between its parts"
    )
    size: int = Field(ge=0)
    sha256: Digest

    @model_validator(mode="after")
    def _is_in_nfc(self) -> Self:
        if not unicodedata.is_normalized("NFC", self.path):
            raise ValueError(f"{self.path!a} is not in Unicode NFC")
        return self

    def file(self) -> ArtifactFile:
        return ArtifactFile(self.path, self.size, self.sha256, content_type_of(self.path))


class Manifest(RequestModel):
    problems = {"files": Problem.BAD_FILES}

    # Each is converted as soon as it is valid, since a model takes five times a tuple's memory.
    files: list[Annotated[ArtifactFile, ValidateAs(ListedFile, ListedFile.file)]] = Field(
        min_length=1, max_length=MAX_SITE_FILES, fail_fast=True
    )

    def artifact(self) -> Artifact:
        tally, paths = SiteSize(), set[str]()
        for file in self.files:
            tally.add(file.path, file.size)
            if file.path in paths:
                raise PublishError(Problem.BAD_FILES, f"{file.path!r} is listed twice")
            paths.add(file.path)
        return Artifact(self.files)


class PageWanted(RequestModel):
    page: int = Field(ge=0, description="From 0, below the manifest's `pages`")
