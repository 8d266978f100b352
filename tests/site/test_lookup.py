import pytest

from gateway.site.content_types import content_type_of, is_compressible
from gateway.site.lookup import candidates


@pytest.mark.parametrize(
    ("path", "tried"),
    [
        ("", ["index.html"]),
        ("a/", ["a/index.html"]),
        ("v1.2/a", ["v1.2/a/index.html", "v1.2/a", "v1.2/a.html"]),
        ("v1.2", ["v1.2", "v1.2/index.html", "v1.2.html"]),
        ("e\u0301/", ["e\u0301/index.html", "é/index.html"]),
    ],
)
def test_order_of_candidates(path, tried):
    assert [candidate.file for candidate in candidates(path)] == tried


@pytest.mark.parametrize(
    ("path", "kind", "compressible"),
    [
        ("INDEX.HTML", "text/html; charset=utf-8", True),
        ("a.mjs", "text/javascript; charset=utf-8", True),
        ("a.js.map", "application/json", True),
        ("a.webmanifest", "application/manifest+json", True),
        ("a.wasm", "application/wasm", True),
        ("a.avif", "image/avif", False),
        ("a.woff2", "font/woff2", False),
        ("a.html.gz", "application/gzip", False),
        ("html", "application/octet-stream", False),
        ("a.html/b", "application/octet-stream", False),
    ],
)
def test_content_types(path, kind, compressible):
    assert (content_type_of(path), is_compressible(kind)) == (kind, compressible)
