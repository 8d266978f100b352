"""Holds the fast path's reading of a request against the real parser's."""

from types import SimpleNamespace

import httptools

from gateway.public.response import DECIDING_HEADERS
from gateway.server.fast_path import key_of


def assert_the_parser_agrees(data):
    """Whatever has a key is one whole request that keeps its connection, and has that key."""
    if (key := key_of(data)) is None:
        return
    requests, headers, urls = [], [], []

    def complete():
        target = b"%s %s" % (parser.get_method(), httptools.parse_url(urls.pop()).path)
        deciding = [(name, value) for name, value in headers if name in DECIDING_HEADERS]
        requests.append((target, deciding, parser.should_keep_alive()))
        headers.clear()

    notes = SimpleNamespace(
        on_url=urls.append,
        on_header=lambda name, value: headers.append((name.lower(), value.strip(b" \t"))),
        on_body=requests.append,
        on_message_complete=complete,
    )
    parser = httptools.HttpRequestParser(notes)
    parser.feed_data(data + b"GET /next HTTP/1.1\r\n\r\n")
    lines = (line.partition(b":") for line in key[1].split(b"\n")[:-1])
    deciding = [(name, value.strip(b" \t")) for name, _, value in lines]
    assert requests == [(key[0], deciding, True), (b"GET /next", [], True)]
