"""Publishing a folder through the API: hash it, upload what is new, and commit."""

import base64
from contextlib import suppress
from functools import partial
from typing import Literal, NamedTuple

from gateway.cli.client.pending import Change, after_upload
from gateway.cli.client.remote import Client, Json, Refused, Remote, preview_route
from gateway.cli.client.upload import Upload
from gateway.cli.client.walk import Folder
from gateway.cli.output import note, note_issues, printable, progress_bars
from gateway.concurrency import together
from gateway.errors import CommandError
from gateway.site.artifact import Artifact, ArtifactFile
from gateway.site.contract import MAX_REQUEST_FILES
from gateway.site_folder import read_spans

_INLINE_BYTES = 2 * 2**20  # This leaves room in a request for base64 and for long paths.


class Publication(NamedTuple):
    folder: Folder
    slug: str
    kind: Literal["artifact", "vault"]
    members: Json  # These go in the request, beside the files.
    fresh: bool = False


def publish_folder(client: Client, publication: Publication, expect: int | None) -> Json:
    folder, slug, kind, members, _ = publication
    # This comes first, so that a bad token shows at once and a later publication is a conflict.
    present, addresses = client.run(lambda remote: _look_first(remote, slug))
    with progress_bars() as progress:
        artifact = folder.hash(progress)  # Outside an event loop, Ctrl-C stops this at once.

        async def commit(remote: Remote) -> tuple[Json, int]:
            nonlocal present
            body, upload = _request(remote, publication, artifact)
            while True:
                try:
                    receipt = await Change(client, remote, slug).make(
                        "PUT",
                        body,
                        present=present,
                        expect=expect,
                        upload=partial(upload.run, progress) if upload else None,
                        may_be_replaced=True,  # The retry of an older build leaves a newer one.
                    )
                    return receipt, len(upload.paths_sent if upload else artifact.files)
                except Refused as refusal:
                    # A numbered build loses only to a higher number, and not to an earlier finish.
                    is_numbered = "sequence" in members and expect is None
                    if not (is_numbered and refusal.code == "REVISION_CONFLICT"):
                        raise explained(refusal, slug) from None
                present = await remote.revision(slug)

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
    with suppress(CommandError):  # It is published, whether or not its warnings can be read.
        version = client.run(lambda remote: remote.version(slug, str(site["revision"])))
        note_issues(version["qualityReport"])
    return receipt | {"ownUrl": addresses["ownUrl"]}


def preview_folder(client: Client, publication: Publication, name: str) -> Json:
    """It reads nothing of the site, which a token for previews may not do."""
    route = preview_route(publication.slug, name)
    client.token()  # A missing token is reported before the folder is read.
    with progress_bars() as progress:
        artifact = publication.folder.hash(progress)

        async def send(remote: Remote) -> tuple[Json, int]:
            body, upload = _request(remote, publication, artifact)
            put = partial(remote.call, "PUT", route, json=body)
            reply = await (after_upload(partial(upload.run, progress), put) if upload else put())
            return reply, len(upload.paths_sent if upload else artifact.files)

        reply, sent = client.run(send)
    until = printable(reply["preview"]["expiresAt"][:10])
    note(f"Preview {name} lasts until {until} (uploaded: {sent:,} of {len(artifact.files):,})")
    note_issues(reply["qualityReport"])
    return reply


def explained(refusal: Refused, slug: str) -> CommandError:
    """The refusal, with the option that overrides it if there is one."""
    advice = {
        "OTHER_PROJECT": f"Choose another name with --slug, or replace it with --slug {slug}",
        "NO_HOME_PAGE": "--allow-no-index replaces it all the same",
    }.get(refusal.code)
    return CommandError(f"{refusal}. {advice}") if advice else refusal


def _request(
    remote: Remote, publication: Publication, artifact: Artifact
) -> tuple[Json, Upload | None]:
    """The request's body, and the upload that has to come before it, if any."""
    _, slug, kind, members, fresh = publication
    if kind == "vault" and _fits_one_request(artifact) and not fresh:
        return members | {"files": {file.path: _inline(file) for file in artifact.files}}, None
    upload = Upload(remote, f"/sites/{slug}/{kind}s", artifact, fresh=fresh)
    return members | {kind: artifact.digest}, upload


async def _look_first(remote: Remote, slug: str) -> tuple[int, Json]:
    return await together(remote.revision(slug), remote.call("GET", f"/sites/{slug}/addresses"))


def _fits_one_request(vault: Artifact) -> bool:
    return len(vault.files) <= MAX_REQUEST_FILES and vault.size <= _INLINE_BYTES


def _inline(file: ArtifactFile) -> Json:
    body = read_spans([(file, 0, file.size)])
    return {"base64": base64.b64encode(body).decode()}
