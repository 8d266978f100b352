"""Reads the files of a folder for upload, after they have been hashed."""

import os
from collections.abc import Iterable

from gateway.errors import Problem, PublishError
from gateway.site.artifact import ArtifactFile


def read_spans(spans: Iterable[tuple[ArtifactFile, int, int]]) -> bytes:
    """Returns a pack's body, given the start and the length of each file's share."""
    return b"".join([_read_span(*span) for span in spans])


def _read_span(file: ArtifactFile, start: int, length: int) -> bytes:
    if isinstance(file.source, bytes):
        return file.source[start : start + length]
    assert isinstance(file.source, str)
    return read_part(file.path, file.source, file.size, start, length)


def read_part(path: str, source: str, size: int, start: int, length: int) -> bytes:
    """Returns a part of the file at `source`. It fails if the file does not end at `size`."""
    try:
        descriptor = os.open(source, os.O_RDONLY)
        try:
            # Asking for a byte past the end shows whether the file has grown.
            part = os.pread(descriptor, length + (start + length == size), start)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise unreadable(path, error) from error
    if len(part) != length:
        raise changed(path)
    return part


def changed(path: str) -> PublishError:
    return bad_file(path, "changed while it was being published: let the build finish first")


def unreadable(path: str, error: OSError) -> PublishError:
    return bad_file(path, f"cannot be read: {error.strerror}")


def bad_file(path: str, reason: str) -> PublishError:
    return PublishError(Problem.BAD_FILES, f"{path!r} {reason}")
