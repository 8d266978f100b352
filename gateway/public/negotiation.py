"""One function for each request header that shapes a response (RFC 9110)."""

import re

ENCODINGS = (b"br", b"gzip")  # best first

_CODING = re.compile(rb"([a-z*-]+)(?:[ \t]*;[ \t]*q=(0(?:\.[0-9]*)?|1(?:\.0*)?))?")
_RANGE = re.compile(rb"bytes=([0-9]{0,30})-([0-9]{0,30})", re.IGNORECASE)


def preferred_encoding(accept_encoding: bytes) -> bytes | None:
    """Section 12.5.3. None means unencoded."""
    codings = (_CODING.fullmatch(each.strip()) for each in accept_encoding.lower().split(b","))
    weights = {coding[1]: float(coding[2] or 1) for coding in codings if coding}
    others = weights.get(b"*", 0)
    best = max(ENCODINGS, key=lambda name: weights.get(name, others))
    weight = weights.get(best, others)
    return best if weight > 0 and weight >= weights.get(b"identity", others) else None


def matches_strongly(if_match: bytes, etag: bytes) -> bool:
    """Section 13.1.1."""
    return if_match == b"*" or etag in _tags(if_match)


def matches_weakly(if_none_match: bytes, etag: bytes) -> bool:
    """Section 13.1.2."""
    tags = (tag.removeprefix(b"W/") for tag in _tags(if_none_match))
    return if_none_match == b"*" or etag in tags


def wanted_span(header: bytes, size: int) -> range | None:
    """Section 14.1.2. None means the whole file, and an empty range that none of it is there."""
    match = _RANGE.fullmatch(header)
    if match is None or not any(match.groups()):
        return None
    first, last = (int(digits) if digits else None for digits in match.groups())
    if first is None:
        return range(max(0, size - (last or 0)), size)
    if last is None:
        return range(first, size)
    return range(first, min(last + 1, size)) if first <= last else None


def _tags(header: bytes) -> list[bytes]:
    return [tag.strip() for tag in header.split(b",")]  # none of our own tags holds a comma
