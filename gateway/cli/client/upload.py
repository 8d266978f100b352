"""Sending a folder's manifest, and then the packs that the server asks for."""

import asyncio
from functools import partial

from gateway.cli.client.remote import Json, Refused, Remote, is_uncertain
from gateway.concurrency import Advance, Progress, for_each, in_chunks, with_retries
from gateway.site.artifact import Artifact, ArtifactFile
from gateway.site_folder import changed, read_spans

_AT_ONCE = 4  # Each pack is in memory while it is sent.


class Upload:
    def __init__(self, remote: Remote, route: str, artifact: Artifact, *, fresh: bool) -> None:
        self.paths_sent: set[str] = set()
        self._packs_sent = 0
        self._remote = remote
        self._route = route
        self._files = artifact.by_path()
        self._fresh = fresh

    async def run(self, progress: Progress) -> None:
        """Grants that expire on a slow line are renewed, for as long as packs get through."""
        manifest = {"files": list(map(_listed, self._files.values())), "byPack": True}
        reply = await self._remote.call("POST", self._route, json=manifest | {"fresh": self._fresh})
        packs, before = reply["packs"], self._packs_sent
        advance = progress("Uploading", sum(piece[2] for pack in packs for piece in pack["pieces"]))
        try:
            await for_each(packs, partial(self._send, advance), _AT_ONCE)
        except Refused as refusal:
            # A fresh upload starts from nothing each time, so it would never end.
            if refusal.code != "GRANT_EXPIRED" or self._packs_sent == before or self._fresh:
                raise
            await self.run(progress)

    async def _send(self, advance: Advance, pack: Json) -> None:
        spans = [(self._files[path], start, length) for path, start, length in pack["pieces"]]
        body = await asyncio.to_thread(read_spans, spans)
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
