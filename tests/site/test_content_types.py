import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.site.content_types import (
    HTML,
    OCTETS,
    SNIFF_BYTES,
    content_type_of,
    precompressed,
    sniffed_type,
)

TEXT = "text/plain; charset=utf-8"


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("app.apk", "application/vnd.android.package-archive"),
        ("feed.xslt", "application/xslt+xml"),
        ("install.sh", "application/x-sh"),
        ("data.unheard-of", OCTETS),
    ],
)
def test_an_extension_decides_whatever_the_file_holds(path, expected):
    assert content_type_of(path) == sniffed_type(path, b"<!doctype html>") == expected


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        (b"<!DOCTYPE html><p>", HTML),
        (b"\xef\xbb\xbf\r\n<!-- built -->\n<html lang=en>", HTML),
        (b"<html><meta charset=shift_jis>", "text/html"),
        (b'<?xml version="1.0"?>\n<svg xmlns="">', "image/svg+xml"),
        (b'<?xml version="1.0"?><rss version="2.0">', "application/rss+xml"),
        (b'<?xml version="1.0"?><urlset>', "application/xml"),
        (b"\x89PNG\r\n\x1a\n", "image/png"),
        (b"\xff\xd8\xff\xe0", "image/jpeg"),
        (b"RIFF\n\0\0\0WEBPVP8", "image/webp"),
        (b"\0\0\0\x1cftypavif", "image/avif"),
        (b"%PDF-1.7", "application/pdf"),
        (gzip.compress(b"a", mtime=0), "application/gzip"),
        (b'{"applinks": {}}\n', "application/json"),
        (b'[{"a": "' + b"b" * SNIFF_BYTES, "application/json"),
        (b"[section]\nkey = 1", TEXT),
        (b"[" * 50_000, TEXT),
        (b"Package: a\nDescription: it writes <html> files", TEXT),
        (b"caf\xe9", "text/plain"),
        (b"\x7fELF\x02\x01", OCTETS),
    ],
    ids=lambda value: repr(value[:30]),
)
@pytest.mark.parametrize("path", ["v1.2/about", ".hidden"])
def test_a_name_without_an_extension_gets_the_type_of_its_content(path, start, expected):
    assert sniffed_type(path, start[:SNIFF_BYTES]) == expected


@pytest.mark.parametrize(
    ("path", "start", "is_utf8"),
    [
        ("a.html", "<p>日本語".encode(), True),
        ("a.html", b"<META CHARSET='UTF-8'>", True),
        ("a.html", "<p>日本語".encode("shift_jis"), False),
        ("a.html", "<p>".encode("utf-16"), False),
        ("a.html", b'<meta charset="windows-1252">', False),
        ("a.html", b'<meta http-equiv=Content-Type content="text/html; charset=euc-kr">', False),
        ("a.html", b"<!-- <meta charset=latin1> --><meta charset=utf-8>", True),
        ("a.html", b"\xef\xbb\xbf<meta charset=latin1>", True),
        ("a.css", b'@charset "iso-8859-1";', False),
        ("a.js", b'write("<meta charset=latin1>")', True),
        ("a.txt", b"caf\xe9", False),
        ("a.txt", b"", True),
    ],
)
def test_only_utf8_text_is_called_utf8(path, start, is_utf8):
    assert sniffed_type(path, start).endswith("; charset=utf-8") == is_utf8


@given(st.text(st.characters(codec="utf-8", min_codepoint=128), min_size=1, max_size=5))
def test_a_character_that_is_cut_in_two_is_still_utf8(text):
    assert sniffed_type("a.txt", (text.encode() * SNIFF_BYTES)[:SNIFF_BYTES]) == TEXT


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("Build/g.framework.js.gz", ("text/javascript; charset=utf-8", b"gzip")),
        ("g.wasm.br", ("application/wasm", b"br")),
        ("g.data.gz", (OCTETS, b"gzip")),
        ("g.symbols.json.br", ("application/json", b"br")),
        *((path, None) for path in ["data.csv.gz", "a.json.gz", "a.tar.gz", "Packages.gz", "a.js"]),
    ],
)
def test_only_a_games_files_are_precompressed(path, expected):
    assert precompressed(path) == expected
