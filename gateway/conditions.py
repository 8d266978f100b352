"""The range and ETag headers of RFC 9110, for both the proxy and the public path."""

import re

_RANGE = re.compile(rb"bytes=([0-9]{0,30})-([0-9]{0,30})", re.IGNORECASE)


def wanted_span(header: bytes, size: int) -> range | None:
    """This follows section 14.1.2. None means the whole file, and an empty range none of it."""
    if (match := _RANGE.fullmatch(header)) is None:
        return None
    first, last = match.groups()
    if not first:
        return range(max(0, size - int(last)), size) if last else None
    if not last:
        return range(int(first), size)
    start, end = int(first), int(last)
    return range(start, end + 1 if end < size else size) if start <= end else None


def entity_tags(header: bytes) -> list[bytes]:
    return [tag.strip() for tag in header.split(b",")]  # None of our own tags holds a comma.
