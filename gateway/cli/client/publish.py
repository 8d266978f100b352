"""Publishing a folder through the API: hash it, upload what is new, and commit."""

import asyncio
import base64
from contextlib import suppress
from functools import partial
from typing import Literal

from gateway.cli.client.pending import Change
from gateway.cli.client.remote import Client, Json, Remote, preview_route
from gateway.cli.client.upload import Upload
from gateway.cli.output import note, note_issues, printable, progress_bars
from gateway.errors import CommandError
from gateway.site.artifact import Artifact, ArtifactFile
from gateway.site.contract import MAX_REQUEST_FILES
from gateway.site_folder import Folder, read_spans

_INLINE_BYTES = 2 * 2**20  # leaves room in a request for base64 and for long paths


def publish_folder(
    client: Client,
    folder: Folder,
    slug: str,
    kind: Literal["artifact", "vault"],
    members: Json,
    expect: int | None,
    *,
    fresh: bool = False,
) -> Json:
    # This comes first, so that a bad token shows at once and a later publication is a conflict.
    present, addresses = client.run(lambda remote: _look_first(remote, slug))
    with progress_bars() as progress:
        artifact = folder.hash(progress)  # outside an event loop, where Ctrl-C stops it at once

        async def commit(remote: Remote) -> tuple[Json, int]:
            make = partial(
                Change(client, remote, slug).make,
                "PUT",
                present=present,
                expect=expect,
                may_be_replaced=True,  # a newer build is what a retry of an older one should leave
            )
            if kind == "vault" and _fits_one_request(artifact) and not fresh:
                files = {file.path: _inline(file) for file in artifact.files}
                return await make(members | {"files": files}), len(files)
            upload = Upload(remote, f"/sites/{slug}/{kind}s", artifact, fresh=fresh)
            body = members | {kind: artifact.digest}
            return await make(body, upload=lambda: upload.run(progress)), len(upload.paths_sent)

        receipt, sent = client.run(commit)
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
        version = client.run(lambda remote: remote.version(slug, str(site["revision"])))
        note_issues(version["qualityReport"])
    return receipt | {"ownUrl": addresses["ownUrl"]}


def preview_folder(
    client: Client,
    folder: Folder,
    slug: str,
    name: str,
    kind: Literal["artifact", "vault"],
    members: Json,
    *,
    fresh: bool = False,
) -> Json:
    """It reads nothing of the site, which a token for previews may not do."""
    route = preview_route(slug, name)
    client.token()
    with progress_bars() as progress:
        artifact = folder.hash(progress)

        async def send(remote: Remote) -> tuple[Json, int]:
            upload = Upload(remote, f"/sites/{slug}/{kind}s", artifact, fresh=fresh)
            await upload.run(progress)
            body = members | {kind: artifact.digest}
            return await remote.call("PUT", route, json=body), len(upload.paths_sent)

        reply, sent = client.run(send)
    until = printable(reply["preview"]["expiresAt"][:10])
    note(f"Preview {name} lasts until {until} (uploaded: {sent:,} of {len(artifact.files):,})")
    note_issues(reply["qualityReport"])
    return reply


async def _look_first(remote: Remote, slug: str) -> tuple[int, Json]:
    return await asyncio.gather(
        remote.revision(slug), remote.call("GET", f"/sites/{slug}/addresses")
    )


def _fits_one_request(vault: Artifact) -> bool:
    return len(vault.files) <= MAX_REQUEST_FILES and vault.size <= _INLINE_BYTES


def _inline(file: ArtifactFile) -> Json:
    body = read_spans([(file, 0, file.size)])
    return {"base64": base64.b64encode(body).decode()}
