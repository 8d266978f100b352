"""Sending a folder's manifest, and then the files that the server asks for."""

from collections.abc import AsyncIterator

from gateway.cli.client.remote import Json, Refused, Remote, is_uncertain
from gateway.concurrency import Advance, Progress, for_each, with_retries
from gateway.site.artifact import Artifact, ArtifactFile
from gateway.site_folder import changed, read_chunks

_AT_ONCE = 8


class Upload:
    def __init__(self, remote: Remote, route: str, artifact: Artifact) -> None:
        self.files_sent = 0
        self._bytes_sent = 0
        self._remote = remote
        self._route = route
        self._artifact = artifact
        self._files = {file.path: file for file in artifact.files}

    async def run(self, progress: Progress) -> None:
        files = self._artifact.files
        listed = [{"path": file.path, "size": file.size, "sha256": file.sha256} for file in files]
        manifest = await self._remote.call("POST", self._route, json={"files": listed})
        advance = progress("Uploading", self._artifact.size)
        for page in range(manifest["pages"]):
            await self._send_page(page, advance)
        advance(self._artifact.size - self._bytes_sent)  # what the server had already

    async def _send_page(self, page: int, advance: Advance) -> None:
        """Grants that expire on a slow line are renewed, for as long as files get through."""
        route, before = f"{self._route}/{self._artifact.digest}/grants", self.files_sent
        granted = await self._remote.call("POST", route, json={"page": page})

        async def send(grant: Json) -> None:
            await self._send_file(file := self._files[grant["path"]], grant["href"])
            self.files_sent += 1
            self._bytes_sent += file.size
            advance(file.size)

        try:
            await for_each(granted["grants"], send, _AT_ONCE)
        except Refused as refusal:
            if refusal.code != "GRANT_EXPIRED" or self.files_sent == before:
                raise
            await self._send_page(page, advance)

    async def _send_file(self, file: ArtifactFile, href: str) -> None:
        headers = {"content-length": str(file.size)}
        try:
            await with_retries(
                lambda: self._remote.send("PUT", href, content=_exactly(file), headers=headers),
                is_uncertain,
            )
        except Refused as refusal:
            if refusal.code == "UPLOAD_MISMATCH":
                raise changed(file.path) from None
            if refusal.code != "ALREADY_UPLOADED":
                raise


async def _exactly(file: ArtifactFile) -> AsyncIterator[bytes]:
    """A body of another length than the declared one would break the connection instead."""
    left = file.size
    async for chunk in read_chunks(file):
        if (left := left - len(chunk)) < 0:
            break
        yield chunk
    if left:
        raise changed(file.path)
