"""Reads the user's files, with errors that name them."""

import os
from pathlib import Path

from gateway.errors import Problem, PublishError
from gateway.site.artifact import ArtifactFile


def read_text(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig")
    except OSError as error:
        raise unreadable(str(file), error) from error
    except UnicodeDecodeError:
        raise bad_file(str(file), "is not UTF-8: save it as UTF-8") from None


def read_span(file: ArtifactFile, start: int, length: int) -> bytes:
    """Returns a part of a file. It fails if the file no longer ends at its listed size."""
    if isinstance(file.source, bytes):
        return file.source[start : start + length]
    assert isinstance(file.source, str)
    try:
        descriptor = os.open(file.source, os.O_RDONLY)
        try:
            # Asking for a byte past the end shows whether the file has grown.
            part = os.pread(descriptor, length + (start + length == file.size), start)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise unreadable(file.path, error) from error
    if len(part) != length:
        raise changed(file.path)
    return part


def changed(path: str) -> PublishError:
    return bad_file(path, "changed while it was being published: let the build finish first")


def unreadable(path: str, error: OSError) -> PublishError:
    return bad_file(path, f"cannot be read: {error.strerror}")


def bad_file(path: str, reason: str) -> PublishError:
    return PublishError(Problem.BAD_FILES, f"{path!r} {reason}")
