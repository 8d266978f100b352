"""Holds the fast path's reading of a request against the real parser's."""

from types import SimpleNamespace

import httptools

from gateway.public.request import DECIDING_HEADERS, deciding_headers
from gateway.server.recogniser import Recogniser, request_of

RECOGNISER = Recogniser()  # It is shared, as in a worker, so one input could spoil the next.
PLAIN = b"GET /next HTTP/1.1\r\nhost: x\r\n\r\n"


def assert_the_parser_agrees(data):
    """Whatever is taken as plain is one whole request that keeps its connection, read rightly."""
    plain = RECOGNISER.read(data)
    assert RECOGNISER.read(PLAIN)
    if not (plain and (request := request_of(data, plain))):
        return
    requests, headers, urls = [], [], []

    def complete():
        url, method = httptools.parse_url(urls.pop()), parser.get_method().decode()
        deciding = deciding_headers([each for each in headers if each[0] in DECIDING_HEADERS])
        requests.append((method, url.path, url.query or b"", deciding, parser.should_keep_alive()))
        headers.clear()

    notes = SimpleNamespace(
        on_url=urls.append,
        on_header=lambda name, value: headers.append((name.lower(), value.strip(b" \t"))),
        on_body=requests.append,
        on_message_complete=complete,
    )
    parser = httptools.HttpRequestParser(notes)
    parser.feed_data(data + PLAIN)
    deciding = {name: value for name, value in request[3].items() if name in DECIDING_HEADERS}
    assert requests == [
        (*request[:3], deciding, True),
        ("GET", b"/next", b"", {b"host": b"x"}, True),
    ]
