"""Getting a folder's files to the server: with the request if they are few, and else in packs."""

import asyncio
import base64
import hashlib
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Literal, NamedTuple, Self

from gateway.client.reading import changed, read_span
from gateway.client.remote import Json, Refused, Remote, is_uncertain
from gateway.concurrency import Advance, Progress, for_each, in_chunks, with_retries
from gateway.site.artifact import Artifact, ArtifactFile, fingerprint
from gateway.site.contract import MAX_REQUEST_FILES

Kind = Literal["artifact", "vault"]

_AT_ONCE = 4  # Each pack is in memory while it is sent.
_INLINE_BYTES = 2 * 2**20  # This leaves room in a request for base64 and for long paths.
_TRIES = 3
_DIGITS, _CONTENT_DIGITS = 20, 12  # of a fingerprint, and of its part that stands for the content


class Baseline(NamedTuple):
    """A site as it was before a publication. By default, nothing is known of it."""

    revision: int = 0
    fingerprints: str | None = None  # of the live build's files


class Delta(NamedTuple):
    """How a build differs from the live one. Without a `base`, `files` has all of it."""

    files: list[ArtifactFile]
    unknown: set[str]  # the paths of those whose content the live build lacks
    base: Json

    @classmethod
    def of(cls, artifact: Artifact, live: Baseline) -> Self:
        if not (text := live.fingerprints):
            return cls(artifact.files, {file.path for file in artifact.files}, {})
        theirs = [text[at : at + _DIGITS] for at in range(0, len(text), _DIGITS)]
        ours = dict(zip(map(fingerprint, artifact.files), artifact.files, strict=True))
        files = sorted(ours[each] for each in ours.keys() - theirs)
        removed = [at for at, each in enumerate(theirs) if each not in ours]
        contents = {each[:_CONTENT_DIGITS] for each in theirs}
        unknown = {file.path for file in files if file.sha256[:_CONTENT_DIGITS] not in contents}
        return cls(files, unknown, {"base": live.revision, "removed": removed})

    def fits_a_request(self) -> bool:
        size = sum(file.size for file in self.files if file.path in self.unknown)
        rows = max(len(self.files), len(self.base.get("removed", ())))
        return bool(self.base) and size <= _INLINE_BYTES and rows <= MAX_REQUEST_FILES

    def manifest(self, with_bodies: Iterable[str] = ()) -> Json:
        sent = set(with_bodies)
        rows = [_listed(file) | (_inline(file) if file.path in sent else {}) for file in self.files]
        return self.base | {"files": rows}


class Upload:
    def __init__(
        self,
        remote: Remote,
        slug: str,
        kind: Kind,
        artifact: Artifact,
        live: Baseline,
        progress: Progress,
        fresh: bool = False,
    ) -> None:
        self.paths_sent: set[str] = set()
        self._remote = remote
        self._route = f"/sites/{slug}/{kind}s"
        self._artifact = artifact
        self._live = Baseline() if fresh else live
        self._progress = progress
        self._fresh = fresh
        self._packs_sent = 0
        # These members of a request name the files. A small vault is its own description.
        self.members: Json = {kind: artifact.digest}
        is_small = len(artifact.files) <= MAX_REQUEST_FILES and artifact.size <= _INLINE_BYTES
        if kind == "vault" and is_small and not fresh:
            self.members = {"files": {file.path: _inline(file) for file in artifact.files}}
            self.paths_sent.update(self.members["files"])

    async def deliver(self, send: Callable[[Json], Awaitable[Json]]) -> Json:
        """Uploads what the server lacks, and then calls `send` with any members to add.

        A collector or another publisher can overtake an upload, which then starts again.
        """
        for _ in range(_TRIES - 1):
            try:
                return await send(await self._upload())
            except Refused as refusal:
                if refusal.code != "UPLOAD_MISSING":
                    raise
            self._live = Baseline()
        return await send(await self._upload())

    async def _upload(self) -> Json:
        if "files" in self.members:
            return {}
        delta = Delta.of(self._artifact, self._live)
        if delta.fits_a_request():
            self.paths_sent |= delta.unknown
            return {"changes": delta.manifest(delta.unknown)}
        await self._send_packs(delta)
        return {}

    async def _send_packs(self, delta: Delta) -> None:
        """Sends a manifest and its packs. Grants that expire on a slow line are renewed."""
        manifest = delta.manifest() | {"byPack": True, "fresh": self._fresh}
        packs = (await self._remote.call("POST", self._route, json=manifest))["packs"]
        total = sum(length for pack in packs for _, _, length in pack["pieces"])
        send = partial(self._send, self._artifact.by_path(), self._progress("Uploading", total))
        before = self._packs_sent
        try:
            await for_each(packs, send, _AT_ONCE)
        except Refused as refusal:
            # A fresh upload starts from nothing each time, so it would never end.
            if refusal.code != "GRANT_EXPIRED" or self._packs_sent == before or self._fresh:
                raise
            await self._send_packs(delta)

    async def _send(self, files: dict[str, ArtifactFile], advance: Advance, pack: Json) -> None:
        spans = [(files[path], start, length) for path, start, length in pack["pieces"]]
        body = await asyncio.to_thread(lambda: b"".join([read_span(*span) for span in spans]))
        headers = {"content-length": str(len(body))}
        try:
            await with_retries(
                lambda: self._remote.send(
                    "PUT", pack["href"], content=in_chunks(body), headers=headers
                ),
                is_uncertain,
            )
        except Refused as refusal:
            if refusal.code == "UPLOAD_MISMATCH":
                said = refusal.body["error"]["message"]
                for path in (file.path for file, _, _ in spans if said.startswith(repr(file.path))):
                    raise changed(path) from None
            if refusal.code != "ALREADY_UPLOADED":
                raise
        self.paths_sent.update(file.path for file, _, _ in spans)
        self._packs_sent += 1
        advance(len(body))


def _listed(file: ArtifactFile) -> Json:
    entry = {"path": file.path, "size": file.size, "sha256": file.sha256}
    return entry | {"parts": file.parts} if file.parts else entry


def _inline(file: ArtifactFile) -> Json:
    body = read_span(file, 0, file.size)
    if hashlib.sha256(body).hexdigest() != file.sha256:
        raise changed(file.path)
    return {"base64": base64.b64encode(body).decode()}
