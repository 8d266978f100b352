"""A vault: notes and attachments. Some are private, so none is ever stored under `s/`."""

import hashlib
import re
from collections.abc import Sequence
from functools import partial

from gateway.concurrency import in_thread
from gateway.errors import Problem, PublishError
from gateway.publishing.files.flat import fetch
from gateway.publishing.files.packs import Packs
from gateway.publishing.namespace import Namespace
from gateway.site.artifact import Artifact, ArtifactFile
from gateway.site.content_types import OCTETS, is_note
from gateway.site.keys import UPLOAD

MAX_PATH = 512
MAX_UPLOAD_BYTES = 32 * 2**20
MAX_TEXT_BYTES = 64 * 2**20  # of all the notes, which the renderer holds together

_BAD_PATH = re.compile(r"[\\\x00-\x1f\x7f-\x9f\ud800-\udfff]|(\A|/)(\.|/|\Z)")


def check_vault_path(path: str) -> None:
    if len(path) > MAX_PATH or _BAD_PATH.search(path):
        raise PublishError(
            Problem.BAD_FILES,
            f"{path[:MAX_PATH]!r} cannot be in a vault: a path has up to {MAX_PATH} characters, no "
            "backslash or control character, and no part that is empty or starts with a dot",
        )


def check_vault(files: Sequence[ArtifactFile]) -> None:
    for file in files:
        check_vault_path(file.path)
    # The number of notes is limited later, by the renderer, once they have been selected.
    if sum(file.size for file in files if is_note(file.path)) > MAX_TEXT_BYTES:
        reason = f"The vault's notes are over {MAX_TEXT_BYTES // 2**20} MiB together"
        raise PublishError(Problem.SITE_TOO_LARGE, reason)


async def readable(packs: Packs, vault: Artifact) -> list[ArtifactFile]:
    """The files of a vault that came by manifest, with the notes read in few requests."""
    notes = [file for file in vault.files if is_note(file.path) and not file.source]
    parts = await packs.gather(extent for note in notes for extent in note.extents)
    bodies = {note.path: b"".join(parts[each] for each in note.extents) for note in notes}
    return [file._replace(source=bodies.get(file.path, file.source)) for file in vault.files]


async def uploaded_file(namespace: Namespace, path: str, upload_id: str) -> ArtifactFile:
    """A file that came by presigned URL. Its bytes are not kept, since it may not be needed."""
    read = partial(fetch, namespace, upload_key(namespace, upload_id), path)
    body = await read()
    sha256 = await in_thread(lambda: hashlib.sha256(body).hexdigest())
    return ArtifactFile(path, len(body), sha256, OCTETS, read)


def upload_key(namespace: Namespace, upload_id: str) -> str:
    return UPLOAD(namespace.key8, upload_id)
