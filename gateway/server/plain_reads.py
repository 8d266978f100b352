"""Recognises the requests that the fast path may answer.

This is no HTTP parser. It accepts a strict subset of what the real one does, and leaves it all the
rest: exactly one whole HTTP/1.1 GET or HEAD, with no body, on a connection that stays open.
"""

import re
from functools import lru_cache

from gateway.public.visit import DECIDING_HEADERS

MAX_BYTES = 4096

Key = tuple[bytes, bytes]  # the method and path, and the header lines that decide the answer

_REQUEST_LINE = re.compile(rb"((?:GET|HEAD) /[!$->@-~]*+)(?:\?[!$-~]*+)? HTTP/1\.1\r\n")
_HEADER_LINE = re.compile(rb"([-0-9A-Za-z_]++):([\t -~\x80-\xff]*+)")
_FRAMING = (b"content-length", b"transfer-encoding", b"expect", b"upgrade", b"proxy-connection")
_NOT_PLAIN = 0  # a byte that no header line holds


def key_of(data: bytes) -> Key | None:
    """What the answer depends on. The query is no part of it, so queries cannot fill the cache."""
    if len(data) <= MAX_BYTES and (line := _REQUEST_LINE.match(data)):
        deciding = _deciding_lines(data[line.end() :])
        if deciding is not None:
            return line[1], deciding
    return None


def host_of(key: Key) -> bytes:
    return (b"\n" + key[1]).partition(b"\nhost:")[2].partition(b"\n")[0]


@lru_cache(maxsize=256)  # a browser sends the same headers for one file after another
def _deciding_lines(headers: bytes) -> bytes | None:
    deciding = b"".join(map(_share_of_key, headers[:-4].split(b"\r\n")))
    return deciding if headers.endswith(b"\r\n\r\n") and _NOT_PLAIN not in deciding else None


@lru_cache(maxsize=1024)  # and most lines are the same for every visitor
def _share_of_key(line: bytes) -> bytes:
    header = _HEADER_LINE.fullmatch(line)
    if header is None or (name := header[1].lower()) in _FRAMING:
        return bytes([_NOT_PLAIN])
    if name == b"connection" and header[2].strip().lower() != b"keep-alive":
        return bytes([_NOT_PLAIN])
    return b"%s:%s\n" % (name, header[2]) if name in DECIDING_HEADERS else b""
