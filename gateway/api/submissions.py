"""The body that brings new files, for a publication or a preview."""

import base64
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from pydantic import Discriminator, Field, Tag, field_validator, model_validator
from pydantic.alias_generators import to_camel

from gateway.api.call import Call
from gateway.api.models import Decorations, InSite, RequestModel
from gateway.concurrency import in_thread
from gateway.errors import Problem, PublishError
from gateway.publishing.actions.publish import Prebuilt, Submission, Vault
from gateway.publishing.build.sources import MAX_GLOB_LENGTH, MAX_GLOBS
from gateway.publishing.commit.versions import Label
from gateway.publishing.files.vaults import check_vault_path
from gateway.render.markdown.options import VaultOptions
from gateway.site.contract import COMMIT, MAX_REQUEST_FILES
from gateway.site.ledger import Provenance
from gateway.site.records import (
    MAX_SAFE_INTEGER,
    MAX_TITLE,
    Digest,
    OperationId,
    check_units,
)

MAX_UPLOADS = 32
MAX_INLINE_BYTES = 4 * 2**20

_VAULT_ONLY = {"files", "vault", *map(to_camel, VaultOptions.model_fields)} - {"title"}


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
        return body

    @field_validator("title")
    @classmethod
    def _fits_a_head(cls, title: str | None) -> str | None:
        return check_units(title, MAX_TITLE)

    @field_validator("selection", mode="before")
    @classmethod
    def _without_empty_scopes(cls, selection: Any) -> Any:
        """`repositoryScopes` is not supported, but an empty list of them asks for nothing."""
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


async def submission_in(call: Call[InSite, NewFiles]) -> Submission:
    body = call.body
    files: Prebuilt | Vault
    if body.artifact:
        call.actor.require_trust()
        files = Prebuilt(body.artifact, body.title)
    else:
        inline = await in_thread(body.inline_files)
        files = Vault(body.vault, inline, body.uploads(), body.options(), call.caller.origin)
    provenance = Provenance(commit=body.commit, sequence=body.sequence, project=body.project)
    return Submission(
        files, body.keep_assets, body.label, provenance, call.actor.may_read_every_site
    )


def _inline(files: Mapping[str, _File]) -> dict[str, bytes]:
    bodies = {}
    for path, entry in files.items():
        try:
            if isinstance(entry, str):
                bodies[path] = entry.encode()
            elif isinstance(entry, Encoded):
                bodies[path] = _decode_base64(entry.base64)
        except ValueError:
            form = "Unicode" if isinstance(entry, str) else "base64"
            raise PublishError(Problem.BAD_FILES, f"{path!r} is not valid {form}") from None
    return bodies


def _decode_base64(text: str) -> bytes:
    """It may be wrapped, unpadded or URL-safe, as the Worker's API server allows."""
    digits = text.encode("ascii").translate(None, b" \t\r\n").rstrip(b"=")
    return base64.b64decode(digits + b"=" * (-len(digits) % 4), b"-_", validate=True)
