"""Tells whether some bytes are one plain request, and reduces it to what can change its answer.

A plain request is exactly one whole HTTP/1.1 GET or HEAD, with no body, on a connection that stays
open. The real parser checks all that, and one search finds the few header lines that matter.
"""

import re

import httptools

from gateway.public.request import DECIDING_HEADERS, essence
from gateway.web import Header

MAX_BYTES = 4096

# The method and the path, with a `?` if there is a query, and the deciding headers' essence.
# It has neither the query's text, nor the language, nor the value of `Range`.
Key = tuple[bytes, tuple[Header, ...]]

# An empty query is left to the app, or its answer would be replayed to requests that have one.
_REQUEST_LINE = re.compile(
    rb"((?:GET|HEAD) /[!$->@-~]*+(?:\?(?! )|(?= )))[!$-~]*+ HTTP/1\.1\r(?=\n)"
)
_RANGE = re.compile(rb"\n[Rr](?i:ange):[ \t]*([^\r]*)")
_LANGUAGE = re.compile(rb"\n[Aa](?i:ccept-language):([^\r]*)")
_MAX_KNOWN_LINES = 8192
_MAX_KNOWN_LINE_BYTES = 200


def _line_finder() -> re.Pattern[bytes]:
    """Finds the lines that are in a key, any `Expect`, and an empty line that is not the end."""
    names = sorted({*DECIDING_HEADERS, b"expect"} - {b"accept-language", b"range"})
    # A look at the first letter lets the engine pass over most lines at once.
    firsts = bytes({name[0] for name in (*names, b"range")})
    lines = rb"(?i:(?:%s):.*+|range:)|\r\n(?!\Z)" % b"|".join(names)
    return re.compile(rb"\n(?=[\r%s%s])(%s)" % (firsts, firsts.upper(), lines))


_LINES = _line_finder()


class _NotPlain(Exception):
    pass


class _Essences(dict[bytes, Header]):
    """What each line adds to a key. Most lines are the same for many visitors."""

    def __missing__(self, line: bytes) -> Header:
        name, _, value = line.partition(b":")
        if (name := name.lower()) not in DECIDING_HEADERS:
            raise _NotPlain
        header = name, essence(name, value.strip(b" \t\r"))
        if len(self) == _MAX_KNOWN_LINES:
            self.clear()
        if len(line) <= _MAX_KNOWN_LINE_BYTES:
            self[line] = header
        return header


class Recogniser:
    """Reads plain requests. Connections share it, so its parser never stays in mid-request."""

    def __init__(self) -> None:
        self._parser = httptools.HttpRequestParser(self)
        self._essence_of = _Essences().__getitem__
        self._is_whole = False

    def read(self, data: bytes) -> Key | None:
        """Returns the request's key, or None if it is not plain."""
        if len(data) > MAX_BYTES or not (start := _REQUEST_LINE.match(data)):
            return None
        self._is_whole = False
        try:
            headers = tuple(map(self._essence_of, _LINES.findall(data)))
            self._parser.feed_data(data)
            if self._is_whole:
                return start[1], headers
        except (_NotPlain, httptools.HttpParserError, httptools.HttpParserUpgrade):
            pass
        self._parser = httptools.HttpRequestParser(self)
        return None

    def on_message_complete(self) -> None:
        self._is_whole = self._parser.should_keep_alive()


def request_of(data: bytes, key: Key) -> tuple[str, bytes, bytes, dict[bytes, bytes]] | None:
    """Returns the method, path, query and headers, or None if `Host` is absent or any repeats."""
    headers = dict(key[1])
    if len(headers) < len(key[1]) or b"host" not in headers:
        return None
    if b"range" in headers:
        headers[b"range"] = range_of(data)
    if languages := _LANGUAGE.findall(data):
        headers[b"accept-language"] = b", ".join([each.strip(b" \t") for each in languages])
    method, target, _ = data.split(b" ", 2)
    path, _, query = target.partition(b"?")
    return method.decode(), path, query, headers


def range_of(data: bytes) -> bytes:
    line = _RANGE.search(data)
    return line[1].rstrip(b" \t") if line else b""
