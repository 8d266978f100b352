import random
import string

import pytest

from gateway.site.content_types import content_type_of, is_compressible
from gateway.site.lookup import candidates, collapsed, replaced_assets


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


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("assets/app-Bx7f3kQz.js", "assets/app-D_a-bcXe.js"),
        ("assets/page112-CotnTswe.js", "assets/page112-Bx7f3kQz.js"),
        ("static/js/main.3f2a9c1b.chunk.js", "static/js/main.00000000.chunk.js"),
        ("chunk-ABCDEFGH.js", "chunk-IJKLMNOP.js"),
        ("assets/Bx7f3kQz.js", "assets/CotnTswe.js"),
        ("6ce24c58023cc2f8fd88.wasm", "0000000000000000ffff.wasm"),
        ("assets/guide_index.md.Bx7f3kQz.lean.js", "assets/guide_index.md.CotnTswe.lean.js"),
        ("inter-B1x9Qk2L.woff2", "inter-Bx7f3kQz.woff2"),
        ("_next/static/build/_buildManifest.js", "index.html"),
        ("_app/immutable/nodes/0.js", "index.html"),
    ],
)
def test_an_asset_is_replaced_by_a_namesake_with_another_hash(old, new):
    assert replaced_assets({old, "same-Bx7f3kQz.js"}, {new, "same-Bx7f3kQz.js"}) == [old]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("assets/admin-Bx7f3kQz.js", "assets/app-CotnTswe.js"),
        ("assets/app-Bx7f3kQz.js", "other/app-CotnTswe.js"),
        ("assets/app-Bx7f3kQz.js", "assets/app-CotnTswe.css"),
        ("assets/screenshot-Bx7f3kQz.png", "assets/screenshot-CotnTswe.png"),
        ("_next/static/media/scan.3f2a9c1b.png", "_next/static/media/scan.00000000.png"),
        ("data-Bx7f3kQz.json", "data-CotnTswe.json"),
        ("jquery-3.7.1.min.js", "jquery-3.7.2.min.js"),
        ("internal.js", "features.js"),
    ],
)
def test_any_other_file_is_only_removed(old, new):
    assert replaced_assets({old}, {new}) == []


def test_a_namesake_that_was_there_before_replaces_nothing():
    assert replaced_assets({"a-Bx7f3kQz.js", "a-CotnTswe.js"}, {"a-CotnTswe.js"}) == []


@pytest.mark.parametrize(
    "digits", [string.ascii_letters + string.digits + "-_", "0123456789abcdef"]
)
@pytest.mark.parametrize("stem", ["index-", "my-page-", "a_b.c."])
def test_every_random_hash_is_recognised(digits, stem):
    dice = random.Random(0)
    for _ in range(2000):
        old, new = (f"{stem}{''.join(dice.choices(digits, k=8))}.js" for _ in range(2))
        assert replaced_assets({old}, {new}) == [old]


def test_a_path_that_no_file_can_have_is_kept_from_steps_that_are_quadratic():
    for marks in ("\u0301\u0316", "\u0f73", "\U0001d16d\U0001d165"):
        assert collapsed("a" + marks * 600) == ".."
    for path in ("文" * 3000, "e\u0301" * 500, "a" * 30_000):
        assert collapsed(path) == path
