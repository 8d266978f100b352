"""Fuzzes the request recogniser and the signed query. It needs `pip install atheris`.

python -m loadtests.fuzz requests -max_total_time=120
python -m loadtests.fuzz queries -max_total_time=120
"""

import sys
from contextlib import suppress

import atheris

with atheris.instrument_imports(include=["gateway", "signer", "urllib"]):
    from gateway.proxy.app import parse_query
    from signer import ABSENT, Grant, Refusal, Signer
    from tests.support.recogniser import assert_the_parser_agrees

SIGNER = Signer("s" * 32, clock=lambda: 0)
GRANTS = [Grant("GET", "q/a", 9), Grant("PUT", "sites/a", 9, 5, ABSENT, "0" * 64)]
REQUEST = b"GET /a?b HTTP/1.1\r\nHost: x\r\nConnection: keep-alive\r\nRange: bytes=1-\r\n\r\n"


def spliced(valid: bytes, data: bytes) -> bytes:
    """The first two bytes say which part of a valid input the rest replaces."""
    start, length = data[:2].ljust(2, b"\0")
    return valid[:start] + data[2:] + valid[start + length :]


def requests(data: bytes) -> None:
    assert_the_parser_agrees(spliced(REQUEST, data))


def queries(data: bytes) -> None:
    for grant in GRANTS:
        query = parse_query(spliced(SIGNER.sign(grant).partition("?")[2].encode(), data))
        with suppress(Refusal):
            assert SIGNER.verify(grant.action, grant.target, query) == grant
        with suppress(Refusal):
            raise AssertionError(SIGNER.verify_list("GET", query))
        with suppress(Refusal):
            raise AssertionError(SIGNER.verify_post("COPY", "POST", query))


target = {"requests": requests, "queries": queries}[sys.argv.pop(1)]
atheris.Setup(sys.argv, atheris.instrument_func(target))
atheris.Fuzz()
