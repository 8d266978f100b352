import random
import string

import pytest

from gateway.site.content_types import content_type_of, is_compressible
from gateway.site.lookup import candidates, collapsed, is_hashed_asset


@pytest.mark.parametrize(
    ("path", "tried"),
    [
        ("", ["index.html"]),
        ("a/", ["a/index.html", "a.html"]),
        ("/a//./b.css", ["a/b.css", "a/b.css/index.html", "a/b.css.html"]),
        ("v1.2/a", ["v1.2/a/index.html", "v1.2/a", "v1.2/a.html"]),
        ("v1.2", ["v1.2", "v1.2/index.html", "v1.2.html"]),
        ("e\u0301/", ["e\u0301/index.html", "e\u0301.html", "é/index.html", "é.html"]),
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


HASHED = """
    assets/app-Bx7f3kQz.js assets/index-D_a-bcXe.css static/js/main.3f2a9c1b.chunk.js
    chunk-ABCDEFGH.js _nuxt/Bx7f3kQz.js 123.40312875.js logo.6ce24c58023cc2f8fd88.svg
    _astro/hero.CgkHx_9a_Z1dTNJF.webp _next/static/build/_buildManifest.js inter-B1x9Qk2L.woff2
    assets/guide_index.md.Bx7f3kQz.lean.js
"""
NAMED_BY_PEOPLE = """
    app.js app-settings.js jquery-3.7.1.min.js my-DataGrid.js IMG_1234.jpg DSC01234.jpg
    scan-20240101.png scan-PASSPORT.png MyPhoto1.png me-Holiday2.jpg data-Bx7f3kQz.json
    550e8400-e29b-41d4-a716-44665544000a.jpg page-Bx7f3kQz.html report.3f2a9c1b.pdf
"""


def test_only_a_bundlers_names_count_as_hashed():
    assert [path for path in HASHED.split() if not is_hashed_asset(path)] == []
    assert [path for path in NAMED_BY_PEOPLE.split() if is_hashed_asset(path)] == []


@pytest.mark.parametrize(
    "digits", [string.ascii_letters + string.digits + "-_", "0123456789abcdef"]
)
def test_nearly_every_random_hash_is_recognised(digits):
    dice = random.Random(0)
    names = [f"index-{''.join(dice.choices(digits, k=8))}.js" for _ in range(2000)]
    assert sum(map(is_hashed_asset, names)) >= 1980


def test_a_path_that_no_file_can_have_is_kept_from_steps_that_are_quadratic():
    assert not is_hashed_asset("a" + ".min" * 8000 + ".3f2a9c1b.js")
    for marks in ("\u0301\u0316", "\u0f73", "\U0001d16d\U0001d165"):
        assert collapsed("a" + marks * 600) == ".."
    for path in ("文" * 3000, "e\u0301" * 500, "a" * 30_000):
        assert collapsed(path) == path
