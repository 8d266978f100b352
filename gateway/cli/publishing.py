"""What `sitegate publish` does once its options are read."""

import base64
import json
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from gateway.cli.credentials import ClientSettings
from gateway.cli.folders import note_own_address
from gateway.cli.history import note_issues
from gateway.cli.mistakes import CommandError
from gateway.cli.output import note, printable, progress_bars
from gateway.cli.pending import Change
from gateway.cli.remote import Json, Remote, with_remote
from gateway.cli.uploading import Upload
from gateway.json_shape import unique_members
from gateway.publishing.files.objects import body_of
from gateway.render.errors import explain
from gateway.render.markdown.options import VaultOptions
from gateway.site.artifact import Artifact, ArtifactFile
from gateway.site.contract import MAX_REQUEST_FILES
from gateway.site_folder import Folder

_INLINE_BYTES = 2 * 2**20  # leaves room in a request for base64 and for long paths


def publish_folder(
    settings: ClientSettings,
    folder: Folder,
    slug: str,
    kind: Literal["artifact", "vault"],
    members: Json,
    expect: int | None,
) -> Json:
    # First, so that a bad token is known at once, and a publication made meanwhile is a conflict.
    present, addresses = with_remote(settings, lambda remote: _look_first(remote, slug))
    with progress_bars() as progress:
        artifact = folder.hash(progress)  # outside an event loop, where Ctrl-C stops it at once

        async def commit(remote: Remote) -> tuple[Json, int]:
            make = partial(
                Change(settings, remote, slug).make,
                "PUT",
                present=present,
                expect=expect,
                may_be_replaced=True,  # a newer build is what a retry of an older one should leave
            )
            if kind == "vault" and _fits_one_request(artifact):
                files = {file.path: await _inline(file) for file in artifact.files}
                return await make(members | {"files": files}), len(files)
            upload = Upload(remote, f"/sites/{slug}/{kind}s", artifact)
            body = members | {kind: artifact.digest}
            return await make(body, upload=lambda: upload.run(progress)), upload.files_sent

        receipt, sent = with_remote(settings, commit)
    site = receipt["site"]
    outcome = "Already published as" if receipt["idempotent"] else "Published"
    note(f"{outcome} revision {site['revision']:d} (uploaded: {sent:,} of {len(artifact.files):,})")
    if present > site["revision"]:
        note(f"Revision {present} has replaced it since.")
    if skipped := site.get("skippedAssets"):
        note(f"Attachments that are missing or too large: {skipped:,}")
    if kind == "artifact" and "keepAssets" in members:
        note(f"Files kept from the build before: {site['files'] - len(artifact.files):,d}")
    with suppress(CommandError):  # it is published, whether or not its warnings can be read
        version = with_remote(settings, lambda remote: remote.version(slug, str(site["revision"])))
        note_issues(version["qualityReport"])
    note_own_address(folder, addresses["ownUrl"])
    return receipt


async def _look_first(remote: Remote, slug: str) -> tuple[int, Json]:
    return await remote.revision(slug), await remote.call("GET", f"/sites/{slug}/addresses")


def _fits_one_request(vault: Artifact) -> bool:
    return len(vault.files) <= MAX_REQUEST_FILES and vault.size <= _INLINE_BYTES


async def _inline(file: ArtifactFile) -> Json:
    return {"base64": base64.b64encode(await body_of(file)).decode()}


def read_options(path: Path) -> Json:
    """Checked here too, so that a mistake in a selection is found before any note is sent."""
    try:
        options: Json = json.loads(path.read_bytes(), object_pairs_hook=unique_members)
        VaultOptions.model_validate(options)
    except ValidationError as error:
        raise CommandError(
            printable(f"{path}: {explain(error.errors()[0], 'its content')}")
        ) from None
    except ValueError as error:
        raise CommandError(f"{path} is not usable JSON: {error}") from None
    return options
