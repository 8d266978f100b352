"""The folder in which a server keeps its store, and the credentials for commands run beside it."""

import os
import secrets
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gateway.errors import SitegateError
from signer.signing import MIN_SECRET_LENGTH

DEFAULT_PATH = Path(".sitegate")


class DataFolderError(SitegateError):
    pass


class DataFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.store = path / "store"
        self.stamps = path / "stamps"

    def create(self) -> None:
        self.path.resolve().mkdir(mode=0o700, parents=True, exist_ok=True)
        if not any(self.path.iterdir()):
            self.keep(".gitignore", "*")  # it often sits in a checkout, and holds secrets

    def read(self, name: str) -> str | None:
        try:
            return (self.path / name).read_text("utf-8-sig", errors="replace").strip()
        except FileNotFoundError:
            return None

    def keep(self, name: str, value: str) -> str:
        """Stores a value for good. If another process was first, its value is returned."""
        with suppress(FileExistsError):
            self._write(name, value, os.link)
        return self.read(name) or ""

    def replace(self, name: str, value: str) -> None:
        if self.read(name) != value:  # so that a restart on a full disk can still serve
            self._write(name, value, os.replace)

    def remove(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)

    def secret(self) -> str | None:
        secret = self.read("secret")
        if secret is not None and len(secret) < MIN_SECRET_LENGTH:
            raise DataFolderError(
                f"{self.path / 'secret'} holds fewer than {MIN_SECRET_LENGTH} characters"
            )
        return secret

    def ensure_secret(self) -> str:
        return self.secret() or self.keep("secret", secrets.token_hex(32))

    def _write(self, name: str, value: str, publish: Callable[[str, Path], None]) -> None:
        descriptor, draft = tempfile.mkstemp(dir=self.path)  # mode 0600
        try:
            with os.fdopen(descriptor, "w") as file:
                print(value, file=file, flush=True)
                os.fsync(descriptor)
            publish(draft, self.path / name)
            sync_folder(self.path)
        finally:
            Path(draft).unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    """Makes the names in a folder durable."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
